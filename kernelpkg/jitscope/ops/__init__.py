"""The op table. Importing this package fills it."""

from jitscope.ops import arrays, control, elementwise, library, nn, python, random, statistics, transfers  # noqa: F401
