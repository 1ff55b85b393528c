"""The graph: SSA values, nodes in linked lists, and blocks.

`if` and `loop` blocks read outer values freely; a `fork` body sees only its own arguments.

    if(condition)                     two blocks with no inputs; the node's outputs are those of the one that ran
    loop(items, go, *carried)         one block (item, *carried) -> (go, *carried); `items` of None counts for ever
    fork(*args)                       one block (*args) -> (result); the node's output is a future
    call(*args)[callee=graph]         the callee is a graph of its own, shared by all its calls

A graph that a user holds is never edited: every public call works on a clone.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypedDict

import numpy as np

from jitscope.base.statements import statement_in
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.types import ANY, Shape, Tensor, Type

CONSTANT_OPS = {"constant"}
"""Ops whose one output is their `value` attribute, which nothing may write to. Dialects declare their own."""
SOURCE_OPS = CONSTANT_OPS | {"capture"}
"""Ops that compute nothing. A `capture` refers to an object of the user's, which may change between runs."""

_ids = itertools.count(1)


def declare_constant_op(op: str) -> None:
    CONSTANT_OPS.add(op)
    SOURCE_OPS.add(op)


class Meta(TypedDict, total=False):
    """What a graph says of itself. The text form and saved files keep it."""

    format: str  # what it was imported from, such as "onnx" or "torch.export"
    opsets: dict[str, int]  # the version of each ONNX domain
    notices: tuple[str, ...]  # what was odd about the file
    flaws: tuple[str, ...]  # where the file breaks its format's rules, though jitscope can run it
    device: str  # the device that its transfers were added for


class Conventions(NamedTuple):
    """What the callers of a graph may rely on, and so what passes must keep."""

    named_outputs: bool  # they know its outputs by name
    distinct_outputs: bool  # they may write to one array inside a result, and expect no other to change


FUNCTION = Conventions(named_outputs=False, distinct_outputs=True)
MODEL = Conventions(named_outputs=True, distinct_outputs=False)


class Guard(NamedTuple):
    """Something that was read when a graph was compiled. The graph is right only while it `holds`."""

    words: str
    holds: Callable[[], bool]


Adapter = Callable[[Sequence[Any], Mapping[str, Any]], list[Any] | None]
"""Turns the arguments of the function that a graph was traced from into the graph's inputs. None if they are others."""


class Leeway(NamedTuple):
    """What callers of an ONNX model may do beyond its inputs' types, because no rewrite has relied on them not to."""

    weights: frozenset[str] = frozenset()  # give these in place of the model's own
    sizes: frozenset[str] = frozenset()  # let each of these names stand for several sizes
    folded: frozenset[str] = frozenset()  # the weights that they could give before a rewrite


@dataclass(frozen=True, slots=True)
class Source:
    """The line of the user's code that a node came from."""

    file: str
    line: int
    text: str = ""
    function: str = ""
    context: tuple[str, ...] = field(default=(), compare=False, repr=False)  # the lines of the whole function
    context_line: int = field(default=0, compare=False, repr=False)  # the number of the first of them

    def __post_init__(self) -> None:
        """Errors, findings and exported views quote `text`, so it holds nothing but the statement."""
        object.__setattr__(self, "text", statement_in(self.text))

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


class Value:
    """The output of a node, or the input of a block (then `node` is None)."""

    __slots__ = ("name", "node", "type", "uses")

    def __init__(self, name: str, type: Type = ANY, node: Node | None = None) -> None:
        self.name = name
        self.type = type
        self.node = node
        self.uses: dict[tuple[Node, int], None] = {}  # an ordered set of (user, input position)

    @property
    def is_constant(self) -> bool:
        return self.node is not None and self.node.op in CONSTANT_OPS

    @property
    def constant(self) -> Any:
        """The value of a constant. Ask `is_constant` first."""
        assert self.node is not None
        return self.node.attrs["value"]

    @property
    def dtype(self) -> np.dtype | None:
        """The dtype, if this is known to be an array of one."""
        return self.type.dtype if isinstance(self.type, Tensor) else None

    @property
    def shape(self) -> Shape | None:
        """The shape, if this is known to be an array of a known rank. A size is a number, a name or None."""
        return self.type.shape if isinstance(self.type, Tensor) else None

    def users(self) -> list[Node]:
        """The nodes that read this value, once each. A block's result counts as a read by its `end` node."""
        return list(dict.fromkeys(user for user, _ in self.uses))

    def __repr__(self) -> str:
        return f"%{self.name}" if self.type == ANY else f"%{self.name}: {self.type}"


class Node:
    """One operation.

    It runs as `op(*inputs, **attrs)`, where the last `len(keywords)` inputs go by those keywords. `attrs` is
    shared between clones, so it is replaced and never changed. `id` survives cloning; `origins` holds the ids
    of the nodes that a rewrite made this one from. `scope` is a path of modules or calls joined by "/".
    """

    __slots__ = (
        "attrs",
        "block",
        "blocks",
        "id",
        "inputs",
        "keywords",
        "name",
        "next",
        "op",
        "origins",
        "outputs",
        "prev",
        "scope",
        "source",
    )

    def __init__(self, op: str, name: str, inputs: Iterable[Value] = (), attrs: dict[str, Any] | None = None) -> None:
        self.id = next(_ids)
        self.op = op
        self.name = name
        self.inputs = list(inputs)
        self.keywords: tuple[str, ...] = ()
        self.attrs: dict[str, Any] = attrs if attrs is not None else {}
        self.outputs: list[Value] = []
        self.blocks: tuple[Block, ...] = ()
        self.scope = ""
        self.source: Source | None = None
        self.origins: tuple[int, ...] = ()
        self.block: Block | None = None  # None while the node is in no graph
        self.prev = self.next = self

    @property
    def output(self) -> Value:
        """The only output."""
        (value,) = self.outputs
        return value

    @property
    def operands(self) -> list[Value]:
        """The inputs that go by position."""
        return self.inputs[: -len(self.keywords)] if self.keywords else self.inputs

    @property
    def named_inputs(self) -> dict[str, Value]:
        """The inputs that go by keyword."""
        return dict(zip(self.keywords, self.inputs[-len(self.keywords) :], strict=True)) if self.keywords else {}

    @property
    def parent(self) -> Node | None:
        """The `if`, `loop` or `fork` node that this one stands in."""
        return self.block.owner if self.block is not None else None

    @property
    def loops(self) -> list[Node]:
        """The loops that this node stands in, the innermost first."""
        found, outer = [], self.parent
        while outer is not None:
            if outer.op == "loop":
                found.append(outer)
            outer = outer.parent
        return found

    def subtree(self) -> Sequence[Node]:
        """This node and all inside it, the blocks' `end` nodes too."""
        if not self.blocks:
            return (self,)
        found = [self]
        for node in found:
            for block in node.blocks:
                found.extend(block)
                found.append(block.end)
        return found

    def link(self, before: Node) -> None:
        """Put this node into a block, ahead of `before`."""
        self.block, self.prev, self.next = before.block, before.prev, before
        before.prev.next = before.prev = self
        for node in self.subtree():
            node.add_uses()

    def unlink(self) -> None:
        """Take this node out of its block. It keeps its inputs, so it can be linked again."""
        self.prev.next, self.next.prev, self.block = self.next, self.prev, None
        for node in self.subtree():
            node.drop_uses()

    def add_uses(self) -> None:
        for position, value in enumerate(self.inputs):
            value.uses[self, position] = None

    def drop_uses(self) -> None:
        for position, value in enumerate(self.inputs):
            value.uses.pop((self, position), None)

    def set_inputs(self, inputs: Iterable[Value]) -> None:
        self.drop_uses()
        self.inputs = list(inputs)
        self.add_uses()

    def __repr__(self) -> str:
        from jitscope.ir.text.printer import format_node

        return format_node(self)


class Block:
    """A list of nodes with inputs and results. `end` closes the ring of nodes, and its inputs are the results."""

    __slots__ = ("end", "inputs", "owner")

    def __init__(self, inputs: Iterable[Value] = ()) -> None:
        self.inputs = list(inputs)
        self.owner: Node | None = None
        self.end = Node("return", "return")
        self.end.block = self

    @property
    def outputs(self) -> list[Value]:
        return self.end.inputs

    def __iter__(self) -> Iterator[Node]:
        """The nodes in order. To edit while going through them, go through `list(block)`."""
        node = self.end.next
        while node is not self.end:
            yield node
            node = node.next

    def walk(self) -> Iterator[Node]:
        """Every node in order, each followed by those inside it."""
        stack = [iter(self)]
        while stack:
            for node in stack[-1]:
                yield node
                if node.blocks:
                    stack.extend(iter(block) for block in reversed(node.blocks))
                    break
            else:
                stack.pop()


class Names:
    """Hands out names that are unique in one graph."""

    __slots__ = ("counts", "taken")

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """`wanted` if it is free, and else `wanted.1`, `wanted.2` and so on."""
        name = wanted
        while name in self.taken:
            self.counts[wanted] = count = self.counts.get(wanted, 0) + 1
            name = f"{wanted}.{count}"
        self.taken.add(name)
        return name


class Graph:
    """A computation: inputs, nodes and outputs. `str(graph)` is its text form, which `jit.parse` reads back.

    >>> graph = jit.script(lambda x: np.tanh(x) + x).graph
    >>> [node.op for node in graph.nodes()]
    ['tanh', 'add']
    """

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.body = Block()
        self.defaults: dict[str, Any] = {}  # by input name
        self.stars: dict[str, str] = {}  # input name -> "*" or "**", for one that gathers further arguments
        self.meta: Meta = {}
        self.header = b""  # what the file said of itself beside the graph, for writing it back in its format
        self.guards: tuple[Guard, ...] = ()  # these hold in this process, and are not saved
        self.adapter: Adapter | None = None  # this too holds only in this process
        self.leeway = Leeway()
        self.history: Any = None  # the History of the rewrites that gave this graph
        self.programs: dict[Any, Any] = {}  # what the runtime has lowered it to
        self.node_names = Names()
        self.value_names = Names()

    @property
    def conventions(self) -> Conventions:
        """Those of a model for an imported graph, and else those of a Python function."""
        return MODEL if "format" in self.meta else FUNCTION

    @property
    def inputs(self) -> list[Value]:
        return self.body.inputs

    @property
    def outputs(self) -> list[Value]:
        return self.body.outputs

    def nodes(self) -> Iterator[Node]:
        """Every node, nested ones too."""
        return self.body.walk()

    def values(self) -> Iterator[Value]:
        """Every value: the inputs, then the outputs and block inputs of each node."""
        yield from self.inputs
        for node in self.nodes():
            yield from node.outputs
            for block in node.blocks:
                yield from block.inputs

    def node(self, name: str) -> Node:
        """The node of this name."""
        for node in self.nodes():
            if node.name == name:
                return node
        hint = suggest(str(name), (node.name for node in self.nodes()))
        raise ArgumentError(f"The graph {self.name!r} has no node named {name!r}.{hint}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and its weights to one file, which `jit.load` reads back. It holds no pickle."""
        from jitscope.ir.saving.archive import save

        if isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(".onnx"):
            raise ArgumentError(
                f"graph.save writes jitscope's own format, so {os.fspath(path)} would not be ONNX. "
                "For ONNX, call jit.export(graph, path). For jitscope's format, end the name in .jitscope."
            )
        save(self, path)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError("A graph is run by an executor, as in jit.SimpleExecutor(graph)(x).")

    def __str__(self) -> str:
        from jitscope.ir.text.printer import format_graph

        return format_graph(self)

    def __repr__(self) -> str:
        count = sum(1 for _ in self.nodes())
        return f"<Graph {self.name}({', '.join(value.name for value in self.inputs)}): {count} nodes>"

    def __reduce__(self) -> Any:
        from jitscope.ir.flat import flatten, unflatten

        return unflatten, (flatten(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        from jitscope.ir.builder import clone

        return clone(self)


_loaders: list[Callable[..., Graph]] = []


def set_loader(load: Callable[..., Graph]) -> None:
    """Name the function that reads files and other frameworks' models, which lives rows above this one."""
    _loaders[:] = [load]


def as_graph(source: Any, inputs: Any = None, *, strict: bool = True) -> Graph:
    """The graph itself, that of a scripted function, or what `jit.load` makes of anything else with these arguments."""
    if isinstance(source, Graph):
        return source
    if hasattr(type(source), "__jit_graph__"):
        return source.__jit_graph__()
    return _loaders[0](source, inputs, strict=strict)


def split_inputs(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """`inputs`, a tuple by position or a dict by name, as the arguments of a call. A lone array is one input."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if inputs is None:
        return (), {}
    return (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)), {}


def callees(graph: Graph) -> list[Graph]:
    """Every graph that `graph` calls at any depth, each after those that it calls itself."""

    def direct(caller: Graph) -> Iterator[Graph]:
        return (node.attrs["callee"] for node in caller.nodes() if node.op == "call")

    order: list[Graph] = []
    seen = {graph}
    stack = [(graph, direct(graph))]
    while stack:
        for callee in stack[-1][1]:
            if callee not in seen:
                seen.add(callee)
                stack.append((callee, direct(callee)))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def free_values(node: Node) -> list[Value]:
    """The outer values that a node reads, through its inputs or from inside its blocks."""
    if not node.blocks:
        return node.inputs
    inside = node.subtree()
    own = {value for inner in inside for value in inner.outputs}
    own.update(value for inner in inside for block in inner.blocks for value in block.inputs)
    return list(dict.fromkeys(value for inner in inside for value in inner.inputs if value not in own))
