"""Reads the text form. It evaluates nothing: text can only name literals and the classes of `named_type`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from jitscope.errors import ArgumentError, ParseError, point_at
from jitscope.ir import types
from jitscope.ir.builder import frozen
from jitscope.ir.graph import CONSTANT_OPS, SOURCE_OPS, Block, Graph, Meta, Node, Value
from jitscope.ir.literals import UNDEFINED, ForeignObject, digest, named_type, printed
from jitscope.ir.text.printer import BARE_NAME

MAX_NESTING = 100
T = TypeVar("T")

_SPACE = re.compile(r"(?:\s+|#[^\n]*)*")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_NAME = re.compile(BARE_NAME, re.ASCII)
_NUMBER = re.compile(r"[-+]?(?:inf\b|nan\b|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_WORDS = {"None": None, "True": True, "False": False, "Ellipsis": Ellipsis, "undefined": UNDEFINED}
_TYPE_WORDS: dict[str, types.Type] = {
    **{str(types.Scalar(kind)): types.Scalar(kind) for kind in types.SCALAR_KINDS},
    "any": types.ANY,
    "list": types.List(),
}


class _Scanner:
    """Tokens, types and literals. A `table` holds what keys stand for, in place of what this process has printed."""

    def __init__(self, text: str, table: Mapping[str, Any] | None = None) -> None:
        self.text = text
        self.table = table
        self.depth = 0
        self.advance(0)

    def advance(self, to: int) -> None:
        self.at = _SPACE.match(self.text, to).end()  # type: ignore[union-attr]

    def fail(self, message: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        start = self.text.rfind("\n", 0, at) + 1
        line = self.text[start:].split("\n", 1)[0]
        where = f"line {self.text.count(chr(10), 0, at) + 1}, column {at - start + 1}"
        if at >= len(self.text):
            raise ParseError(f"{message}, but the text ends at {where}.")
        raise ParseError(f"{message} at {where}:\n{point_at(line, at - start, at - start + 1)}")

    def sees(self, mark: str) -> bool:
        return self.text.startswith(mark, self.at)

    def take(self, mark: str) -> bool:
        found = self.sees(mark)
        if found:
            self.advance(self.at + len(mark))
        return found

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            self.fail(f"Expected {mark!r}")

    def match(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.match(self.text, self.at)
        if found is None:
            return None
        self.advance(found.end())
        return found[0]

    def take_word(self, word: str) -> bool:
        found = _NAME.match(self.text, self.at)
        return found is not None and found[0] == word and self.take(word)

    def name(self, what: str = "a name") -> str:
        start = self.at
        if (quoted := self.match(_STRING)) is not None:
            try:
                return json.loads(quoted)
            except ValueError:
                self.fail("This string has a bad escape", start)
        return self.match(_NAME) or self.fail(f"Expected {what}")

    def nested(self, read: Callable[[], T]) -> T:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"The text is nested more than {MAX_NESTING} deep")
        result = read()
        self.depth -= 1
        return result

    def until(self, close: str, item: Callable[[], T]) -> list[T]:
        """Items with commas between them, up to and including `close`."""
        found = []
        while not self.take(close):
            found.append(self.nested(item))
            if not self.take(",") and not self.sees(close):
                self.fail(f"Expected ',' or {close!r}")
        return found

    def dtype(self) -> np.dtype:
        start, name = self.at, self.name("a type")
        try:
            return np.dtypes.StringDType() if name.startswith("StringDType") else types.dtype_from_name(name)
        except (TypeError, ValueError, SyntaxError):
            self.fail(f"Unknown type {name!r}", start)

    def dim(self) -> types.Dim:
        if self.take("?"):
            return None
        quoted, name = self.sees('"'), self.name("a size")
        return int(name) if name.isdecimal() and not quoted and len(name) < 20 else name

    def type(self) -> types.Type:
        if self.take("("):
            return types.Tuple(tuple(self.until(")", self.type)))
        if self.take_word("future"):
            return types.Future(*self.until(">", self.type)[:1]) if self.take("<") else types.Future()
        word = _NAME.match(self.text, self.at)
        if word and word[0] in _TYPE_WORDS:
            return _TYPE_WORDS[self.name()]
        dtype = None if self.take_word("array") else self.dtype()
        return types.Tensor(dtype, tuple(self.until("]", self.dim)) if self.take("[") else None)

    def pair(self) -> tuple[Any, Any]:
        key = self.literal()
        self.expect(":")
        return key, self.literal()

    def literal(self) -> Any:
        start = self.at
        try:
            return self._literal()
        except ParseError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            self.fail(f"Bad value ({error})", start)

    def _literal(self) -> Any:
        if (number := self.match(_NUMBER)) is not None:
            return int(number) if number.lstrip("+-").isdigit() else float(number)
        if self.sees('"'):
            string = self.name()
            types.extra_dtype(string)  # as in `astype("bfloat16")`, which NumPy must know by the time it runs
            return string
        if self.take("("):
            return tuple(self.until(")", self.literal))
        if self.take("["):
            return self.until("]", self.literal)
        if self.take("{"):
            return dict(self.until("}", self.pair))
        start, word = self.at, self.name("a value")
        if word in _WORDS:
            return _WORDS[word]
        plain: dict[str, Any] = {"slice": slice, "range": range, "complex": complex}
        if word not in (*plain, "array", "scalar", "dtype", "type", "bytes", "object"):
            self.fail(f"Unknown value {word!r}", start)
        self.expect("(")
        if word in plain:
            return plain[word](*self.until(")", self.literal))
        value = self._constructed(word)
        self.expect(")")
        return value

    def _constructed(self, word: str) -> Any:
        if word == "dtype":
            return self.dtype()
        if word == "array":
            return self._array()
        if word == "scalar":
            dtype = self.dtype()
            self.expect(",")
            return np.array(self.nested(self.literal), dtype).reshape(())[()]
        start, name = self.at, self.name()
        if word == "type":
            return named_type(name) or self.fail(f"Unknown class {name!r}", start)
        if word == "bytes":
            return name.encode("latin-1")
        return printed.get(name, ForeignObject(name)) if self.table is None else self._entry(name, start)

    def _entry(self, key: str, start: int) -> Any:
        if self.table is None or key not in self.table:
            self.fail(f"Nothing is stored under the key {key!r}", start)
        return self.table[key]

    def _array(self) -> Any:
        start, kind = self.at, self.type()
        if not isinstance(kind, types.Tensor) or kind.dtype is None or kind.shape is None:
            self.fail("An array needs a dtype and a shape", start)
        shape = tuple(
            size if isinstance(size, int) else self.fail("Expected fixed sizes", start) for size in kind.shape
        )
        self.expect(",")
        content = self.nested(self.literal)
        if not isinstance(content, str):
            if len(content) != math.prod(shape):
                self.fail(f"{kind} needs {math.prod(shape)} elements and has {len(content)}", start)
            return np.array(content, kind.dtype).reshape(shape)
        if self.table is not None:
            stored = self._entry(content, start)
            return stored if types.type_of(stored) == kind else self.fail(f"{content!r} is not stored as {kind}", start)
        known = printed.get(content)
        if isinstance(known, np.ndarray) and types.type_of(known) == kind and digest(known) == content:
            return known
        reason = f"The numbers of this {kind} array are not in the text form, which leaves large arrays out."
        return types.AbsentArray(kind.dtype, shape, content, reason)


class _Parser(_Scanner):
    """Graphs, blocks and nodes."""

    def __init__(self, text: str, table: Mapping[str, Any] | None = None) -> None:
        super().__init__(text, table)
        self.graphs: dict[str, Graph] = {}
        self.undefined: dict[str, int] = {}  # graphs that were called and not yet defined, and where
        self.graph = Graph()
        self.values: dict[str, Value] = {}

    def read(self) -> Graph:
        first = self.read_graph()
        while self.at < len(self.text):
            self.read_graph()
        for name, at in self.undefined.items():
            self.fail(f"There is no graph named {name!r}", at)
        return first

    def read_graph(self) -> Graph:
        if not self.take_word("graph"):
            self.fail("Expected 'graph'")
        start, name = self.at, self.name("the graph's name")
        if name in self.graphs and self.undefined.pop(name, None) is None:
            self.fail(f"The graph {name!r} is defined twice", start)
        self.graph = graph = self.graphs.setdefault(name, Graph(name))
        self.values = {}
        graph.meta = cast(Meta, self.attrs())
        self.expect("(")
        graph.body.inputs = self.until(")", self.parameter)
        self.expect("{")
        self.fill(graph.body)
        return graph

    def parameter(self) -> Value:
        star = "**" if self.take("**") else "*" if self.take("*") else ""
        value = self.declare()
        if star:
            self.graph.stars[value.name] = star
        if self.take("="):
            self.graph.defaults[value.name] = self.literal()
        return value

    def declare(self) -> Value:
        start = self.at
        self.expect("%")
        name = self.name()
        if self.graph.value_names.claim(name) != name:
            self.fail(f"%{name} is defined twice", start)
        self.values[name] = value = Value(name, self.type() if self.take(":") else types.ANY)
        return value

    def reference(self) -> Value:
        start = self.at
        self.expect("%")
        name = self.name()
        return self.values.get(name) or self.fail(f"%{name} is not defined", start)

    def attrs(self) -> dict[str, Any]:
        return dict(self.until("]", self.attr)) if self.take("[") else {}

    def attr(self) -> tuple[str, Any]:
        name = self.name("an attribute")
        self.expect("=")
        if not self.take("@"):
            return name, self.literal()
        start, callee = self.at, self.name("a graph's name")
        if callee not in self.graphs:
            self.graphs[callee], self.undefined[callee] = Graph(callee), start
        return name, self.graphs[callee]

    def argument(self) -> tuple[str | None, Value]:
        if self.sees("%"):
            return None, self.reference()
        keyword = self.name("an input")
        self.expect("=")
        return keyword, self.reference()

    def fill(self, block: Block) -> None:
        while not self.take_word("return"):
            if self.sees("}"):
                self.fail("Expected 'return'")
            self.read_node().link(block.end)
        block.end.set_inputs(self.until("}", self.reference))

    def read_node(self) -> Node:
        outputs = self.until("=", self.declare) if self.sees("%") else []
        op, attrs = self.name("an op or 'return'"), self.attrs()
        self.expect("(")
        arguments = sorted(self.until(")", self.argument), key=lambda argument: argument[0] is not None)
        name = self.name() if self.take_word("as") else outputs[0].name if outputs else op
        node = Node(op, self.graph.node_names.claim(name), (value for _, value in arguments), attrs)
        node.keywords = tuple(keyword for keyword, _ in arguments if keyword is not None)
        node.outputs = outputs
        node.scope = self.name("a scope") if self.take_word("in") else ""
        for value in outputs:
            value.node = node
            if op in CONSTANT_OPS and "value" in attrs:
                attrs["value"] = frozen(attrs["value"])
                value.type = types.type_of(attrs["value"])
        if op in SOURCE_OPS and "value" not in attrs:
            self.fail(f"Expected the {op} before this to have a value")
        while self.take("{"):
            block = Block(self.until("|", self.declare) if self.take("|") else ())
            block.owner, node.blocks = node, (*node.blocks, block)
            self.nested(lambda: self.fill(node.blocks[-1]))
        return node


def read_text(text: str, table: Mapping[str, Any] | None = None) -> Graph:
    """The first graph of a text, not yet verified."""
    if not isinstance(text, str):
        raise ArgumentError(f"Expected the text of a graph, got {type(text).__name__}. Use jit.load for a file.")
    return _Parser(text.removeprefix("\ufeff"), table).read()


def read_literal(text: str, table: Mapping[str, Any]) -> Any:
    """The value that a text describes."""
    return _Scanner(text, table).literal()


def read_dtype(text: str) -> np.dtype:
    """The inverse of `dtype_name`."""
    return _Scanner(text).dtype()


def read_type(text: str) -> types.Type:
    """The type that a text such as "f32[N,4]" describes."""
    scanner = _Scanner(text)
    kind = scanner.type()
    if scanner.at < len(text):
        scanner.fail("Expected the end of the type")
    return kind
