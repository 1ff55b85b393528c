"""jitscope: a debugger for computation graphs that lives in Jupyter."""

from jitscope import nn
from jitscope.analysis.check import parse
from jitscope.debug.diff import diff
from jitscope.display import export, register_formatters, show
from jitscope.draw.convert import to_graphviz, to_networkx
from jitscope.errors import Error
from jitscope.importers.load import load
from jitscope.ir.graph import Graph
from jitscope.ops.record import add_provider

__all__ = ["Error", "Graph", "diff", "export", "load", "nn", "parse", "show", "to_graphviz", "to_networkx"]

add_provider("jitscope.importers.onnx.ops")
register_formatters()
