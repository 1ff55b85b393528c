"""The ops of neural networks, which NumPy lacks. Importing this package registers them.

A composite is written as its formula, which is its decomposition and what users see when they open it. Where the
formula is slow or loses range, a tuned kernel stands beside it. Kernels reach arrays only through NumPy's dispatching
functions, so they run on any array type that implements those.
"""

from jitscope.ops.nn import activations, convolution, layers, losses, norms, pooling  # noqa: F401
