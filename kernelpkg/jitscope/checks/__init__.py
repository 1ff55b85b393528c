"""Answers questions about results: do two graphs agree, which rewrite broke them, and where did a NaN begin?

Each check gives a `Finding`. Start with `compare`: `inputs/` makes test inputs, `suite` tries them, `judge` decides on
each pair of runs, and `blame` locates the cause. `rewrites`, `nonfinite`, `races` and `precision/` are
the other checks.
"""
