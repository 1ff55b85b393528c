"""The static executor's machinery, after PyTorch's Static Runtime.

Start with `arena`: a first run measures each result, `memory` plans where it will lie, and later runs write into that
plan. `fusion`, `tuned` and `replay` then replace instructions with faster ones.
"""
