"""What a name or an expression stands for while a function is compiled.

A `Value` exists at run time. The rest exist only in the compiler, and some can be turned into values on need.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from jitscope.compiler.objects import contents, has_own_protocol
from jitscope.compiler.source import Definition, SourceText
from jitscope.devices import is_device_array
from jitscope.ir.graph import Source, Value
from jitscope.ir.literals import UNDEFINED, is_literal
from jitscope.ops.record import Trait, has_trait, kernel_of


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that is known now: a literal, a global, a module, a function, `self`."""

    value: Any


@dataclass(frozen=True, eq=False)
class Pack:
    """A tuple, or with `keys` a dict, whose items are known one by one."""

    items: tuple[Entry, ...]
    keys: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda or function defined inside compiled code. Calls expand it in place, reading its frame as it then is."""

    tree: Definition
    frame: Frame
    defaults: dict[str, Entry]


@dataclass(frozen=True, eq=False)
class Maybe:
    """A variable that some paths have not assigned."""

    value: Value


@dataclass(frozen=True, eq=False)
class Conflict:
    """A variable that stands for different functions or objects on different paths. Reading it is an error."""


Entry = Value | Static | Pack | Closure | Maybe | Conflict
TRUE, FALSE, NOTHING = Static(True), Static(False), Static(UNDEFINED)


class Frame:
    """The variables of one function being compiled. Those that start with `$` are the compiler's own."""

    def __init__(self, function: FunctionType, text: SourceText, tree: Definition, parent: Frame | None = None) -> None:
        self.function = function  # whose globals and closure cells are in reach
        self.text = text
        self.tree = tree
        self.parent = parent
        self.locals = set(assigned_names(tree.body if isinstance(tree.body, list) else [tree.body]))
        self.env: dict[str, Entry] = {}
        self.shown_as: Source | None = None  # the line that its nodes belong to, if not their own


def is_data(value: Any, depth: int = 0) -> bool:
    """Whether a graph can hold this object and work on it at run time."""
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return depth < 20 and all(is_data(item, depth + 1) for item in items)
    plain = np.ndarray | np.random.Generator | np.random.RandomState | set | frozenset
    return isinstance(value, plain) or value is UNDEFINED or is_literal(value) or is_device_array(value)


def is_live(entry: Entry) -> bool:
    """Whether an entry is a container of the user's own class with only data in it, which the run itself reads."""
    if not isinstance(entry, Static) or is_data(entry.value) or not has_own_protocol(entry.value):
        return False
    return all(map(is_data, contents(entry.value)))


def has_value(entry: Entry) -> bool:
    """Whether an entry can exist at run time."""
    if isinstance(entry, Pack):
        return all(map(has_value, entry.items))
    return isinstance(entry, Value | Maybe) or (isinstance(entry, Static) and is_data(entry.value))


def literal(entry: Entry) -> Static | None:
    """The entry as a literal, if it is one."""
    if isinstance(entry, Value) and entry.is_constant:
        entry = Static(entry.constant)
    return entry if isinstance(entry, Static) and is_literal(entry.value) else None


def whole_number(entry: Entry) -> Static | None:
    """As `literal`, and also the result of plain arithmetic on literal integers, such as `len(layers) - 1`."""
    node = entry.node if isinstance(entry, Value) else None
    if node is None or not has_trait(node, Trait.INTEGER_ARITHMETIC) or node.attrs or node.keywords:
        return literal(entry)
    operands = [each.value for value in node.inputs if (each := whole_number(value)) and type(each.value) is int]
    kernel = kernel_of(node)
    return Static(kernel(*operands)) if kernel and len(operands) == 2 else None


def known_items(entry: Entry) -> list[Entry] | None:
    """The items of a sequence, if they are known now and cannot change."""
    if isinstance(entry, Pack):
        return list(entry.items if entry.keys is None else map(Static, entry.keys))
    if isinstance(entry, Value) and entry.node is not None and entry.node.op == "tuple":
        return list(entry.node.inputs)
    entry = literal(entry) or entry
    if not isinstance(entry, Static) or not isinstance(entry.value, Iterable) or isinstance(entry.value, Iterator):
        return None
    is_known = isinstance(entry.value, tuple) or not (is_data(entry.value) or is_live(entry))
    return list(map(Static, entry.value)) if is_known else None


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, but not the inside of nested functions."""
    pending = list(nodes)
    for node in pending:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The variables that this code may bind, comprehensions' own aside."""
    names: dict[str, None] = {}
    private: set[ast.AST] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
    return list(names)
