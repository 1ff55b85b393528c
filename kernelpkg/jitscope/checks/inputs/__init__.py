"""Test inputs for a pair of graphs.

`ports` pairs the two graphs' inputs and outputs, `roles` finds what each input is used for, and `generate` makes values
that are valid for that use.
"""
