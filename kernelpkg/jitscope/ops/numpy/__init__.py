"""The ops that NumPy has. Their kernels are NumPy's own functions.

`elementwise` has the ufuncs, `arrays` shapes, indexing and reductions, and `library` the long tail. `portable` has
second kernels for the few ops whose NumPy form does not run on device arrays.
"""
