"""The meaning of each op that is jitscope's own. Importing this package registers them all.

Start with `record`: one `Op` holds an op's kernel, type rule, effects and traits, and passes ask it instead of keeping
lists of op names. `numpy/` has NumPy's ops, `nn/` those of neural networks, and `python` and `control` the language's.
"""

from jitscope.ops.numpy import arrays, elementwise, library, random, statistics  # noqa: F401

# isort: split
# These add spellings to some of NumPy's records, so they come second.
from jitscope.ops import control, host, nn, python, transfers  # noqa: F401
