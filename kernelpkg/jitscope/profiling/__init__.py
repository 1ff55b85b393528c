"""Times a real run and says why it took as long as it did.

Start with `profile`. `timing` records the `spans` of a run, and `explain` names what kept tasks from overlapping.
"""
