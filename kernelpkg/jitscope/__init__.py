"""jitscope: a debugger for computation graphs that lives in Jupyter."""

import typing as _typing

from jitscope import dialects as _dialects  # noqa: F401  (importing it names the dialects)
from jitscope import nn
from jitscope.analysis.chains import chains
from jitscope.analysis.check import parse
from jitscope.analysis.cutting import extract
from jitscope.compiler.forks import fork, to, wait
from jitscope.compiler.net import net
from jitscope.compiler.trace import trace
from jitscope.diffing.diff import diff
from jitscope.display import (
    check_rewrites,
    check_schedules,
    compare,
    export,
    first_nonfinite,
    precision,
    register_formatters,
    show,
)
from jitscope.errors import Error
from jitscope.importers.load import load
from jitscope.importers.support import op_support
from jitscope.ir.graph import Graph
from jitscope.ir.graph import set_loader as _set_loader
from jitscope.outside.compilers.record import history, optimize, torch_compile
from jitscope.passes.pipeline import decompose, preoptimize
from jitscope.passes.rules import rule
from jitscope.profiling.costs import costs
from jitscope.profiling.profile import profile
from jitscope.runtime.decompositions import decompositions, get_decomposition, has_decomposition, register_decomposition
from jitscope.runtime.executors import SimpleExecutor, StaticExecutor
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.function import Function, script
from jitscope.runtime.parallel.executor import ParallelExecutor
from jitscope.stepping.debugger import debug

if _typing.TYPE_CHECKING:
    from jitscope.draw.convert import to_graphviz, to_networkx

__all__ = [
    "Error",
    "ExecutionError",
    "Function",
    "Graph",
    "ParallelExecutor",
    "SimpleExecutor",
    "StaticExecutor",
    "chains",
    "check_rewrites",
    "check_schedules",
    "compare",
    "costs",
    "debug",
    "decompose",
    "decompositions",
    "diff",
    "export",
    "extract",
    "first_nonfinite",
    "fork",
    "get_decomposition",
    "has_decomposition",
    "history",
    "load",
    "net",
    "nn",
    "op_support",
    "optimize",
    "parse",
    "precision",
    "preoptimize",
    "profile",
    "register_decomposition",
    "rule",
    "script",
    "show",
    "to",
    "to_graphviz",
    "to_networkx",
    "torch_compile",
    "trace",
    "wait",
]

_set_loader(load)
register_formatters()
del register_formatters


def __getattr__(name: str) -> _typing.Any:
    """The drawing layer loads on first use."""
    if name not in ("to_graphviz", "to_networkx"):
        raise AttributeError(f"module 'jitscope' has no attribute {name!r}")
    from jitscope.draw import convert

    return getattr(convert, name)


def __dir__() -> list[str]:
    return __all__
