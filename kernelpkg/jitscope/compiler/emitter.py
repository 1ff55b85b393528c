"""The state of the compiler, and its basic moves: add a node, read or bind a variable, and join two paths in an `if`.

Variables do not exist in a graph. The emitter keeps a dict from each name to its current entry, and an assignment only
changes that dict. For a branch it compiles each path with its own copy of the dict, and then compares the copies. Each
variable on which they differ becomes an output of the `if` node. Here that is `y`, and not `x`:

    y = x
    if flag:
        y = x + 1
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from jitscope.base.words import a_kind
from jitscope.compiler.entries import (
    NOTHING,
    Closure,
    Conflict,
    Entry,
    Frame,
    Maybe,
    Pack,
    Static,
    has_value,
    is_data,
    is_live,
    known_items,
    literal,
)
from jitscope.compiler.objects import Findings, definition_of, guard_for, outer_reader
from jitscope.compiler.source import SourceText
from jitscope.errors import suggest
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Graph, Guard, Node, Value
from jitscope.ir.literals import UNDEFINED, is_literal, literal_key
from jitscope.ops.record import OPS, Effect, Op

Syntax = ast.stmt | ast.expr

# The compiler's own variables. The first three say how control is leaving the code at hand.
RETURNED = "$returned"
STOPPED = "$stopped"  # by a break or a return
SKIPPING = "$skipping"  # by those or by a continue
RAISED = "$raised"  # present once this path has raised, so that nothing after it matters
RESULT = "$result"
_CHOICE = "$value"


class Emitter:
    """The state of the compiler while it builds one graph.

    `frame` is the function at hand, and `syntax` the statement or expression that errors point at.

    `callee` gives the graph of a function with some of its parameters fixed; that graph may be filled in later. `text`
    gives a function's source. `compile_statements` is the function of that name in `statements`. It is handed in
    because comprehensions and expanded calls hold statements, and their modules are imported by that one.
    """

    frame: Frame
    syntax: Syntax

    def __init__(
        self,
        graph: Graph,
        callee: Callable[[FunctionType, dict[str, Any]], Graph],
        text: Callable[[FunctionType], SourceText],
        compile_statements: Callable[[Emitter, Sequence[ast.stmt]], None],
        findings: Findings,
    ) -> None:
        self.findings = findings
        self.guards: dict[Hashable, Guard] = {}  # by what each reads
        self.graph = graph
        self.callee = callee
        self.text = text
        self.compile_statements = compile_statements
        self.builder = Builder(graph)
        self.variables: dict[Value, str] = {}  # values that take a variable's name when the graph is finished
        self.expanding: list[Frame] = []  # those whose bodies are being compiled, outermost first
        self.random_keys = 0  # how many have been given out

    def fail(self, problem: str, hint: str, at: Syntax | None = None) -> NoReturn:
        raise self.frame.text.error(at or self.syntax, problem, hint)

    def move_to(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.builder.source = self.frame.shown_as or self.frame.text.source(syntax.lineno)

    def evaluate(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function now, at compile time. If it raises, the compile error points at the user's line."""
        try:
            return function(*args)
        except Exception as error:
            self.fail(f"This raises {type(error).__name__}: {error}", "It is evaluated when the function is compiled.")

    def read(self, function: Callable[..., Any], owner: Any, *args: Any) -> Any:
        """As `evaluate`, for a question to an object that may change. The graph holds only while the answer does."""
        seen = self.evaluate(function, owner, *args)
        if type(owner) is not tuple and not is_literal(owner):
            part = repr(args[0]) if args and is_literal(args[0]) else "content"
            key = function, id(owner), *(literal_key(each) if is_literal(each) else id(each) for each in args)
            self.guard(key, f"The {part} of {_a_holder(owner)}", functools.partial(function, owner, *args), seen)
        return seen

    def guard(self, key: Hashable, subject: str, read: Callable[[], Any], seen: Any) -> None:
        """Let the graph hold only while `read` gives what was `seen`. Reads with one `key` share a guard."""
        if key not in self.guards and (guard := guard_for(f"{subject}, read at {self.builder.source},", read, seen)):
            self.guards[key] = guard

    def guard_definition(self, function: FunctionType) -> None:
        read = functools.partial(definition_of, function)
        self.guard((definition_of, function), f"The definition of {function.__name__}", read, read())

    def items(self, entry: Entry) -> list[Entry] | None:
        """The items of a sequence, if they have to be known now or cannot change."""
        if (items := known_items(entry)) is not None and isinstance(entry, Static):
            self.read(list, entry.value)
        return items

    def new_random_key(self) -> tuple[int]:
        self.random_keys += 1
        return (self.random_keys - 1,)

    # Nodes

    def value(self, entry: Entry, name: str = "") -> Value:
        """An entry as a run-time value."""
        if isinstance(entry, Value):
            return entry
        if isinstance(entry, Maybe):
            return entry.value
        if isinstance(entry, Pack):
            if entry.keys is None:
                return self.op("tuple", *entry.items)
            return self.op(
                "dict",
                *(part for key, item in zip(entry.keys, entry.items, strict=True) for part in (Static(key), item)),
            )
        if isinstance(entry, Static) and (entry.value is UNDEFINED or is_literal(entry.value)):
            return self.builder.constant(entry.value)
        if isinstance(entry, Static) and (is_data(entry.value) or is_live(entry)):
            return self.capture(entry.value, name)
        self.fail(
            f"{describe(entry)} cannot be a value in a graph.",
            "A graph holds arrays, numbers, strings, None, and tuples, lists and dicts of them. Functions and other "
            "objects can be called, read from and passed on, as long as it is clear at compile time which they are.",
        )

    def capture(self, target: Any, name: str = "") -> Value:
        self.findings.captured.add(id(target))
        return self.builder.node("capture", (), {"value": target}, outputs=[name or self.captured_name(target)]).output

    def captured_name(self, target: Any) -> str:
        """The name by which the code at hand knows an object."""
        for node in ast.walk(self.syntax):
            if isinstance(node, ast.Name) and node.id not in self.frame.locals and self.outer(node.id) is target:
                return node.id
        attributes = [node.attr for node in ast.walk(self.syntax) if isinstance(node, ast.Attribute)]
        owners = [entry.value for entry in self.frame.env.values() if isinstance(entry, Static)]
        found = (name for name in attributes for owner in owners if getattr(owner, "__dict__", {}).get(name) is target)
        return next(found, "captured")

    def node(
        self, op: Op, operands: Sequence[Entry], options: Mapping[str, Entry], outputs: int = 1, **attrs: Any
    ) -> Node:
        """Add a node. Options that are literals become attributes, and the others named inputs."""
        inputs, keywords = [self.value(operand) for operand in operands], []
        for name, option in options.items():
            if (known := literal(option)) is not None:
                attrs[name] = known.value
            else:
                inputs.append(self.value(option))
                keywords.append(name)
        if op.effect is Effect.RANDOM:
            attrs[RANDOM_KEY] = self.new_random_key()
        names = [op.name.rpartition(".")[2]] * outputs
        return self.builder.node(op.name, inputs, attrs, outputs=names, keywords=keywords)

    def op(self, name: str, /, *operands: Entry, **attrs: Any) -> Value:
        return self.node(OPS[name], operands, {}, **attrs).output

    # Variables

    def outer(self, name: str) -> Any:
        """What a name is in the closure, the globals or the built-ins, or UNDEFINED."""
        return outer_reader(self.frame.function, name)()

    def lookup(self, name: str) -> Entry:
        frame: Frame | None = self.frame
        while frame is not None:
            entry = frame.env.get(name)
            if isinstance(entry, Conflict):
                self.fail(
                    f"Which function or object {name!r} stands for depends on the path that a run takes.",
                    "Call it inside each branch instead.",
                )
            if isinstance(entry, Maybe):
                return self.op("defined", entry.value, name=name)
            if entry is not None:
                return entry
            if name in frame.locals:
                self.fail(f"The variable {name!r} is read before it is assigned.", "Give it a value above this line.")
            frame = frame.parent
        function = self.frame.function
        read = outer_reader(function, name)
        if (found := read()) is UNDEFINED:
            near = suggest(name, [*self.frame.env, *self.frame.function.__globals__])
            self.fail(f"The name {name!r} is not defined.{near}", "Define it before the function is first used.")
        namespace = function if name in function.__code__.co_freevars else function.__globals__
        self.guard((outer_reader, id(namespace), name), f"The variable {name!r}", read, found)
        return Static(found)

    def bind(self, name: str, entry: Entry) -> None:
        if isinstance(entry, Static) and is_literal(entry.value) and not isinstance(entry.value, type):
            entry = self.value(entry)
        if isinstance(entry, Value) and entry.node is not None and not name.startswith("$"):
            self.variables.setdefault(entry, name)
        self.frame.env[name] = entry

    # Branches

    def branch(self, condition: Entry, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Compile two paths into an `if`, whose outputs are the variables on which they differ."""
        frame, before, syntax = self.frame, self.frame.env, self.syntax
        test, blocks, envs = self.value(condition), (Block(), Block()), []
        for block, path in zip(blocks, (then, otherwise), strict=True):
            frame.env = dict(before)
            with self.builder.inside(block):
                path()
            envs.append(frame.env)
        self.move_to(syntax)
        frame.env, differing = _merge(before, envs)
        for side, block in enumerate(blocks):
            with self.builder.inside(block):
                block.end.set_inputs([self.value(pair[side] or NOTHING) for pair in differing.values()])
        node = self.builder.node("if", [test], outputs=len(differing), blocks=blocks)
        for (name, pair), output in zip(differing.items(), node.outputs, strict=True):
            self.bind_merged(name, output, any(entry is None or isinstance(entry, Maybe) for entry in pair))

    def bind_merged(self, name: str, value: Value, unsure: bool) -> None:
        """Bind a variable to a value that comes out of, or goes round, control flow."""
        if name != _CHOICE:
            self.variables[value] = name.lstrip("$")
        self.frame.env[name] = Maybe(value) if unsure and not name.startswith("$") else value

    def choose(self, condition: Entry, then: Callable[[], Entry], otherwise: Callable[[], Entry]) -> Entry:
        """The value of one of two expressions, of which only one is evaluated."""

        def path(evaluate: Callable[[], Entry]) -> Callable[[], None]:
            def run() -> None:
                chosen = evaluate()
                self.frame.env[_CHOICE] = chosen

            return run

        self.branch(condition, path(then), path(otherwise))
        chosen = self.frame.env.pop(_CHOICE)
        if isinstance(chosen, Conflict):
            self.fail("A graph cannot choose between functions or objects at run time.", "Call it inside each branch.")
        return chosen


Env = dict[str, Entry]


def _merge(before: Env, envs: list[Env]) -> tuple[Env, dict[str, list[Entry | None]]]:
    """The variables that two paths agree on, and each path's entry for those that they do not."""
    merged: Env = {}
    differing: dict[str, list[Entry | None]] = {}
    for name in {**envs[0], **envs[1]}:
        pair = [env.get(name) for env in envs]
        moot = [RAISED in env or (_is(env.get(RETURNED), True) and not name.startswith("$")) for env in envs]
        if name == RAISED:
            if all(moot):
                merged[name] = NOTHING
            continue
        if moot[0] != moot[1]:
            other = pair[moot[0]]
            if other is None:
                continue
            if other is before.get(name) or isinstance(other, Static | Closure | Conflict):
                merged[name] = other
                continue
            pair[moot[1]] = NOTHING
        first, second = pair
        if first is not None and (first is second or (isinstance(first, Static) and _is(second, first.value))):
            merged[name] = first
        elif all(entry is None or has_value(entry) for entry in pair):
            differing[name] = pair
        else:
            merged[name] = Conflict()
    return merged, differing


def _is(entry: Entry | None, value: Any) -> bool:
    return isinstance(entry, Static) and entry.value is value


def _a_holder(owner: Any) -> str:
    return owner.__name__ if isinstance(owner, type | ModuleType) else a_kind(owner)


def describe(entry: Entry) -> str:
    """An entry as the subject of a sentence."""
    if not isinstance(entry, Static):
        return "A function defined here" if isinstance(entry, Closure) else "This"
    name, module = (
        getattr(entry.value, "__qualname__", getattr(entry.value, "__name__", None)),
        getattr(entry.value, "__module__", None),
    )
    if not isinstance(name, str):
        kind = a_kind(entry.value)
        return f"A{kind[1:]}" if kind.endswith(" array") else f"An object of type {type(entry.value).__name__}"
    return f"`np.{name}`" if module == "numpy" else f"`{name}`"
