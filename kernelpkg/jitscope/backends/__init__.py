"""Code generation: a back end turns a group of elementwise ops into one kernel.

Start with `group`, which describes such a group and the `Backend` interface. `tiled` serves the host, `cuda` generates
CUDA C from the scalar `formulas`, and `select` picks the back end for a device. `native` compiles for the host.
"""
