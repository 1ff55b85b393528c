"""Pairs the nodes of two graphs and describes what is left over. It needs no inputs.

Start with `diff`. `matching` builds a `Pairing`, `regions` cuts the unpaired nodes into connected regions, and
`changes` turns each region into a `Change`.
"""
