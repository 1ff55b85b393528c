"""The op table. Importing this package fills it."""

from jitscope.ops import arrays, control, elementwise, nn, python, random, statistics  # noqa: F401
