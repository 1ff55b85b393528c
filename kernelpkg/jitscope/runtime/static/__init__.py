"""The static executor's machinery, after PyTorch's Static Runtime.

Start with `arena`: a first run measures each result, `memory` plans where it will lie, and later runs write into that
plan. `specialize` drops the instructions that follow from shapes alone, and `fusion`, `tuned` and `replay` replace
others with faster ones. With llvmlite, `stretches` and `recipes` describe the work as kernels, which `native` runs.
"""
