"""Answers questions about results: do two models agree, which rewrite broke them, and where did a NaN begin?

Each check gives a `Finding`. Start with `compare`, which goes through the folders in this order: `trials` chooses
inputs, `matching` pairs the values of both runs, `verdict` holds each step against its rounding, `blame` finds the
first that parts and its cause, and `report` puts that into words. `rewrites`, `nonfinite`, `races` and `precision` are
the other checks.
"""
