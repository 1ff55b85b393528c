"""What can be known of a whole graph without running it. Nothing here edits a graph's structure.

Start with `aliases`, which says what may share storage and what is written; nearly every pass asks it. `inference`
finds types, `liveness` and `dependencies` serve the memory plan and the scheduler, and `chains` groups nodes.
"""
