"""JAX as a runtime. Start with `session`. `tracing` gets a jaxpr, `equations` makes its graph, `ops` runs a node."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, CannotRun, how_to_install
from jitscope.ir.graph import Graph
from jitscope.runtimes.jax.ops import find_op
from jitscope.runtimes.jax.references import is_jaxs, refers_to_jax
from jitscope.runtimes.registry import Runtime, Stages, open_session
from jitscope.runtimes.session import Options, Session


def require_jax() -> None:
    if importlib.util.find_spec("jax") is None:
        raise CannotRun(f"That needs JAX. {how_to_install('jax')}")


def _require_function(source: Any, who: str) -> None:
    if not is_jaxs(source) and (isinstance(source, Graph) or not callable(source)):
        raise ArgumentError(f"{who} a JAX function or a jaxpr, not {a_kind(source)}.")


def _open(source: Any, options: Options) -> Session:
    """A function that only calls JAX, or is compiled already, cannot be traced. It runs as any Python function does."""
    require_jax()
    from jitscope.runtimes.jax.session import JaxSession
    from jitscope.runtimes.jax.tracing import Untraceable

    _require_function(source, 'executor="jax" runs')
    try:
        return JaxSession(source, options)
    except Untraceable:
        if is_jaxs(source) and type(source).__name__ != "Compiled":
            raise
        return open_session(source, "function", options)


def _read(source: Any, inputs: Any) -> Graph:
    from jitscope.runtimes.jax.tracing import Call

    return Call(source, inputs).trace()


def _claims(source: Any) -> bool:
    return is_jaxs(source) or refers_to_jax(source)


def _xla(source: Any, inputs: Any, options: Mapping[str, Any]) -> Stages:
    require_jax()
    from jitscope.runtimes.jax.xla import compile_stages

    _require_function(source, 'by="xla" compiles')
    return compile_stages(source, inputs, options)


RUNTIME = Runtime(_open, _claims, _read, find_op, adapts=True, compilers={"xla": _xla})
