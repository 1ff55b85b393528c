"""jitscope: a debugger for computation graphs that lives in Jupyter."""

from jitscope import nn
from jitscope.analysis.check import parse
from jitscope.debug.diff import diff
from jitscope.errors import Error
from jitscope.ir.graph import Graph

__all__ = ["Error", "Graph", "diff", "nn", "parse"]
