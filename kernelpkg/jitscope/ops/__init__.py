"""The op table. Importing this package fills it."""

from jitscope.ops import arrays, control, elementwise, python, random  # noqa: F401
