"""Runs a model where it really runs: on our executors, in torch or onnxruntime, as a function, or from a record.

Start with `session`, the interface that they share, and `registry`, which picks one for a model. A library has a
folder of its own, which holds its private hooks.
"""
