"""Finds which input, output and inner value of one side is which of the other.

`sides` holds the two models, and `ports` pairs their inputs and outputs. `values` records a run, and `matchers` makes
`pairs` of two such records.
"""
