"""Compiling statements.

A graph has no jumps. `return`, `break` and `continue` set flags, which are variables like any other, and the
statements after them stand in an `if` on those flags. Where a branch always leaves, the rest of the body moves
into the other branch instead, so the usual early return costs no flag at all.
"""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Sequence

import numpy as np

from jitscope.compiler.calls import Spread
from jitscope.compiler.emitter import RAISED, RESULT, RETURNED, SKIPPING, STOPPED
from jitscope.compiler.entries import (
    FALSE,
    NOTHING,
    TRUE,
    Conflict,
    Entry,
    Maybe,
    Pack,
    Static,
    assigned_names,
    has_value,
    known_items,
    own_nodes,
    whole_number,
)
from jitscope.compiler.expressions import BINARY, Expressions
from jitscope.ir.graph import Block, Value
from jitscope.ir.literals import UNDEFINED
from jitscope.ops.record import OPS, Alias, record

_REBINDING = "Return the new value, or write into the array with `x[...] = value`."
_UNSUPPORTED = {
    "Try": ("`try`", "Test the condition with `if`, or catch the error around the call."),
    "With": ("`with`", "Put the `with` around the call; np.errstate reaches all of the graph from there."),
    "Global": ("`global`", _REBINDING),
    "Nonlocal": ("`nonlocal`", _REBINDING),
    "ClassDef": ("A class definition", "Define the class outside the function."),
    "Match": ("`match`", "Use `if` and `elif`."),
}


class Unrolled(Pack):
    """Items that could exist at run time, and yet must each get a copy of the loop's body."""


class Statements(Expressions):
    def statements(self, body: Sequence[ast.stmt]) -> None:
        for at, node in enumerate(body):
            skipping = self.frame.env[SKIPPING]
            if skipping is TRUE or RAISED in self.frame.env:
                return
            self.move_to(node)
            if skipping is not FALSE:
                self.unless_leaving(skipping, body[at:])
                return
            if isinstance(node, ast.If) and (_leaves(node.body) or _leaves(node.orelse)):
                self._If(node, body[at + 1 :])
                return
            compile_it = getattr(self, f"_{type(node).__name__}", None)
            if compile_it is None:
                what, hint = _UNSUPPORTED.get(type(node).__name__, ("This statement", "Move it out of the function."))
                self.fail(f"{what} has no graph form.", hint)
            compile_it(node)

    def unless_leaving(self, skipping: Entry, rest: Sequence[ast.stmt]) -> None:
        def leave() -> None:
            env = self.frame.env
            env.update({flag: TRUE for flag in (RETURNED, STOPPED, SKIPPING) if env[flag] is skipping})

        def stay() -> None:
            self.frame.env.update({RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE})
            self.statements(rest)

        self.branch(skipping, leave, stay)

    # Simple statements

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        entry = self.expression(node.value)
        made = entry.node if isinstance(entry, Value) and not entry.uses and entry not in self.variables else None
        if made is not None and (made.op == "print" or record(made).alias is Alias.WRITE):
            made.outputs = []

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            self.fail("A function defined inside a scripted one cannot have decorators.", "Define it outside.")
        self.bind(node.name, self._Lambda(node))

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = self.evaluate(importlib.import_module if alias.asname else __import__, alias.name)
            self.bind(alias.asname or module.__name__, Static(module))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        names = [alias.name for alias in node.names]
        module = self.evaluate(__import__, node.module or "", self.frame.function.__globals__, None, names, node.level)
        for alias in node.names:
            self.bind(alias.asname or alias.name, Static(self.evaluate(getattr, module, alias.name)))

    def _Assign(self, node: ast.Assign) -> None:
        target, value = node.targets[0], node.value
        if len(node.targets) == 1 and isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            items = [*target.elts, *value.elts]
            if len(target.elts) == len(value.elts) and not any(isinstance(item, ast.Starred) for item in items):
                for each, entry in zip(target.elts, list(map(self.expression, value.elts)), strict=True):
                    self.assign(each, entry)
                return
        entry = self.expression(value)
        for target in node.targets:
            self.assign(target, entry)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.expression(node.value))

    def assign(self, target: ast.expr, entry: Entry) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, entry)
        elif isinstance(target, ast.Tuple | ast.List):
            star = next((at for at, item in enumerate(target.elts) if isinstance(item, ast.Starred)), None)
            for each, item in zip(target.elts, self.unpack(entry, len(target.elts), star), strict=True):
                self.assign(each.value if isinstance(each, ast.Starred) else each, item)
        elif isinstance(target, ast.Subscript):
            self.node(OPS["setitem"], [self.expression(target.value), self.expression(target.slice), entry], {}, 0)
        else:
            self.fail("Assigning to an attribute has no graph form.", _REBINDING, target)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target, update = node.target, f"i{BINARY[type(node.op)]}"
        if isinstance(target, ast.Subscript):
            owner, index = self.value(self.expression(target.value)), self.value(self.expression(target.slice))
            result = self.op(update, self.op("getitem", owner, index), self.expression(node.value))
            self.node(OPS["setitem"], [owner, index, result], {}, 0)
            return
        current = self.expression(target)
        result = self.op(update, current, self.expression(node.value))
        held_array = isinstance(current, Static) and isinstance(current.value, np.ndarray)
        if not (isinstance(target, ast.Attribute) and held_array):  # `self.w += 1` leaves the same array there
            self.assign(target, result)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.frame.env.pop(target.id, None)
            elif isinstance(target, ast.Subscript):
                self.node(OPS["delitem"], [self.expression(target.value), self.expression(target.slice)], {}, 0)
            else:
                self.fail("Only variables and items can be deleted in a graph.", "Delete them one at a time.", target)

    # Leaving

    def _Return(self, node: ast.Return) -> None:
        result = self.expression(node.value) if node.value else Static(None)
        self.frame.env.update({RESULT: result, RETURNED: TRUE, STOPPED: TRUE, SKIPPING: TRUE})

    def _Break(self, node: ast.Break) -> None:
        self.frame.env.update({STOPPED: TRUE, SKIPPING: TRUE})

    def _Continue(self, node: ast.Continue) -> None:
        self.frame.env[SKIPPING] = TRUE

    def _Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        kind = self.expression(call.func if call else node.exc) if node.exc else None
        args = self.arguments(call.args) if call else []
        if not (isinstance(kind, Static) and isinstance(kind.value, type) and issubclass(kind.value, Exception)):
            self.fail("A graph can raise only a new error of a known class.", 'Write raise ValueError("why").')
        if (call and call.keywords) or any(isinstance(arg, Spread) for arg in args):
            self.fail("The arguments of an error must go one by one, by position.", "Put them into one message.")
        self.throw(kind.value, self.flatten(args, 0))

    def throw(self, kind: type, args: Sequence[Entry]) -> None:
        self.node(OPS["raise"], args, {}, 0, kind=kind)
        self.frame.env[RAISED] = NOTHING

    def _Assert(self, node: ast.Assert) -> None:
        def throw() -> None:
            self.throw(AssertionError, [self.expression(node.msg)] if node.msg else [])

        test = self.expression(node.test)
        if not self.decided(node.test, test):
            self.branch(test, lambda: None, throw)

    # Control flow

    def _If(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
        then, otherwise = ([*body, *(() if _leaves(body) else rest)] for body in (node.body, node.orelse))
        test = self.expression(node.test)
        if (truth := self.decided(node.test, test)) is not None:
            self.statements(then if truth else otherwise)
        else:
            self.branch(test, lambda: self.statements(then), lambda: self.statements(otherwise))

    def _While(self, node: ast.While) -> None:
        self.loop(node, Static(None), self.expression(node.test), lambda item: None, lambda: self.expression(node.test))

    def _For(self, node: ast.For) -> None:
        items = self.indices_of_objects(node, self.items_of(node.iter))
        if has_value(items) and not isinstance(items, Unrolled):
            self.loop(node, items, TRUE, lambda item: self.assign(node.target, item), None)
            return
        known = known_items(items)
        if known is None:
            self.fail("A graph cannot loop over this.", "Loop over a range, an array, a list or a tuple.", node.iter)
        for item in known:  # functions and objects exist only now, so each gets a copy of the body

            def turn(item: Entry = item) -> None:
                self.frame.env.update({RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE})
                self.assign(node.target, item)
                self.statements(node.body)

            stopped = self.frame.env[STOPPED]
            if stopped is FALSE:
                turn()
            elif stopped is not TRUE:
                self.branch(stopped, lambda: None, turn)
        self.after_loop(node, self.frame.env[STOPPED])

    def indices_of_objects(self, node: ast.For, items: Entry) -> Entry:
        """A fixed range as its numbers one by one, if the body indexes functions or objects, as in `layers[i](x)`."""
        made = items.node if isinstance(items, Value) else None
        bounds = [whole_number(value) for value in made.inputs] if made and made.op == "range" else [None]
        subscripts = (each.value for each in own_nodes(node.body) if isinstance(each, ast.Subscript))
        if None in bounds or not any(map(self.holds_objects, subscripts)):
            return items
        return Unrolled(tuple(map(Static, self.evaluate(range, *(bound.value for bound in bounds if bound)))))

    def holds_objects(self, node: ast.expr) -> bool:
        names: list[str] = []
        while isinstance(node, ast.Attribute):
            names.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return False
        entry = self.frame.env.get(node.id) or Static(
            UNDEFINED if node.id in self.frame.locals else self.outer(node.id)
        )
        for name in names:
            entry = Static(getattr(entry.value, "__dict__", {}).get(name) if isinstance(entry, Static) else None)
        is_sequence = isinstance(entry, Pack) or (isinstance(entry, Static) and isinstance(entry.value, tuple | list))
        return is_sequence and not has_value(entry)

    def loop(
        self,
        node: ast.For | ast.While,
        items: Entry,
        go: Entry,
        begin: Callable[[Value], None],
        again: Callable[[], Entry] | None,
    ) -> None:
        frame, before = self.frame, self.frame.env
        names = assigned_names([node.target if isinstance(node, ast.For) else node.test, *node.body])
        if any(isinstance(inner, ast.Return) for inner in own_nodes(node.body)):
            names += [RESULT, RETURNED]
        names += [STOPPED] if node.orelse else []
        firsts = {name: before.get(name, NOTHING) for name in names}
        unsure = {name for name, entry in firsts.items() if entry is NOTHING or isinstance(entry, Maybe)}
        lost = {name for name, entry in firsts.items() if not has_value(entry)}
        inputs = [
            self.value(entry) for entry in (items, go, *(NOTHING if name in lost else firsts[name] for name in names))
        ]

        body = Block(self.builder.value("item") for _ in range(len(names) + 1))
        target = node.target if isinstance(node, ast.For) else None
        self.variables[body.inputs[0]] = target.id if isinstance(target, ast.Name) else "item"
        frame.env = dict(before)
        for name, parameter in zip(names, body.inputs[1:], strict=True):
            self.bind_merged(name, parameter, name in unsure)
        frame.env.update({RETURNED: FALSE, STOPPED: FALSE, **dict.fromkeys(lost, Conflict())})
        with self.builder.inside(body):
            begin(body.inputs[0])
            self.statements(node.body)
            self.move_to(node)
            proceed = self.proceed(again)
            lasts = [frame.env.get(name, NOTHING) for name in names]
            for name, last, parameter in zip(names, lasts, body.inputs[1:], strict=True):
                if not has_value(last):
                    lost.add(name)
                    if parameter.uses or name == RESULT:
                        self.fail(
                            f"In this loop, {name.lstrip('$')!r} is both a value and a function or object.",
                            "Use two variables.",
                        )
            body.end.set_inputs([self.value(entry if has_value(entry) else NOTHING) for entry in (proceed, *lasts)])

        outputs = self.builder.node("loop", inputs, outputs=len(names), blocks=[body], name="loop").outputs
        frame.env = dict(before)
        for name, output in zip(names, outputs, strict=True):
            self.bind_merged(name, output, name in unsure)
        frame.env.update(dict.fromkeys(lost, Conflict()))
        self.after_loop(node, frame.env[STOPPED])

    def proceed(self, again: Callable[[], Entry] | None) -> Entry:
        """Whether a loop goes on after the body: its condition, which a `break` or `return` must not evaluate."""
        stopped = self.frame.env[STOPPED]
        if stopped is TRUE or RAISED in self.frame.env:
            return FALSE
        self.frame.env[SKIPPING] = FALSE  # the condition may hold a comprehension, which must run
        if again is None:
            return TRUE if stopped is FALSE else self.op("not", stopped)
        return again() if stopped is FALSE else self.choose(stopped, lambda: FALSE, again)

    def after_loop(self, node: ast.For | ast.While, stopped: Entry) -> None:
        env = self.frame.env
        env[STOPPED] = env[SKIPPING] = env[RETURNED]

        def otherwise() -> None:
            self.frame.env.update({RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE})
            self.statements(node.orelse)

        if node.orelse and stopped is FALSE:
            otherwise()
        elif node.orelse and stopped is not TRUE:
            self.branch(stopped, lambda: None, otherwise)


def _leaves(body: Sequence[ast.stmt]) -> bool:
    """Whether every path through these statements ends in a return, break or continue."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _leaves(last.body) and _leaves(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)
