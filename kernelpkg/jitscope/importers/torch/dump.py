"""Reads what `print(module.graph)` wrote. It needs no torch and evaluates nothing.

The text is read line by line, and not by its indentation, so that a log may put a prefix on each line and lines of its
own in between.
"""

from __future__ import annotations

import ast
import re
from typing import Any, NoReturn

from jitscope.base.process import caught_warnings
from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_NESTING
from jitscope.importers.torch.syntax import Body, Step, Variable, split_commas
from jitscope.ir.graph import Source
from jitscope.ir.literals import is_literal

_NAME = r"%[^\s,()]+"
_START = re.compile(
    rf"(?P<with>\bwith (?P<label>\w+::\w+) = )?\bgraph\((?=%|\):)"
    rf"|(?P<block>\bblock\d+\()(?=%|\):)"
    rf"|(?P<end>->|\breturn) \((?P<results>(?:{_NAME}(?:, {_NAME})*)?)\)"
    rf"|(?P<step>(?<![^\s\]|:]){_NAME} : |(?<!\S)= \w+::|(?<!\S)= \^)"
)
_CALL = re.compile(r"= (\w+::\w+|\^[\w.]+)(?=[\[(])")
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|[][()]')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SUBGRAPH = re.compile(r"_\d+$")


def _closing(text: str, start: int) -> int | None:
    """The position after the bracket that closes the one at `start`."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in "([") - (token[0] in ")]")
        if not depth:
            return token.end()
    return None


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list | tuple) else value


def _attribute(text: str) -> Any:
    """A number, a string or a list of them. Anything else, such as a tensor, stays as its text."""
    text = re.sub(r"^annotate\(List\[\w+\], (.*)\)$", r"\1", text.strip())
    bare = text[1:-1] if text.startswith("{") and ":" not in text else text  # a tensor of one element
    try:
        if bare.lstrip("-") in ("inf", "nan"):
            return float(bare)
        with caught_warnings():
            value = _tupled(ast.literal_eval(bare))
        return value if is_literal(value) else text
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return " ".join(text.split())


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.lines = _COLOUR.sub("", text).replace("\xa0", " ").split("\n")
        self.at = 0
        self.variables: dict[str, Variable] = {}
        self.open: list[Body] = []
        self.waiting: dict[str, list[Step]] = {}  # the nodes whose subgraphs are printed after the graph
        self.graphs: list[Body] = []

    def fail(self, problem: str) -> NoReturn:
        line = self.lines[min(self.at, len(self.lines) - 1)].strip()[:200]
        raise LoadError(
            f"{self.name} is the text of a TorchScript graph, and line {self.at + 1} {problem}:\n    {line}"
        )

    def read(self) -> tuple[Body, bool]:
        """The first graph, and whether another follows it."""
        while self.at < len(self.lines):
            line = self.lines[self.at]
            found = _START.search(line)
            if found is None or (not self.open and not found[0].endswith("graph(")):
                pass
            elif found["step"]:
                self.open[-1].steps.append(self.step(line[found.start() :]))
            elif found["end"]:
                if (found["end"] == "return") != (len(self.open) == 1):
                    self.fail("ends a block that is not the open one")
                self.open.pop().close(self.references(found["results"]))
            elif found["block"]:
                self.block(line[found.end() - 1 :])
            elif self.open:
                self.fail("starts a graph before the one above it has returned")
            elif self.graphs and not found["with"]:
                return self.graphs[0], True
            else:
                self.graph(line[found.end() - 1 :], found["label"])
            self.at += 1
        if self.open or not self.graphs or any(step.kind == "prim::fork" for x in self.waiting.values() for step in x):
            lacks = "a `return (...)` line" if self.open or not self.graphs else "the `with prim::fork` part"
            raise LoadError(f"{self.name} is the text of a TorchScript graph that is cut off: it lacks {lacks}.")
        return self.graphs[0], False

    def declarations(self, text: str) -> list[Variable]:
        found = []
        for part in split_commas(text):
            name, colon, kind = part.partition(" : ")
            if "[num_users=" in kind or "[#users=" in kind:
                raise LoadError(f"{self.name} is the text of an fx graph. Load the GraphModule or its .pt2 file.")
            if not colon or not re.fullmatch(_NAME, name):
                self.fail("should declare a value as `%name : type`")
            found.append(Variable(name[1:], kind.strip()))
            self.variables[name] = found[-1]
        return found

    def references(self, text: str) -> list[Variable]:
        for name in (names := split_commas(text)):
            if name not in self.variables:
                self.fail(f"reads {name}, which no line above it defines")
        return [self.variables[name] for name in names]

    def parameters(self, text: str) -> list[Variable]:
        """A list in brackets, which has a line for each item if it is a graph's."""
        parts = [text.rstrip()]
        while parts[-1].endswith(",") and self.at + 1 < len(self.lines):
            self.at += 1
            found = re.search(rf"{_NAME} : .*", self.lines[self.at])
            parts.append(found[0].rstrip() if found else ",")
        whole = " ".join(part for part in parts if part != ",")
        end = _closing(whole, 0) or self.fail("is cut off in its list of inputs")
        return self.declarations(whole[1 : end - 1])

    def graph(self, text: str, label: str | None) -> None:
        self.variables = {}
        self.open.append(Body(self.parameters(text)))
        self.graphs.append(self.open[0])
        if label in self.waiting:
            self.waiting[label].pop().blocks.append(self.open[0])
            self.waiting = {key: steps for key, steps in self.waiting.items() if steps}

    def block(self, text: str) -> None:
        if not self.open[-1].steps or len(self.open) > MAX_NESTING:
            self.fail(f"starts a block that belongs to no node, or is nested more than {MAX_NESTING} deep")
        self.open[-1].steps[-1].blocks.append(Body(self.parameters(text)))
        self.open.append(self.open[-1].steps[-1].blocks[-1])

    def step(self, text: str) -> Step:
        call = _CALL.search(text)
        if call is None:
            self.declarations(text.partition(" = ")[0])
            self.fail("should be a node, as in `%y : Tensor = aten::relu(%x)`")
        kind, at, attrs = call[1], call.end(), {}
        if text[at] == "[":
            end = _closing(text, at) or self.fail("is cut off in its attributes")
            pairs = (part.partition("=") for part in split_commas(text[at + 1 : end - 1]))
            attrs, at = {name: _attribute(value) for name, _, value in pairs}, end
        if kind.startswith("^"):  # a Python function, with its other arguments in brackets of their own
            kind, attrs, at = "prim::PythonOp", {"name": kind[1:]}, _closing(text, at) or at
        end = (_closing(text, at) if text[at : at + 1] == "(" else None) or self.fail("is cut off in its inputs")
        inputs = self.references(text[at + 1 : end - 1])
        step = Step(kind, inputs, self.declarations(text[: call.start()]), attrs)
        if kind.startswith("prim::") and _SUBGRAPH.search(kind):
            step.kind = _SUBGRAPH.sub("", kind)
            self.waiting.setdefault(kind, []).append(step)
        scope, source = re.search(r", scope: (\S+)", text[end:]), re.search(r"# (.+):(\d{1,9}):\d+\s*$", text[end:])
        step.scope = scope[1] if scope else ""
        step.source = Source(source[1], int(source[2])) if source and source[1] != "<string>" else None
        return step


def read_dump(text: str, name: str) -> tuple[Body, bool]:
    """The first graph in a text, and whether another follows it. `name` is what errors call the text."""
    return _Reader(text, name).read()
