"""The graph of a jaxpr: a node for each equation, with calls inlined, and `scan`, `while` and `cond` as blocks."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jitscope.compiler.source import file_label
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Graph, Source, Value
from jitscope.ir.types import ANY, INT, Tensor, Type
from jitscope.runtimes.jax.ops import KEYS, is_key, op_and_attributes, to_numpy

_CALLS = {"jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"}
_NOT_USERS = re.compile(r"-packages[/\\](jax|jaxlib|flax|optax)[/\\]|runtimes[/\\]jax[/\\]|contextlib\.py$")


def type_of(aval: Any) -> Type:
    """The type of the NumPy array that stands for an abstract value."""
    if is_key(aval):
        aval = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(aval.shape, aval.dtype))
    if not hasattr(aval, "dtype"):
        return ANY
    shape = tuple(size if isinstance(size, int) else str(size) for size in aval.shape)
    return Tensor(np.dtype(bool if aval.dtype == jax.dtypes.float0 else aval.dtype), shape)


class Importer:
    """Adds equations to a graph. `weights` has names for arrays, by their ids."""

    def __init__(self, graph: Graph, weights: Mapping[int, str]) -> None:
        self.build, self._weights = Builder(graph), weights
        self._constants: dict[int, tuple[Any, Value]] = {}
        self._root: str | None = None  # Flax's name for the outermost module, which scopes leave out

    def call(self, closed: Any, operands: Sequence[Value]) -> list[Value]:
        """Add the equations of a jaxpr, closed or not, and give its results."""
        jaxpr, build = getattr(closed, "jaxpr", closed), self.build
        known = dict(zip(jaxpr.invars, operands, strict=True))
        weights = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
        outer = build.scope, build.source

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return self._literal(atom)
            return self._weight(weights[atom], atom.aval) if atom in weights else known[atom]

        for equation in jaxpr.eqns:
            build.scope = "/".join(filter(None, [outer[0], *self._scopes(equation, outer[0])]))
            build.source = _source_of(equation) or outer[1]
            results = self._equation(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        build.scope, build.source = outer
        return list(map(read, jaxpr.outvars))

    def _scopes(self, equation: Any, outer: str) -> list[str]:
        """The modules of an equation. The backward pass of a gradient has them under `backward`."""
        stack = equation.source_info.name_stack.stack
        names = [each.name for each in stack if type(each).__name__ == "Scope"]
        if names and not outer.removeprefix("backward"):
            if self._root is None:
                self._root = names[0] if _is_in_flax(equation) else ""
            names = names[1:] if names[0] == self._root else names
        is_backward = any(type(each).__name__ == "Transform" and each.name == "transpose" for each in stack)
        return ["backward", *names] if is_backward and not outer else names

    def _literal(self, atom: Any) -> Value:
        if np.ndim(atom.val):
            return self._weight(atom.val, atom.aval)
        return self.build.constant(np.asarray(atom.val, type_of(atom.aval).dtype))  # type: ignore[union-attr]

    def _weight(self, item: Any, aval: Any) -> Value:
        """One constant for each array, at the top level, where every block can read it."""
        if id(item) not in self._constants:
            build, before = self.build, self.build.before
            if before.block is not build.graph.body:
                build.before = next(iter(build.graph.body), build.graph.body.end)
            held = getattr(item, "val", item)  # JAX wraps a NumPy array
            name = self._weights.get(id(held)) or self._weights.get(id(getattr(held, "base", None)))
            name = name or f"{build.scope.replace('/', '.')}.weight".lstrip(".")
            array = to_numpy(item) if is_key(item) else np.asarray(item, type_of(aval).dtype)  # type: ignore[union-attr]
            self._constants[id(item)] = item, build.constant(array, name)
            build.before = before
        return self._constants[id(item)][1]

    @staticmethod
    def _typed(value: Value, kind: Type) -> Value:
        value.type = kind
        return value

    def _equation(self, equation: Any, operands: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.call(params.get("jaxpr") or params["call_jaxpr"], operands)
        kinds = [type_of(each.aval) for each in equation.outvars]
        if name == "cond":
            results = self._cond(params["branches"], operands[0], operands[1:], kinds)
        elif name == "while" and not params["cond_jaxpr"].out_avals[0].shape:  # under `vmap` each row has a condition
            results = self._while(params, operands)
        elif name == "scan" and params["length"]:
            results = self._scan(params, operands)
        else:
            op, attrs = op_and_attributes(equation)
            keys = [(at, x.aval.dtype._impl.name) for at, x in enumerate(equation.invars) if is_key(x.aval)]
            attrs |= {KEYS: tuple(keys)} if keys else {}
            results = self.build.node(op, operands, attrs, outputs=len(kinds)).outputs
        return list(map(self._typed, results, kinds))

    def _cond(self, branches: Any, index: Value, operands: list[Value], kinds: list[Type]) -> list[Value]:
        """An `if` on whether the last branch is taken, with the choice among the others as its `else`."""
        if len(branches) == 1:
            return self.call(branches[0], operands)
        build, blocks = self.build, [Block(), Block()]
        test = build.op("greater_equal", index, build.constant(len(branches) - 1))
        node = build.node("if", [test], outputs=["cond"] * len(kinds), blocks=blocks)
        with build.inside(blocks[0]):
            blocks[0].end.set_inputs(self.call(branches[-1], operands))
        with build.inside(blocks[1]):
            blocks[1].end.set_inputs(self._cond(branches[:-1], index, operands, kinds))
        return list(map(self._typed, node.outputs, kinds))

    def _while(self, params: Any, operands: list[Value]) -> list[Value]:
        build, first, second = self.build, params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        tested, fixed, carried = operands[:first], operands[first:second], operands[second:]
        (go,) = self.call(params["cond_jaxpr"], [*tested, *carried])
        body = Block([build.value("turn", INT), *(build.value("carry", each.type) for each in carried)])
        node = build.node("loop", [build.constant(None), go, *carried], outputs=["while"] * len(carried), blocks=[body])
        with build.inside(body):
            results = self.call(params["body_jaxpr"], [*fixed, *body.inputs[1:]])
            body.end.set_inputs([*self.call(params["cond_jaxpr"], [*tested, *results]), *results])
        return node.outputs

    def _scan(self, params: Any, operands: list[Value]) -> list[Value]:
        """The loop carries a tuple of each result's rows so far, which is stacked afterwards."""
        build, count, inner = self.build, params["num_carry"], params["jaxpr"]
        first, second = params["num_consts"], params["num_consts"] + count
        fixed, carried, scanned = operands[:first], operands[first:second], operands[second:]
        turns = range(params["length"])[:: -1 if params["reverse"] else 1]
        empty = [build.constant(()) for _ in inner.out_avals[count:]]
        carries = [build.value("carry", each.type) for each in carried]
        rows = [build.value("rows") for _ in empty]
        body, go = Block([build.value("turn", INT), *carries, *rows]), build.constant(True)
        names = ["scan"] * count + ["rows"] * len(rows)
        node = build.node("loop", [build.constant(turns), go, *carried, *empty], outputs=names, blocks=[body])
        with build.inside(body):
            items = [build.node("getitem", [each, body.inputs[0]], outputs=[each.name]).output for each in scanned]
            items = list(map(self._typed, items, map(type_of, inner.in_avals[second:])))
            results = self.call(inner, [*fixed, *carries, *items])
            pairs = [(old, build.op("tuple", new)) for old, new in zip(rows, results[count:], strict=True)]
            longer = [build.op("add", *(pair[::-1] if params["reverse"] else pair)) for pair in pairs]
            body.end.set_inputs([go, *results[:count], *longer])
        return [*node.outputs[:count], *(build.op("stack", each) for each in node.outputs[count:])]


def _frames(equation: Any) -> list[Any]:
    """The innermost first."""
    traceback = equation.source_info.traceback
    return traceback.frames if traceback else []


def _is_in_flax(equation: Any) -> bool:
    return any(frame.file_name.endswith(os.path.join("flax", "linen", "module.py")) for frame in _frames(equation))


def _source_of(equation: Any) -> Source | None:
    """The innermost line of the user's. JAX traces a jitted function of its own once, so that has no true one."""
    for frame in _frames(equation):
        if not _NOT_USERS.search(frame.file_name):
            return _source(frame.file_name, frame.line_num, frame.function_name)
        if frame.function_name.startswith("trace_to_jaxpr"):
            break
    return None


def _source(file: str, line: int, function: str) -> Source:
    return Source(file_label(file), line, linecache.getline(file, line).strip(), function.rpartition(".")[2])
