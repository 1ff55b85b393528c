"""Turns any graph into one of ONNX's ops, by running it on stand-in arrays.

What is known ahead is simply computed: Python's containers, fixed sizes, and arithmetic on constants. Calls and forks
are followed inline. Each op on a real value adds nodes, through the table or else through its decomposition.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.analysis.aliases import alias_of, effect
from jitscope.analysis.inference import rule_types
from jitscope.base.trees import CONTAINERS, leaves, map_leaves
from jitscope.dialects.onnx.protos import STACK, split_op
from jitscope.dialects.onnx.versions import at_opset
from jitscope.errors import Error
from jitscope.exporters.onnx import layers, numbers, shapes
from jitscope.exporters.onnx.arrays import (
    OPSET,
    Array,
    Dynamic,
    Emitter,
    Gathered,
    NoForm,
    Raises,
    example,
    is_static,
    static,
)
from jitscope.exporters.onnx.control import SHARED, Control
from jitscope.exporters.onnx.storage import Storage
from jitscope.exporters.onnx.table import TABLE, call, floats
from jitscope.exporters.onnx.write import NotOnnx, is_onnx_op
from jitscope.ir.attributes import OVERLOAD, RANDOM_KEY, VARIANT
from jitscope.ir.extract import subgraph, upstream
from jitscope.ir.graph import SOURCE_OPS, Block, Graph, Leeway, Node, Value, callees, free_values
from jitscope.ir.literals import UNDEFINED
from jitscope.ir.types import ANY, AbsentArray, Scalar, Tensor, refine
from jitscope.ops.record import Alias, Effect, Trait, has_trait, kernel_of, record
from jitscope.passes.decompose import specialize
from jitscope.passes.registry import Meta, decomposition_for, plain_kernel

_LISTED = 8
_CASTS = ("asarray", "ascontiguousarray", "astype")
_RESHAPES = (*_CASTS, "reshape", "ravel", "squeeze", "expand_dims", "real")
_HOLDERS = ("tuple", "list", "dict", "slice", "namedtuple", "defined", "is", "is_not")
"""Python's ops that only hold or identify their operands."""
_TEXTS = ("py.str", "py.repr", "py.format", "method.format", "aten::format", "aten::str")  # for an error's message
_SILENT = ("print", "py.warn", "write_back")
_SHIFTED = ("softmax", "log_softmax", "logsumexp")
"""Their formulas subtract the greatest element, which would wrap round in integers."""
_ASSERTS = ("aten::_assert_scalar", "aten::_assert_async")


class _Failed(NamedTuple):
    """Stands for the results of a node that could not be written, so that the others are found as well."""

    node: Node


def translate(graph: Graph, opset: int = OPSET) -> Graph:
    """A graph in an `opset`, or in its own if that is later. Raises `NotOnnx`, with the nodes that have no form."""
    opsets = dict(graph.meta.get("opsets", {}))
    translator = _Translator(graph, opsets | {"onnx": max(opset, opsets.get("onnx", 0))})
    e = translator.e
    results = translator.top(graph, [translator.input(graph, value) for value in graph.inputs])
    outputs: list[Value] = []
    written: dict[tuple[Value, str], Value] = {}  # a model may give one output twice
    for at, (value, result) in enumerate(zip(graph.outputs, results, strict=True)):
        try:
            items = [each for each in leaves(translator.storage.now(result)) if each is not None]
        except NoForm as problem:
            raise NotOnnx(f"The output {value.name!r} of {graph.name} cannot be written as ONNX: {problem}.") from None
        for number, item in enumerate(items):
            numbered = f"output_{at}" if len(results) > 1 else "output"
            name = value.name if graph.conventions.named_outputs else numbered
            if not isinstance(item, Array | bool | int | float):
                raise NotOnnx(f"The output {value.name!r} of {graph.name} is no array, and ONNX has no form for it.")
            name = name if len(items) == 1 else f"{name}_{number}"
            if (value, name) not in written:
                written[value, name] = _named(e, translator.control.after_checks(e.array(item)), name, outputs)
            outputs.append(written[value, name])
    if not graph.header and (vague := [value.name for value in outputs if value.shape is None or value.dtype is None]):
        raise NotOnnx(f"The dtype or the number of axes of {vague[0]!r} depends on the inputs, and ONNX needs both.")
    needed = set(upstream(outputs)[0])
    needed.update(
        node
        for node in e.graph.body
        if node.op == "loop" and any(x.op == "method.append" and x.inputs[0].node in needed for x in node.blocks[0])
    )
    needed.update(upstream([x for node in needed for x in free_values(node)])[0])
    feeds = {value: Value(value.name, value.type) for value in e.graph.inputs}
    made = subgraph(e.graph, (node for node in e.graph.body if node in needed), feeds.values(), feeds, outputs)
    made.header, made.leeway = graph.header, Leeway(graph.leeway.weights)
    return made


def _named(e: Emitter, array: Array, name: str, earlier: Sequence[Value]) -> Value:
    """The value of an output, under its name. An inner value that has the name gives it up, and an input keeps it."""
    value, names = e.value(array), e.graph.value_names
    if value.name == name:
        return value
    if e.own(name, of_value=True) in names.taken:
        holder = next((each for each in e.graph.values() if each.name == name), None)
        if holder not in (*e.graph.inputs, *earlier):
            if holder is not None:
                holder.name = names.claim(name)
            names.taken.discard(name)
    if value.node is None or value.is_constant or value in earlier:
        value = e.value(e.op("Identity", array))
    value.name = names.claim(name)
    return value


def _wrapped(item: Any, name: str = "") -> Any:
    def wrap(leaf: Any) -> Any:
        if isinstance(leaf, AbsentArray):
            raise NoForm(leaf.reason.rstrip("."))
        return Array(constant=leaf, name=name) if isinstance(leaf, np.ndarray | np.generic) else leaf

    return map_leaves(item, wrap, fresh=True)


def _maybe_unset(graph: Graph) -> set[Value]:
    """The values that a `defined` node checks, and those that branches and loops hand on to them."""
    nodes = [node for each in (graph, *callees(graph)) for node in each.nodes()]
    sources: dict[Value, list[Value]] = {}
    for node in nodes:
        for at, value in enumerate(node.outputs):
            if node.op == "if":
                sources[value] = [block.outputs[at] for block in node.blocks]
            elif node.op == "loop":
                sources[value] = [node.inputs[at + 2], node.blocks[0].outputs[at + 1]]
                sources[node.blocks[0].inputs[at + 1]] = [value]
    found = [node.inputs[0] for node in nodes if node.op == "defined"]
    for value in found:
        found += sources.pop(value, ())
    return set(found)


class _Translator:
    def __init__(self, graph: Graph, opsets: dict[str, int]) -> None:
        self.meta: Meta = graph.meta
        self.e = Emitter(graph, opsets)
        self.storage = Storage(self.e)
        self.control = Control(self.e, self.storage, self._row)
        self._captures: dict[int, Any] = {}
        self._overridable = {value for value in graph.values() if value.name in graph.leeway.weights}
        self._problems: list[str] = []
        self._maybe_unset = _maybe_unset(graph)
        self._unset: dict[Value, Any] = {}  # for each of those, whether the run has left it without a value

    def input(self, graph: Graph, value: Value) -> Any:
        kind, e = value.type, self.e
        is_number = isinstance(kind, Scalar) and kind.kind in ("int", "float", "bool")
        is_expected = any(user.op == "expect" for user in value.users())
        if value.name in graph.defaults and (is_expected or not isinstance(kind, Tensor)) and not is_number:
            return _wrapped(graph.defaults[value.name])
        if is_expected:
            return graph.defaults[value.name]
        kind = Tensor(np.dtype(kind.kind), ()) if is_number else kind  # type: ignore[union-attr]
        if not isinstance(kind, Tensor) or kind.dtype is None or (kind.shape is None and "format" not in graph.meta):
            raise NotOnnx(
                f"The input {value.name!r} of {graph.name} has no dtype and shape, and ONNX needs them. Give the graph "
                'types first, as in jit.load(f, (x,)) or jit.load(f, ("f32[N,4]",)).'
            )
        made = Array(e.builder.add_input(e.own(value.name, of_value=True), kind), weak=is_number)
        made.frozen = f"the input {value.name!r}, and an ONNX model changes no input"
        return made

    def top(self, graph: Graph, args: Sequence[Any]) -> list[Any]:
        known = dict(zip(graph.inputs, args, strict=True))
        for node in graph.body:
            self.e.stem, self.e.builder.scope, self.e.builder.source = node.name, node.scope, node.source
            try:
                if any(isinstance(known[value], _Failed) for value in free_values(node)):
                    known.update(dict.fromkeys(node.outputs, _Failed(node)))
                else:
                    self._step(node, known)
            except NoForm as problem:
                inner = getattr(problem, "node", node)
                within = "" if inner is node else f", at the {inner.op} inside it"
                line = f" ({source})" if (source := node.source or inner.source) else ""
                self._problems.append(f"the {node.op} node {node.name!r}{line}{within}: {problem}")
                known.update(dict.fromkeys(node.outputs, _Failed(node)))
        if self._problems:
            lines = [f"{graph.name} cannot be written as ONNX:", *self._problems[:_LISTED]]
            if len(self._problems) > _LISTED:
                lines.append(f"and {len(self._problems) - _LISTED} more")
            raise NotOnnx("\n  ".join(lines))
        return [known[value] for value in graph.outputs]

    def _block(self, block: Block, outer: dict[Value, Any], args: Sequence[Any]) -> list[Any]:
        """Each value is assigned once, so a block can share its surroundings' table."""
        outer.update(zip(block.inputs, args, strict=False))
        for node in block:
            self._step(node, outer)
        return [outer[value] for value in block.outputs]

    def _step(self, node: Node, known: dict[Value, Any]) -> None:
        operands = [known[value] for value in node.inputs]
        bodies = [functools.partial(self._block, block, known) for block in node.blocks]
        try:
            results = self._results(node, operands, bodies)
        except NoForm as problem:
            problem.__dict__.setdefault("node", node)
            raise
        except (Error, TypeError, ValueError, IndexError, KeyError, AttributeError, ArithmeticError) as error:
            raise NoForm(f"{type(error).__name__}: {error}") from error
        known.update(zip(node.outputs, results, strict=False))

    def _results(self, node: Node, operands: list[Any], bodies: Sequence[Callable[..., Any]]) -> Sequence[Any]:
        if node.op in ("if", "loop"):
            return self._control(node, operands, bodies)
        if node.op == "defined":
            self.control.check(self._is_unset(node.inputs[0], operands[0]), f"{node.attrs['name']} was never assigned")
        if node.op == "fork":
            return bodies[0](operands)
        if node.op == "call":
            return self._block(node.attrs["callee"].body, {}, operands)
        if node.op in ("wait", "ready", "result", *_SILENT) or has_trait(node, Trait.TRANSFER):
            return [*operands, None]
        if node.op == "raise":
            texts = [each for each in operands if isinstance(each, str) and each]
            raise Raises(": ".join([getattr(node.attrs.get("kind"), "__name__", "an exception"), *texts]))
        if node.op in _ASSERTS:
            args, options = self._options(node, self.storage.now(operands))
            self.control.check(call(self.e, "not", args[0]), options.get("assert_msg", "an assertion has failed"))
            return [None]
        if node.op == "expect":
            return [plain_kernel(node, self.meta)(*static(operands))]
        if node.op in SOURCE_OPS:
            return [self._source(node)]
        if is_onnx_op(node) and (node.op.startswith("onnx::") or self.meta.get("format", "onnx") == "onnx"):
            return self._keep(node, self.storage.now(operands))
        if node.op not in TABLE and kernel_of(node) is None:
            return self._decomposed(node, operands)
        try:
            result = (
                self._write(node, operands) if self._target(node, operands) is not None else self._op(node, operands)
            )
        except layers.Decompose:
            return self._decomposed(node, operands)
        return numbers.items_of(self.e, result) if len(node.outputs) > 1 else [result]

    def _is_unset(self, value: Value, held: Any) -> Any:
        return held is UNDEFINED or self._unset.get(value, False)

    def _control(self, node: Node, operands: list[Any], bodies: Sequence[Callable[..., Any]]) -> Sequence[Any]:
        """A branch or a loop. Beside each variable that may have no value yet, it gives whether that is so."""
        count = len(node.outputs)
        watched = [at for at, value in enumerate(node.outputs) if value in self._maybe_unset]

        def flags(values: Sequence[Value], held: Sequence[Any]) -> list[Any]:
            return [self._is_unset(values[at], held[at]) for at in watched]

        def with_flags(block: Block, body: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
            if args:
                self._unset.update(zip((block.inputs[at + 1] for at in watched), args[count + 1 :], strict=True))
            results = body(args)
            start = len(results) - count
            return [*results, *flags(block.outputs[start:], results[start:])]

        bodies = [functools.partial(with_flags, *pair) for pair in zip(node.blocks, bodies, strict=True)]
        if node.op == "if":
            results = self.control.branch(operands[0], bodies)
        else:
            carried = [*operands[2:], *flags(node.inputs[2:], operands[2:])]
            results = self.control.loop(operands[0], operands[1], carried, bodies[0])
        self._unset.update(zip((node.outputs[at] for at in watched), results[count:], strict=True))
        return results[:count]

    def _source(self, node: Node) -> Any:
        held = node.attrs["value"]
        if node.output in self._overridable:  # nothing may be computed ahead from it
            return Array(self.e.value(_wrapped(held, node.output.name)))
        if node.op != "capture":
            made = _wrapped(held, node.output.name)
            self.control.made(made)
            return made
        if id(held) not in self._captures:
            self._captures[id(held)] = _wrapped(held, node.output.name)
            for array in (each for each in leaves(self._captures[id(held)]) if isinstance(each, Array)):
                array.frozen = f"the state {node.name!r}, and an ONNX model keeps none"
        return self._captures[id(held)]

    def _keep(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        """A node of ONNX's own stays, in the form that it has in the opset that is written."""
        e = self.e
        inputs = [e.value(x if x is None or isinstance(x, Array) else e.array(x)) for x in operands]
        names = [e.own(value.name, of_value=True) for value in node.outputs]
        made = e.builder.node(node.op, inputs, node.attrs, outputs=names, name=e.own(node.name, of_value=False))
        for value, old in zip(made.outputs, node.outputs, strict=True):
            value.type = old.type
        if not split_op(node.op)[0]:
            made = at_opset(made, self.meta.get("opsets", {}).get("onnx", OPSET), e.builder)
        for value, kind in zip(made.outputs, rule_types(made, e.graph), strict=True):
            value.type = value.type if kind == ANY else refine(kind, value.type)
        return [Array(value) for value in made.outputs]

    def _decomposed(self, node: Node, operands: list[Any]) -> list[Any]:
        if (decomposition := decomposition_for(node, self.meta)) is None:
            if effect(node) is Effect.NONE and is_static(now := self.storage.now(operands)):
                result = _wrapped(plain_kernel(node, self.meta)(*static(now)))
                return list(result) if len(node.outputs) > 1 else [result]
            raise NoForm("ONNX has no such op" if node.op not in TABLE else "ONNX's op lacks one of its options")
        if node.op in _SHIFTED:
            operands = [floats(self.e, self.storage.now(operands[0])), *operands[1:]]
        return self._block(specialize(decomposition, node, self.meta).body, {}, operands)

    # Core ops

    def _options(self, node: Node, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        count = len(node.operands)
        attrs = {name: x for name, x in node.attrs.items() if name not in (OVERLOAD, RANDOM_KEY, VARIANT)}
        return list(operands[:count]), attrs | dict(zip(node.keywords, operands[count:], strict=True))

    def _target(self, node: Node, operands: Sequence[Any]) -> Array | None:
        """The array that a node writes to. Adding to a number in place gives a new one."""
        args, options = self._options(node, operands)
        if isinstance(out := options.get("out"), Array):
            return out
        first = args[0] if args and record(node).family == "write" else None
        is_number = isinstance(first, Array) and node.op[1:] in TABLE and (first.weak or not first.ndim)
        return first if isinstance(first, Array) and not is_number else None

    def _write(self, node: Node, operands: Sequence[Any]) -> Any:
        target, e = self._target(node, operands), self.e
        args, options = self._options(node, self.storage.now(list(operands)))
        assert target is not None
        index, mask = ..., options.pop("where", True)
        if options.pop("out", None) is not None or node.op[1:] in TABLE:
            value = self._entry(node.op if node.op in TABLE else node.op[1:], args, options)
        elif node.op == "setitem":
            index, value = args[1:]
        elif node.op in ("copyto", "method.fill"):
            value = args[1]
        else:
            raise NoForm("ONNX has no such op")
        value = (
            value if mask is True else call(e, "where", mask, e.array(value, target.dtype), self.storage.now(target))
        )
        self.storage.write(target, index, value)
        return target

    def _entry(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        options = {key: item for key, item in options.items() if item is not None or key == "axis"}
        options = {
            key: static(x) if isinstance(x, Array) and x.value is None and not x.ndim else x
            for key, x in options.items()
        }
        try:
            inspect.signature(TABLE[name]).bind(self.e, *args, **options)
        except (KeyError, TypeError):
            raise layers.Decompose from None
        return TABLE[name](self.e, *args, **options)

    def _op(self, node: Node, operands: list[Any]) -> Any:
        if self._is_python(node, operands):
            return self._python(node, operands)
        result = self._computed(node, self.storage.now(operands))
        first, rest = (operands or [None])[0], self.storage.now(operands[1:])
        if node.op == "getitem" and isinstance(first, CONTAINERS):  # at a place that the run decides
            held = [each for each in leaves(first) if isinstance(each, Array) and not each.weak]
            if len({each.dtype for each in held}) > 1 or any(isinstance(each, CONTAINERS) for each in first):
                raise NoForm("what kind of value it picks depends on the inputs")
            result.weak = not held
            for each in (result, *held):
                each.root.frozen = each.root.frozen or SHARED
        if isinstance(first, Array) and alias_of(node) in (Alias.VIEW, Alias.ITEM, Alias.ANY_VIEW):
            is_picked = node.op == "getitem" and not shapes.is_basic(self.e, rest[0])
            for at, made in enumerate(leaves(result)):
                if (
                    isinstance(made, Array)
                    and not is_picked
                    and made.dtype == first.dtype
                    and not made.weak
                    and _has_axes(made)
                ):
                    again = functools.partial(self._view_again, node, rest, at, made.dtype)
                    self.storage.view(made, first, again, reshapes=node.op in _RESHAPES)
        self.control.made(result) if isinstance(result, CONTAINERS) else None
        return result

    def _view_again(self, node: Node, rest: list[Any], at: int, dtype: np.dtype, parent: Array) -> Array:
        """The same view of another array, which may be one of indices."""
        if node.op in _CASTS and parent.dtype != dtype and parent.ndim:
            return parent
        try:
            return list(leaves(self._computed(node, [parent, *rest])))[at]
        except layers.Decompose:
            raise NoForm(f"ONNX has no op for {node.op}, whose result may share memory that is written") from None

    def _computed(self, node: Node, operands: list[Any]) -> Any:
        """The result on operands that no write can reach, in arrays of its own."""
        if is_static(operands) and effect(node) is Effect.NONE and node.op != STACK:
            with np.errstate(all="ignore"):
                return _wrapped(plain_kernel(node, self.meta)(*static(operands)))
        if effect(node) is not Effect.NONE:
            raise NoForm(
                "ONNX cannot draw the same random numbers" if effect(node) is Effect.RANDOM else "it runs Python code"
            )
        if node.op in _TEXTS:
            return Dynamic()
        if node.op == "py.isinstance":
            return isinstance(example(operands[0]), operands[1])
        name = node.op[1:] if record(node).family == "write" else numbers.SCRIPTED.get(node.op, node.op)
        name = "peak" if node.attrs.get(VARIANT) == "peak" else name
        if name not in TABLE and record(node).reads_shape:
            return self._by_types(node, operands)
        args, options = self._options(node, operands)
        is_numpys = node.attrs.get(VARIANT) == "numpy"
        is_pythons = "::" not in node.op or name in ("floor_divide", "remainder")  # TorchScript's others never raise
        if name in numbers.OPERATORS and is_pythons and not is_numpys and not options:
            result = numbers.operate(self.e, name, args)
        else:
            result = self._entry(name, args, options)
        return map_leaves(
            result, lambda x: Array(x.value, x.constant, weak=x.weak and not is_numpys) if isinstance(x, Array) else x
        )

    def _by_types(self, node: Node, operands: list[Any]) -> Any:
        """The result of an op that reads no element, if it is the same whatever the open sizes are."""

        def result(size: int) -> Any:
            def stand_in(x: Any) -> Any:
                sizes = [each if isinstance(each, int) else size for each in x.dims] if isinstance(x, Array) else None
                return x if sizes is None else np.broadcast_to(np.zeros((), x.dtype), sizes)

            return plain_kernel(node, self.meta)(*map_leaves(operands, stand_in))

        if (found := result(2)) != result(3):
            raise layers.Decompose
        return found

    def _row(self, array: Array, at: Any) -> Array:
        def again(parent: Array) -> Array:
            is_known = parent.value is None and is_static(at)
            return Array(constant=parent.constant[at]) if is_known else shapes.getitem(self.e, parent, at)

        if _has_axes(made := again(self.storage.now(array))):
            self.storage.view(made, array, again, reshapes=True)
        return made

    def _is_python(self, node: Node, operands: Sequence[Any]) -> bool:
        """Whether a node only handles containers, whatever arrays they hold."""
        if node.op in _HOLDERS or (
            node.op in ("py.tuple", "py.list", "unpack", "py.zip", "py.enumerate", "py.reversed")
        ):
            return True
        has_container = bool(operands) and isinstance(operands[0], CONTAINERS)
        if node.op in ("add", "multiply", "iadd", "equal", "not_equal") and VARIANT not in node.attrs:
            are_plain = all(isinstance(each, (*CONTAINERS, int)) for each in operands)
            return are_plain and any(isinstance(x, CONTAINERS) for x in operands) and "equal" not in node.op
        if "::" in node.op and node.op not in TABLE:  # TorchScript's own ops on lists, with positions that are known
            is_known = all(
                isinstance(x, CONTAINERS) or is_static(x) or record(node).family == "write" for x in operands
            )
            return has_container and is_known
        if node.op == "copy":
            return has_container and node.attrs.get(VARIANT) == "python"
        is_pick = node.op == "getitem" and is_static(operands[1])
        is_pythons = record(node).family in ("python", "write") and node.op not in TABLE and effect(node) is Effect.NONE
        return has_container and (is_pick or is_pythons or node.op == "len")

    def _python(self, node: Node, operands: list[Any]) -> Any:
        if record(node).family == "write" and self.control.gathers(
            operands[0], node.op.replace("aten::", "method."), operands[1:]
        ):
            return None
        if node.op not in _HOLDERS:
            if any(isinstance(x, Gathered) for each in operands if isinstance(each, list) for x in each):
                raise NoForm("a list that a loop has filled can only be stacked")
            if node.op in ("getitem", "setitem"):
                operands = [operands[0], static(self.storage.now(operands[1])), *operands[2:]]
            elif not node.op.startswith("method.") and "::" not in node.op:
                operands = [
                    [self._row(x, at) for at in range(static(self.e.size(x, 0)))] if isinstance(x, Array) else x
                    for x in operands
                ]
        result = plain_kernel(node, self.meta)(*operands)
        if alias_of(node) in (Alias.CONTAINER, Alias.COPY, Alias.FRESH) and isinstance(result, CONTAINERS):
            self.control.made(result)
        return result


def _has_axes(array: Array) -> bool:
    """NumPy gives a single element as a number of its own."""
    return (array.value is not None and array.value.shape is None) or array.ndim > 0
