"""One record for each op. Passes and executors ask the record; they keep no lists of op names."""

from __future__ import annotations

import enum
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitscope.ir import attributes
from jitscope.ir.attributes import OVERLOAD, VARIANT
from jitscope.ir.graph import Node, Value, declare_constant_op
from jitscope.ir.types import Type
from jitscope.ops.samples import Sample

Kernel = Callable[..., Any]

FAMILIES = (
    "elementwise",
    "linear",
    "nn",
    "reduction",
    "shape",
    "creation",
    "random",
    "write",
    "python",
    "control",
    "invalid",
)
"""The groups by which views colour ops, and by which the manual lists them."""


class Alias(enum.Enum):
    """How an op's results relate to the storage of its inputs. Writing through `out=` comes on top of this."""

    METADATA = "reads only shapes, dtypes and lengths, and gives an immutable value"
    FRESH = "new storage"
    COPY = "new storage; a container may hold what the inputs hold"
    CONTAINER = "a new container, which may hold the inputs and what they hold"
    VIEW = "may be the first input or a view of it"
    ITEM = "may be the first input, a view of it, or something that it holds"
    ANY_VIEW = "may be any input, a view of one, or something that one holds"
    UPDATE = "changes the first input, which may then hold the others, and gives it back"
    WRITE = "changes the first input, which may then hold the others, and may give it or a part of it back"
    UNKNOWN = "may change, keep and give back anything that the inputs reach"


class Effect(enum.Enum):
    """What an op does besides reading and writing storage."""

    NONE = "none"
    RANDOM = "draws random numbers"
    VISIBLE = "prints, raises, waits or runs unknown code, so it stays, and stays in order"


class Trait(enum.Flag):
    """Facts about an op that passes, checks and the runtime ask for, in place of keeping lists of op names."""

    NONE = 0
    READS_SHAPE = enum.auto()  # it gives sizes, and reads no element; see `Op.reads_shape`
    CAST = enum.auto()  # it gives its first operand's numbers, perhaps in another dtype
    SUBTRACTS = enum.auto()  # first operand less second
    SUBTRACTS_REVERSED = enum.auto()  # second operand less first
    SELECTS = enum.auto()  # each element of its result is one of an operand's, as a condition chooses
    LIMITS = enum.auto()  # it leaves alone what lies within some bounds, of values or of positions, and cuts the rest
    INDEXES_SEVERAL_AXES = enum.auto()  # the last axis of its indices holds a coordinate for each of several axes
    QUANTIZES = enum.auto()  # it makes or takes integers that stand for real numbers, with scales and zero points
    POINTWISE = enum.auto()  # no ufunc, but the back ends have a scalar formula for it
    TRANSFER = enum.auto()  # it moves values between devices
    REPEATABLE = enum.auto()  # its effect, such as raising, stays inside the run, so a replay may have it again
    SEES_STORAGE = enum.auto()  # its result tells which of its operands share memory
    CHECKS_SHAPE = enum.auto()  # it gives its first operand back, or fails, and reads only that one's `shape`
    # How an op of Python's, or one that makes an array, runs in a graph that uses devices:
    PASSES_ON = enum.auto()  # it computes on no element, so its kernel takes device arrays as they are
    DEVICE_KERNEL = enum.auto()  # its kernel works on device arrays
    NESTED_OPERANDS = enum.auto()  # the same, and its operands may be containers of arrays
    TAKES_POSITION = enum.auto()  # its second operand is a position in a list, and must be on the host
    TAKES_NUMBERS = enum.auto()  # any operand may be a Python number
    FILLS = enum.auto()  # it makes an array of one value from a shape
    # What the compiler asks:
    SIZED_BY_DATA = enum.auto()  # its result's size depends on its operands' elements, so a trace must not fix it
    INTEGER_ARITHMETIC = enum.auto()  # on two ints its kernel is cheap and cannot fail, so the compiler may run it


_INDEX_NAMES = frozenset({"indices", "index", "input_ids", "segment_ids", "position_ids", "target", "labels"})
_SIZE_NAMES = frozenset({"shape", "sizes", "size", "repeats", "pads", "split", "k", "depth", "limit", "delta"})


@dataclass(frozen=True, eq=False)
class Op:
    """All that is known of an op.

    `signature` reads "operands; options". Operands are a node's positional inputs: `x?` is optional and `*xs` takes
    any number. Options go by keyword, as attributes when they are literals and else as named inputs; in Python
    source those before a `*` may also go by position.

    An executor runs the `kernel`, else the `decomposition`, else the `delegate`. A node with a `VARIANT` attribute
    runs that one of the `variants`, since `a + b` and `np.add(a, b)` differ on Python numbers and lists.
    """

    name: str
    family: str
    help: str
    signature: str = "*inputs"
    kernel: Kernel | None = None
    infer: Callable[[Any], Type | Sequence[Type]] | None = None  # the output types, given a `shapes.Site`
    alias: Alias = Alias.FRESH
    effect: Effect = Effect.NONE
    takes_out: bool = False  # into `out=` goes its one result, whose shape and dtype follow from its operands'
    ordered: bool = True  # if not, it runs when the nodes in its `after` attribute have, whatever its effects
    alias_for: Callable[[Node], Alias | None] | None = None  # in place of `alias`, for a node with unusual arguments
    variants: Mapping[str, Kernel] = field(default_factory=dict)
    decomposition: Kernel | None = None  # plain Python over other ops, within what `script` compiles
    decomposes: Callable[[Node, Mapping[str, Any]], bool] | None = None  # whether that covers a given node
    delegate: Callable[[Node, Mapping[str, Any]], Kernel | None] | None = None  # of a node and its graph's meta
    defaults: Callable[[Node, Mapping[str, Any]], Mapping[str, Any]] | None = None  # of the attributes left out
    readable: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None  # attributes with their codes spelled out
    macs: Callable[[Node, Sequence[Any], Any], int] | None = None  # of a delegated node; see `macs.rule_for`
    stored_as: Callable[[Node, Value], tuple[Any, str] | None] | None = None  # a quantized value's dtype and scales
    traits: Trait = Trait.NONE
    samples: Sequence[Sample] = ()

    @functools.cached_property
    def reads_shape(self) -> bool:
        """Whether its result follows from the types of its operands alone."""
        return self.alias is Alias.METADATA or Trait.READS_SHAPE in self.traits

    def operand_name(self, node: Node, slot: int) -> str:
        """The name of the parameter that one of a node's inputs fills, or "" if it has none."""
        if slot >= len(node.operands):
            return node.keywords[slot - len(node.operands)]
        return self.operands[slot].rstrip("?") if slot < len(self.operands) else ""

    def takes_indices(self, node: Node, slot: int) -> bool:
        """Whether an input picks from an axis of another. Signatures say so by the operand's name."""
        return self.operand_name(node, slot) in _INDEX_NAMES

    def takes_sizes(self, node: Node, slot: int) -> bool:
        """Whether an input decides the size of a result."""
        return self.operand_name(node, slot) in _SIZE_NAMES or self.family == "creation" or self.name == "range"

    @functools.cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(self.signature.partition(";")[0].replace(",", " ").split())

    @functools.cached_property
    def options(self) -> tuple[str, ...]:
        return tuple(self.signature.partition(";")[2].replace(",", " ").split())

    @functools.cached_property
    def arity(self) -> tuple[int, float]:
        """The least and the most operands."""
        least = sum(not name.startswith("*") and not name.endswith("?") for name in self.operands)
        return least, float("inf") if any(name.startswith("*") for name in self.operands) else len(self.operands)

    def arrange(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Sort the arguments of a Python call into operands and options. Raises TypeError as the call would."""
        least, most = self.arity
        count = int(min(len(args), most))
        operands, options = list(args[:count]), dict(kwargs)
        names = [name.rstrip("?") for name in self.operands]
        while len(operands) < len(names) and names[len(operands)] in options:
            operands.append(options.pop(names[len(operands)]))
        if len(operands) < least:
            raise TypeError(f"{self.name} is missing its argument {names[len(operands)]!r}")
        positional = self.options[: self.options.index("*")] if "*" in self.options else self.options
        if len(args) - count > len(positional):
            raise TypeError(f"{self.name} takes at most {count + len(positional)} arguments by position")
        for name in options:
            if name not in self.options and name not in names[len(operands) :] and "**" not in self.options:
                raise TypeError(f"{self.name} has no argument {name!r}")
        for name, value in zip(positional, args[count:], strict=False):
            if name in options:
                raise TypeError(f"{self.name} got {name!r} twice")
            options[name] = value
        return operands, options


OPS: dict[str, Op] = {}
SPELLINGS: dict[Any, tuple[Op, dict[str, Any]]] = {}
"""The Python functions that compile to one node, each with its op and the attributes that it implies."""
METHODS: dict[str, tuple[Op, dict[str, Any]]] = {}
"""The same for methods, whose receiver is the first operand."""
ATTRIBUTES: dict[str, tuple[Op, dict[str, Any]]] = {}
"""The same for attributes such as `x.shape`."""

OPAQUE = Op("opaque", "python", "An op that nothing here can run.", alias=Alias.ANY_VIEW, effect=Effect.VISIBLE)

_dialects: list[str] = []
_implied_domains: set[str] = set()


def register(op: Op, *spellings: Any, method: str | None = None, attribute: str | None = None) -> Op:
    """Add an op to the table, with the Python functions, method and attribute that compile to it."""
    assert op.name not in OPS and op.family in FAMILIES, op.name
    OPS[op.name] = op

    def via(variant: str) -> dict[str, Any]:
        return {VARIANT: variant} if variant in op.variants else {}

    for function in spellings:
        SPELLINGS[function] = op, via("numpy")
    if method:
        METHODS[method] = op, via("method")
    if attribute:
        ATTRIBUTES[attribute] = op, via("attribute")
    return op


def as_method(name: str) -> Kernel:
    """A kernel that calls a method of its first operand."""
    return lambda receiver, *args, **kwargs: getattr(receiver, name)(*args, **kwargs)


def plain_function(op: Op) -> Kernel:
    """A function for an op that NumPy lacks. It runs the kernel, and under `script` or `trace` it is one node."""
    kernel = op.kernel
    assert kernel is not None

    @functools.wraps(kernel)
    def call(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if hasattr(type(value), "__jit_op__"):
                return value.__jit_op__(op, args, kwargs)
        return kernel(*args, **kwargs)

    SPELLINGS[call] = op, {}
    return call


def add_dialect(module: str, *, constant_op: str | None = None, implied_domain: str | None = None) -> None:
    """Name a module that is imported on first need, and whose `find_op(name)` gives records of `domain::Op` names.

    The parser must know a dialect's `constant_op` before that. Labels leave out its `implied_domain`.
    """
    _dialects.append(module)
    if constant_op is not None:
        declare_constant_op(constant_op)
    if implied_domain is not None:
        _implied_domains.add(implied_domain)


def display_name(op: str) -> str:
    """An op's name as labels show it."""
    domain, _, name = op.partition("::")
    return sys.intern(name) if name and domain in _implied_domains else op


def readable_attributes(node: Node) -> dict[str, Any]:
    """A node's attributes as people should read them, such as a dtype in place of its number."""
    readable = record(node).readable
    return readable(node.attrs) if readable and node.attrs else node.attrs


def all_ops() -> list[Op]:
    """Every record, with those that the dialects register when they are imported."""
    for module in _dialects:
        importlib.import_module(module)
    return list(OPS.values())


def find(name: str) -> Op | None:
    """The record of an op, if there is one."""
    op = OPS.get(name)
    if op is None and "::" in name:
        for module in _dialects:
            dialect = importlib.import_module(module)
            if (op := OPS.get(name) or dialect.find_op(name)) is not None:
                return OPS.setdefault(name, op)
    return op


def record(node: Node) -> Op:
    """The record of a node's op. One that is unknown gets the most careful record."""
    return OPS.get(node.op) or find(node.op) or OPAQUE


@functools.lru_cache(maxsize=1024)
def _parameters(function: Kernel) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    return frozenset("**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters)


def keywords_for(function: Kernel, node: Node, meta: Mapping[str, Any]) -> dict[str, Any]:
    """The fixed keywords with which a kernel or a decomposition runs a node.

    They are the node's attributes. A function that declares `num_outputs` or `opset` also gets the number of the
    node's outputs, or the version of its ONNX domain.
    """
    keywords = attributes.options(node.attrs)
    declared = _parameters(function)
    if declared and not declared & {OVERLOAD, "**"}:
        keywords.pop(OVERLOAD, None)  # which of torch's signatures a node has
    if "num_outputs" in declared:
        keywords["num_outputs"] = len(node.outputs)
    if "opset" in declared and (version := meta.get("opsets", {}).get(node.op.partition("::")[0])) is not None:
        keywords["opset"] = version
    return keywords


def bind(function: Kernel, node: Node, meta: Mapping[str, Any]) -> Kernel:
    """`function` as a function of the node's inputs in order. It gives the one output, or a sequence of them."""
    fixed = keywords_for(function, node, meta)
    if fixed:
        function = functools.partial(function, **fixed)
    if not node.keywords:
        return function
    names, split = node.keywords, len(node.operands)

    def call(*inputs: Any, **extra: Any) -> Any:
        return function(*inputs[:split], **dict(zip(names, inputs[split:], strict=True)), **extra)

    return call


def out_kernel_of(node: Node) -> Kernel | None:
    """A kernel that gives the same bits as the node's own for arrays, and writes them into `out=`."""
    op = record(node)
    if not op.takes_out or node.keywords or "out" in node.attrs:
        return None
    if node.op == "power" and VARIANT not in node.attrs:
        return None  # `x ** 0.5` is a square root, which `np.power` does not match at -0.0 and -inf
    return op.variants.get("numpy") or kernel_of(node)


def kernel_of(node: Node) -> Kernel | None:
    """The unbound kernel that runs a node, if its op has one."""
    op = record(node)
    return op.variants.get(node.attrs[VARIANT]) if VARIANT in node.attrs and op.variants else op.kernel


def has_trait(node: Node, traits: Trait) -> bool:
    """Whether a node's op has any of some traits."""
    return bool(record(node).traits & traits)
