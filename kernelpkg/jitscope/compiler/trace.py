"""Recording a graph from one run.

Each array input is wrapped in a `Tracer`, which computes as the array would and adds a node for what it did. All
that does not pass through a tracer has happened by the time the graph exists, and so is a constant in it.
"""

from __future__ import annotations

import copy
import inspect
import linecache
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from jitscope.analysis.deadcode import remove_dead
from jitscope.analysis.inference import infer_types
from jitscope.base.trees import children, leaves, map_leaves, rebuild
from jitscope.compiler.calls import close_fork
from jitscope.compiler.entries import is_data
from jitscope.compiler.forks import tracing
from jitscope.compiler.functions import name_values
from jitscope.compiler.library import ufunc_method
from jitscope.compiler.source import file_label
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import transfer
from jitscope.errors import ArgumentError, TraceError
from jitscope.ir.attributes import VARIANT
from jitscope.ir.builder import Builder
from jitscope.ir.graph import SOURCE_OPS, Block, Graph, Source, Value, split_inputs
from jitscope.ir.literals import is_literal
from jitscope.ir.rewriter import Rewriter
from jitscope.ir.types import type_of
from jitscope.ops.numpy.elementwise import DUNDERS, OPERATORS
from jitscope.ops.record import ATTRIBUTES, METHODS, OPS, SPELLINGS, Alias, Op, Trait

_OWN = ("numpy", "jitscope")
_WRITES = (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN)


def _user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN:
        frame = frame.f_back
    return frame


def _source() -> Source:
    frame = _user_frame()
    code = frame.f_code
    text = linecache.getline(code.co_filename, frame.f_lineno, frame.f_globals).strip()
    return Source(file_label(code.co_filename), frame.f_lineno, text, code.co_name.strip("<>"))


def _refuse(problem: str, hint: str) -> NoReturn:
    source = _source()
    raise TraceError(f"{problem}\n  {source}, in {source.function}\n    {source.text}\nHint: {hint}")


class _Trace:
    def __init__(self, name: str) -> None:
        self.graph = Graph(name)
        self.builder = Builder(self.graph)
        self.open: list[Block] = [self.graph.body]  # with the fork bodies that are being recorded
        self.given: list[tuple[Value, Any, Any]] = []  # each list and dict of the inputs, with a copy as it first was
        self.has_loose_sizes = False  # some array's size depends on the data

    def input(self, name: str, data: Any) -> Any:
        """An argument as the function sees it. Arrays and floats are followed; any other is fixed to its value."""
        value = self.builder.add_input(name, type_of(data))
        if not is_data(data):
            self.graph.defaults[name] = None  # an object is read now, and whatever a call gives in its place is not
            return data
        if isinstance(data, np.ndarray | np.generic | float | complex) or not is_literal(data):
            return self.wrap(value, data, given=True)
        self.builder.node("expect", [value], {"value": data, "name": name}, outputs=0)
        self.graph.defaults[name] = data
        return data

    def value(self, item: Any) -> Value:
        if isinstance(item, Tracer):
            if item._trace is not self or item._block not in self.open:
                _refuse(
                    "A traced value has escaped from the trace or fork that made it.",
                    "Return it instead of storing it.",
                )
            return item._value
        if isinstance(item, str) and "<traced " in item:
            _refuse("A traced value has been turned into text.", "Use jit.script, which compiles f-strings and str.")
        if _is_plain(item):
            return self.builder.constant(item)
        if isinstance(item, np.ndarray):
            return self.builder.constant(item.copy(order="K"))
        if isinstance(item, tuple) and hasattr(item, "_fields"):
            return self.builder.op("namedtuple", *map(self.value, item), kind=type(item))
        if isinstance(item, tuple | list):
            return self.builder.op("list" if isinstance(item, list) else "tuple", *map(self.value, item))
        if isinstance(item, dict):
            return self.builder.op("dict", *(self.value(part) for pair in item.items() for part in pair))
        if isinstance(item, slice):
            return self.builder.op("slice", *map(self.value, (item.start, item.stop, item.step)))
        _refuse(
            f"A {type(item).__name__} cannot be a value in a graph.", "Use arrays, numbers, tuples, lists and dicts."
        )

    def wrap(self, value: Value, data: Any, loose: bool = False, *, given: bool = False) -> Any:
        """A result as the traced function sees it. Containers stay Python's own, with tracers inside."""
        if isinstance(data, tuple | list | dict):
            if isinstance(data, dict):
                parts = [self.builder.op("getitem", value, self.value(key)) for key in data]
            else:
                parts = self.builder.node("unpack", [value], outputs=len(data)).outputs
            items = [self.wrap(*pair, loose, given=given) for pair in zip(parts, children(data), strict=True)]
            twin = rebuild(data, items)
            if given and not isinstance(data, tuple):
                self.given.append((value, twin, copy.copy(twin)))
            return twin
        if data is None or isinstance(data, str):
            return data
        self.has_loose_sizes = self.has_loose_sizes or loose
        return Tracer(self, value, data, loose and np.ndim(data) > 0)

    def write_back(self) -> None:
        """Record what the function did to the lists and dicts that it was given."""
        for value, now, before in self.given:
            same_keys = list(now) == list(before) if isinstance(now, dict) else len(now) == len(before)
            if not same_keys or any(map(operator.is_not, children(now), children(before))):
                content = self.value(now)
                self.builder.node("method.clear", [value], outputs=0)
                self.builder.node(
                    "method.update" if isinstance(now, dict) else "method.extend", [value, content], outputs=0
                )

    def apply(self, op: Op, attrs: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            operands, options = op.arrange(args, kwargs)
        except TypeError as error:
            _refuse(f"This call has no graph form: {error}.", "Leave out the options that it does not take.")
        targets = [
            *(operands[:1] if op.alias in _WRITES else ()),
            *([options["out"]] if options.get("out") is not None else ()),
        ]
        if not all(isinstance(target, Tracer) for target in targets):
            _refuse(
                "A traced value is written into an array that the trace does not follow.",
                "Make that array from a traced one, as in np.zeros_like(x), or use jit.script.",
            )
        self.builder.source = _source()
        if not op.name.startswith("method.") and op.family != "python" and op.name not in ("getitem", "setitem"):
            operands = [tuple(operand) if isinstance(operand, list) else operand for operand in operands]
        dynamic = {name: option for name, option in options.items() if not _is_plain(option)}
        inputs = [self.value(item) for item in (*operands, *dynamic.values())]
        kernel = op.variants.get(attrs.get(VARIANT, "")) or op.kernel
        assert kernel is not None
        result = kernel(*_data(operands), **_data(options), **{key: attrs[key] for key in attrs if key != VARIANT})
        fixed = {**attrs, **{name: option for name, option in options.items() if name not in dynamic}}
        names = [] if result is None else [op.name.rpartition(".")[2]]
        node = self.builder.node(op.name, inputs, fixed, outputs=names, keywords=list(dynamic))
        loose = _sized_by_data(op, operands) or any(tracer._loose for tracer in _tracers(operands))
        return self.wrap(node.outputs[0], result, loose) if names else None

    def fork(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], device: str | None
    ) -> _TracedFuture:
        source = _source()
        self.open.append(Block())
        with self.builder.inside(self.open[-1]) as body:
            result = fn(*args, **kwargs)
            body.end.set_inputs([self.value(result)])
        self.open.pop()
        self.builder.source = source
        given = [arg._value for arg in (*args, *kwargs.values()) if isinstance(arg, Tracer)]
        return _TracedFuture(self, close_fork(self.builder, body, given, device, {}), _data(result))


def _data(item: Any) -> Any:
    """Replace each Tracer in a nested container by its array."""

    def held(leaf: Any) -> Any:
        if isinstance(leaf, slice):
            return slice(*_data((leaf.start, leaf.stop, leaf.step)))
        return leaf._data if isinstance(leaf, Tracer) else leaf

    return map_leaves(item, held, fresh=True)


def _is_plain(item: Any) -> bool:
    """Whether something is a literal. A tracer can pass for one, since it claims its data's class."""
    return not any(True for _ in _tracers(item)) and is_literal(item)


class Tracer:
    """An array in a trace."""

    __slots__ = ("_block", "_data", "_loose", "_trace", "_value")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, trace: _Trace, value: Value, data: Any, loose: bool = False) -> None:
        self._loose = loose  # its size depends on the data
        self._trace = trace
        self._block = trace.open[-1]
        self._value = value
        self._data = data

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the branch that it would for the array."""
        return type(self._data)

    def _apply(self, op: Op, attrs: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._trace.value(self)
        return self._trace.apply(op, attrs, args, kwargs)

    def _static(self, name: str) -> Any:
        """A shape or the like, as a Python value. That is sound only if it follows from the inputs' types."""
        if self._loose and name not in ("dtype", "ndim", "itemsize"):
            _refuse(f"Python reads the {name} of a traced value whose size depends on the data.", "Use jit.script.")
        return getattr(self._data, name)

    def __jit_op__(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._apply(op, {}, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function not in SPELLINGS:
            _refuse(f"np.{function.__name__} has no graph form.", "Write it with simpler NumPy functions.")
        op, attrs = SPELLINGS[function]
        if op.alias is Alias.METADATA:
            if op.name in ("shape", "size"):
                self._static(op.name)
            return function(*_data(args), **kwargs)
        return self._apply(op, attrs, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            kwargs["out"] = kwargs["out"][0]
        if getattr(np, ufunc.__name__, None) is not ufunc or (method == "__call__" and ufunc not in SPELLINGS):
            _refuse(f"The ufunc {ufunc.__name__} has no graph form.", "Write it with simpler NumPy functions.")
        if method != "__call__":
            op, attrs, operands, options = ufunc_method(ufunc, method, list(args))
            return self._apply(op, attrs, operands, options | kwargs)
        return self._apply(*SPELLINGS[ufunc], args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes"):
            return self._static(name)
        if name in ATTRIBUTES:
            return self._apply(*ATTRIBUTES[name], [self], {})
        if name.startswith("_") or not hasattr(self._data, name):
            raise AttributeError(f"a traced {type(self._data).__name__} has no attribute {name!r}")
        if name in ("item", "tolist"):
            self._escape()
        if name not in METHODS:
            _refuse(f"The array attribute {name!r} has no graph form.", "Use the NumPy function that does the same.")

        def method(*args: Any, **kwargs: Any) -> Any:
            packed = [args] if name in ("reshape", "transpose") and len(args) > 1 else args
            return self._apply(*METHODS[name], [self, *packed], kwargs)

        return method

    def __getitem__(self, index: Any) -> Any:
        return self._apply(OPS["getitem"], {}, [self, index], {})

    def __setitem__(self, index: Any, value: Any) -> None:
        self._apply(OPS["setitem"], {}, [self, index, value], {})

    def __len__(self) -> int:
        self._static("shape")
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        _refuse(
            "Python branches on a traced value, and a trace would keep only the branch that this run takes.",
            "Use np.where, or jit.script, which compiles `if` and `while`.",
        )

    def _escape(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(
            "A traced value escapes into a plain number or array, which the graph would keep as a constant.",
            "Leave out np.asarray, use np.stack for np.array and np.take for table[x], or use jit.script.",
        )

    __array__ = __int__ = __float__ = __complex__ = __index__ = __round__ = __contains__ = _escape

    def __copy__(self) -> Any:
        return self._apply(OPS["copy"], {}, [self], {})

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<traced {type_of(self._data)}>"


def _add_operator(dunder: str, op: str, swap: bool = False) -> None:
    def method(self: Tracer, *others: Any) -> Any:
        return self._apply(OPS[op], {}, [*others, self] if swap else [self, *others], {})

    setattr(Tracer, f"__{dunder}__", method)


for _op, _dunder in DUNDERS.items():
    _add_operator(_dunder, _op)
    if _op in OPERATORS:
        _add_operator(f"r{_dunder}", _op, swap=True)
        _add_operator(f"i{_dunder}", f"i{_op}")


class _TracedFuture:
    def __init__(self, trace: _Trace, value: Value, data: Any) -> None:
        self._tracer = Tracer(trace, value, data)

    __jit_op__ = None  # jit.wait asks a traced future itself

    def wait(self) -> Any:
        trace = self._tracer._trace
        trace.builder.source = _source()
        return trace.wrap(
            trace.builder.op("wait", trace.value(self._tracer)), self._tracer._data, trace.has_loose_sizes
        )


def _has_mask(index: Any) -> bool:
    """Whether an index picks elements by traced booleans, or slices by traced bounds."""
    if isinstance(index, slice):
        return any(isinstance(part, Tracer) for part in (index.start, index.stop, index.step))
    if isinstance(index, tuple):
        return any(map(_has_mask, index))
    return isinstance(index, Tracer) and np.asarray(index._data).dtype == np.bool_


def _sized_by_data(op: Op, operands: Sequence[Any]) -> bool:
    if op.name == "getitem":
        return _has_mask(operands[1])
    return Trait.SIZED_BY_DATA in op.traits or (op.name == "where" and len(operands) == 1)


def _tracers(item: Any) -> Iterator[Tracer]:
    for leaf in leaves(item):
        if isinstance(leaf, Tracer):
            yield leaf
        elif isinstance(leaf, slice):
            yield from _tracers((leaf.start, leaf.stop, leaf.step))


def trace(fn: Callable[..., Any], inputs: Any) -> Graph:
    """A graph recorded from one run of `fn` on copies of `inputs`, for code that `script` cannot compile.

    The graph takes arrays of the same shapes and dtypes. What did not come from an array input becomes a constant:
    other arguments, globals, shapes, random numbers, and the path taken through Python's own branches and loops.

    >>> graph = jit.trace(lambda x: sum(x**k for k in (2, 3)), (np.ones(3),))
    >>> [node.op for node in graph.nodes() if node.op != "constant"]
    ['power', 'add', 'power', 'add']
    """
    if not callable(fn):
        raise ArgumentError(f"jit.trace takes a Python function, and got {type(fn).__name__}.")
    args, kwargs = split_inputs(copy.deepcopy(transfer(inputs, CPU)))
    fn = getattr(fn, "__jit_source__", None) or fn
    recording = _Trace(getattr(fn, "__name__", type(fn).__name__).strip("<>"))
    names = _parameter_names(fn, args, kwargs)
    traced = [recording.input(name, value) for name, value in zip(names, (*args, *kwargs.values()), strict=True)]
    token = tracing.set(recording)
    try:
        result = fn(*traced[: len(args)], **dict(zip(kwargs, traced[len(args) :], strict=True)))
        recording.write_back()
        recording.graph.body.end.set_inputs([recording.value(result)])
    except ValueError as error:  # NumPy reports a refusal to be a number as an error of its own
        if isinstance(error.__cause__, TraceError):
            raise error.__cause__ from None
        raise
    finally:
        tracing.reset(token)
        recording.open.clear()
    graph = recording.graph
    remove_dead(Rewriter(graph), lambda node: node.op not in (*SOURCE_OPS, "tuple", "unpack"))
    name_values(graph, {})
    infer_types(graph)
    return graph


def _parameter_names(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return [*(f"argument_{at}" for at in range(len(args))), *kwargs]
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(
            f"These inputs do not fit {getattr(fn, '__name__', 'the function')}{signature}: {error}."
        ) from None
    named = [each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
    return [*(named[at] if at < len(named) else f"argument_{at}" for at in range(len(args))), *kwargs]
