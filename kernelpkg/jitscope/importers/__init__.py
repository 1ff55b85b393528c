"""Reads the files and objects of other frameworks into graphs.

Start with `load`, which finds out what it was given and calls the reader in `onnx/` or `torch/`. The imported nodes
keep their own op names; `jitscope.dialects` says what they compute.
"""
