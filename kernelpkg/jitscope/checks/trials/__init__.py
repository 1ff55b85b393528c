"""Which inputs two models are tried on.

Start with `plan`. `roles` finds what each input is used for, and `generate` makes values that are valid for that use.
`suite` is the one loop over the trials, and `coverage` finds the changes that none of them reached.
"""
