"""jitscope: a debugger for computation graphs that lives in Jupyter."""

import importlib as _importlib
import typing as _typing

from jitscope import dialects as _dialects  # noqa: F401  (importing it names the dialects)
from jitscope import display as _display
from jitscope import nn
from jitscope.analysis.chains import chains
from jitscope.analysis.check import parse
from jitscope.compiler.forks import fork, to, wait
from jitscope.display import export, show
from jitscope.errors import Error
from jitscope.importers.load import load
from jitscope.importers.load import set_runtimes as _set_runtimes
from jitscope.ir.graph import Graph
from jitscope.ir.graph import set_loader as _set_loader
from jitscope.ops.record import add_dialect as _add_dialect
from jitscope.passes.pipeline import decompose, preoptimize
from jitscope.runtime.executors import SimpleExecutor, StaticExecutor
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.function import Function, script
from jitscope.runtime.parallel.executor import ParallelExecutor

if _typing.TYPE_CHECKING:
    from jitscope.analysis.cutting import extract
    from jitscope.checks.compare import compare
    from jitscope.checks.debugging.start import debug
    from jitscope.checks.invariance.check import check_invariance
    from jitscope.checks.nonfinite.check import first_nonfinite
    from jitscope.checks.precision.ranking import precision
    from jitscope.checks.races import check_schedules
    from jitscope.checks.recording import record
    from jitscope.checks.rewrites import check_rewrites
    from jitscope.compiler.net import net
    from jitscope.compiler.trace import trace
    from jitscope.diffing.diff import diff
    from jitscope.draw.convert import to_graphviz, to_networkx
    from jitscope.importers.support import op_support
    from jitscope.outside.compilers.record import history, optimize, torch_compile
    from jitscope.passes.rules import rule
    from jitscope.profiling.costs import costs
    from jitscope.profiling.profile import profile
    from jitscope.runtime.decompositions import (
        decompositions,
        get_decomposition,
        has_decomposition,
        register_decomposition,
    )

_CHECKS = {
    "check_invariance": "jitscope.checks.invariance.check",
    "check_rewrites": "jitscope.checks.rewrites",
    "check_schedules": "jitscope.checks.races",
    "compare": "jitscope.checks.compare",
    "first_nonfinite": "jitscope.checks.nonfinite.check",
    "precision": "jitscope.checks.precision.ranking",
}
_ON_FIRST_USE = {
    **_CHECKS,
    "record": "jitscope.checks.recording",
    "extract": "jitscope.analysis.cutting",
    "net": "jitscope.compiler.net",
    "trace": "jitscope.compiler.trace",
    "diff": "jitscope.diffing.diff",
    "to_graphviz": "jitscope.draw.convert",
    "to_networkx": "jitscope.draw.convert",
    "op_support": "jitscope.importers.support",
    "history": "jitscope.outside.compilers.record",
    "optimize": "jitscope.outside.compilers.record",
    "torch_compile": "jitscope.outside.compilers.record",
    "rule": "jitscope.passes.rules",
    "costs": "jitscope.profiling.costs",
    "profile": "jitscope.profiling.profile",
    "decompositions": "jitscope.runtime.decompositions",
    "get_decomposition": "jitscope.runtime.decompositions",
    "has_decomposition": "jitscope.runtime.decompositions",
    "register_decomposition": "jitscope.runtime.decompositions",
    "debug": "jitscope.checks.debugging.start",
}
"""The module of each name that is not needed to compile or run a function. It is imported when the name is used."""

__all__ = [
    "Error",
    "ExecutionError",
    "Function",
    "Graph",
    "ParallelExecutor",
    "SimpleExecutor",
    "StaticExecutor",
    "chains",
    "check_invariance",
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
    "record",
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
_set_runtimes("jitscope.runtimes.registry")
_add_dialect("jitscope.runtimes.registry")
_display.register_formatters()


def __getattr__(name: str) -> _typing.Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'jitscope' has no attribute {name!r}")
    found = getattr(_importlib.import_module(_ON_FIRST_USE[name]), name)
    return globals().setdefault(name, _display.showing_progress(found) if name in _CHECKS else found)


def __dir__() -> list[str]:
    return __all__
