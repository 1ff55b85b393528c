"""Machine code for the host, through llvmlite.

Start with `kernels`, which gathers the work into kernels. `loops` and `products` write their LLVM IR, with `vectors`
and `functions`. `calls` lists the calls that do the work, and `machine` compiles them and runs the list in one call.
"""
