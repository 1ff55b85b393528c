"""Measurements of arrays. Nothing here knows a graph.

`error` is the one measure of how far two arrays are apart, and `tolerance` says which elements are too far apart.
`rounding` holds a difference against what a float format allows, and `ranges` tells overflow, underflow and clipping.
`sketches` finds arrays that look alike, and `metrics` has the figures in which users judge an output.
"""
