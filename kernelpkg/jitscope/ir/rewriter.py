"""The one gateway for editing a graph, and the log that lets every edit be undone and done again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Graph, Node, Value
from jitscope.ir.types import Type, refine


class _Move(NamedTuple):
    """A node goes from ahead of one node to ahead of another. None is outside the graph."""

    node: Node
    old: Node | None
    new: Node | None

    def set(self, before: Node | None) -> None:
        if self.node.block is not None:
            self.node.unlink()
        if before is not None:
            self.node.link(before)


class _Input(NamedTuple):
    node: Node
    position: int
    old: Value
    new: Value

    def set(self, value: Value) -> None:
        use = (self.node, self.position)
        self.node.inputs[self.position].uses.pop(use, None)
        self.node.inputs[self.position] = value
        value.uses[use] = None


class _Field(NamedTuple):
    target: Node | Value | Block
    name: str
    old: Any
    new: Any

    def set(self, value: Any) -> None:
        if self.name == "inputs" and isinstance(self.target, Node):
            self.target.set_inputs(value)
        else:
            setattr(self.target, self.name, value)


@dataclass(eq=False, repr=False)
class Rewrite:
    """One firing of one rule: the nodes that it `removed`, `added`, and `changed` in place or moved."""

    rule: str
    pass_name: str
    removed: list[Node] = field(default_factory=list)
    added: list[Node] = field(default_factory=list)
    changed: list[Node] = field(default_factory=list)
    definition: Any = None  # the rule's function or object, whose source the views show
    edits: list[Any] = field(default_factory=list)

    def undo(self) -> None:
        for edit in reversed(self.edits):
            edit.set(edit.old)

    def redo(self) -> None:
        for edit in self.edits:
            edit.set(edit.new)

    def __repr__(self) -> str:
        return f"<Rewrite {self.pass_name}/{self.rule}: −{len(self.removed)} +{len(self.added)}>"


class _LoggingBuilder(Builder):
    def __init__(self, rewriter: Rewriter, before: Node) -> None:
        super().__init__(rewriter.graph, before)
        self.rewriter = rewriter

    def place(self, node: Node) -> None:
        self.rewriter.insert(node, self.before)


class Rewriter:
    """Edits a graph in place. Edits stand inside `with rewriter.rule(name)`, and the graph is valid after each."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.log: list[Rewrite] = []
        self.pass_name = ""
        self._open: Rewrite | None = None
        self._learnt: list[_Field] = []

    @contextmanager
    def rule(self, name: str, definition: Any = None) -> Iterator[Rewrite]:
        """Group edits as one rewrite. One with no edits leaves no record, and one that raises is undone."""
        assert self._open is None, "rewrites do not nest"
        self._open = rewrite = Rewrite(name, self.pass_name, definition=definition)
        try:
            yield rewrite
        except BaseException:
            rewrite.undo()
            raise
        finally:
            self._open = None
        if rewrite.edits:
            rewrite.edits[:0], self._learnt = self._learnt, []
            self.log.append(rewrite)

    def note_types(self, former: dict[Value, Type]) -> None:
        """Record that inference has changed these values' types. That is no rewrite, so it rides with the next one."""
        self._learnt.extend(_Field(value, "type", old, value.type) for value, old in former.items())

    def close(self) -> list[Rewrite]:
        """The finished log. Undoing all of it gives the very graph that the rewriter began with."""
        if self.log:
            self.log[-1].edits.extend(self._learnt)
        else:
            Rewrite("", "", edits=self._learnt).undo()
        self._learnt = []
        return self.log

    def _apply(self, edit: _Move | _Input | _Field) -> Rewrite:
        assert self._open is not None, "an edit needs an open rule"
        edit.set(edit.new)  # type: ignore[arg-type]
        self._open.edits.append(edit)
        return self._open

    def builder(self, at: Node, origins: Iterable[Node] = ()) -> Builder:
        """A builder ahead of `at`, whose nodes take its scope and source and come from it and from `origins`."""
        builder = _LoggingBuilder(self, at)
        builder.scope, builder.source = at.scope, at.source
        builder.origins = tuple(dict.fromkeys(node.id for node in (at, *origins)))
        return builder

    def insert(self, node: Node, before: Node) -> None:
        self._apply(_Move(node, None, before)).added.extend(_real(node))

    def move(self, node: Node, before: Node) -> None:
        if node is not before and node.next is not before:
            self._apply(_Move(node, node.next, before)).changed.append(node)

    def erase(self, node: Node) -> None:
        """Remove a node whose outputs have no uses."""
        assert not any(value.uses for value in node.outputs), f"{node.name} is still in use"
        rewrite = self._apply(_Move(node, node.next, None))
        for gone in _real(node):
            if gone in rewrite.added:
                rewrite.added.remove(gone)
            else:
                rewrite.removed.append(gone)

    def set_input(self, node: Node, position: int, value: Value) -> None:
        self._apply(_Input(node, position, node.inputs[position], value))

    def update(self, target: Node | Value | Block, **fields: Any) -> None:
        """Replace fields: a node's inputs, outputs, keywords or attrs, a value's name or type, a block's inputs."""
        for name, new in fields.items():
            old = getattr(target, name)
            rewrite = self._apply(_Field(target, name, list(old) if isinstance(old, list) else old, new))
            if isinstance(target, Node) and target.op != "return" and target not in rewrite.changed:
                rewrite.changed.append(target)

    def replace_uses(self, old: Value, new: Value) -> None:
        for user, position in list(old.uses):
            self.set_input(user, position, new)

    def replace(self, node: Node, values: Sequence[Value]) -> None:
        """Remove a node and let `values` stand for its outputs. Values made in this rewrite take over their names."""
        assert self._open is not None
        made = set(self._open.added)
        for old, new in zip(node.outputs, values, strict=True):
            self.replace_uses(old, new)
        self.erase(node)
        for old, new in zip(node.outputs, values, strict=True):
            if new.node in made:
                made.discard(new.node)
                if new.node.name == new.name and old is node.outputs[0]:
                    self._apply(_Field(new.node, "name", new.node.name, node.name))
                self.update(new, name=old.name, type=refine(old.type, new.type))


def _real(node: Node) -> list[Node]:
    return [inner for inner in node.subtree() if inner.op != "return"]
