"""Compiles statements. `compile_statements` finds the handler for each kind of syntax in `_HANDLERS`, at the end.

A graph has no jumps. `return`, `break` and `continue` set flags, which are variables like any other, and the
statements after them stand in an `if` on those flags. Where a branch always leaves, the rest of the body moves
into the other branch instead, so the usual early return costs no flag at all.
"""

from __future__ import annotations

import ast
import importlib
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitscope.compiler.callables import call_entry
from jitscope.compiler.calls import Spread, flatten_arguments
from jitscope.compiler.emitter import RAISED, RESULT, RETURNED, SKIPPING, STOPPED, Emitter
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
    is_live,
    own_nodes,
    whole_number,
)
from jitscope.compiler.expressions import (
    BINARY,
    compile_arguments,
    compile_expression,
    compile_iterable,
    known_truth,
    make_closure,
    unpack_entry,
)
from jitscope.ir.graph import Block, Value
from jitscope.ir.literals import UNDEFINED
from jitscope.ops.record import OPS, Alias, record

_REBINDING = "Return the new value, or write into the array with `x[...] = value`."
_UNSUPPORTED = {
    ast.Try: ("`try`", "Test the condition with `if`, or catch the error around the call."),
    ast.Global: ("`global`", _REBINDING),
    ast.Nonlocal: ("`nonlocal`", _REBINDING),
    ast.ClassDef: ("A class definition", "Define the class outside the function."),
    ast.Match: ("`match`", "Use `if` and `elif`."),
}


class Unrolled(Pack):
    """Items that could exist at run time, and yet must each get a copy of the loop's body."""


def compile_statements(emitter: Emitter, body: Sequence[ast.stmt]) -> None:
    """Add the nodes of some statements, up to the first one that no path reaches."""
    for at, node in enumerate(body):
        skipping = emitter.frame.env[SKIPPING]
        if skipping is TRUE or RAISED in emitter.frame.env:
            return
        emitter.move_to(node)
        if skipping is not FALSE:
            _unless_leaving(emitter, skipping, body[at:])
            return
        if isinstance(node, ast.If) and (_leaves(node.body) or _leaves(node.orelse)):
            _if(emitter, node, body[at + 1 :])
            return
        handler = _HANDLERS.get(type(node))
        if handler is None:
            what, hint = _UNSUPPORTED.get(type(node), ("This statement", "Move it out of the function."))
            emitter.fail(f"{what} has no graph form.", hint)
        handler(emitter, node)


def _unless_leaving(emitter: Emitter, skipping: Entry, rest: Sequence[ast.stmt]) -> None:
    """Put the rest of a body in an `if`, so that it runs only when nothing above has left."""

    def leave() -> None:
        env = emitter.frame.env
        env.update({flag: TRUE for flag in (RETURNED, STOPPED, SKIPPING) if env[flag] is skipping})

    def stay() -> None:
        emitter.frame.env.update({RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE})
        compile_statements(emitter, rest)

    emitter.branch(skipping, leave, stay)


# Simple statements


def _pass(emitter: Emitter, node: ast.Pass) -> None:
    pass


def _expression_statement(emitter: Emitter, node: ast.Expr) -> None:
    entry = compile_expression(emitter, node.value)
    made = entry.node if isinstance(entry, Value) and not entry.uses and entry not in emitter.variables else None
    if made is not None and (made.op == "print" or record(made).alias is Alias.WRITE):
        made.outputs = []


def _function_definition(emitter: Emitter, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        emitter.fail("A function defined inside a scripted one cannot have decorators.", "Define it outside.")
    emitter.bind(node.name, make_closure(emitter, node))


def _import(emitter: Emitter, node: ast.Import) -> None:
    for alias in node.names:
        module = emitter.evaluate(importlib.import_module if alias.asname else __import__, alias.name)
        emitter.bind(alias.asname or module.__name__, Static(module))


def _import_from(emitter: Emitter, node: ast.ImportFrom) -> None:
    names = [alias.name for alias in node.names]
    module = emitter.evaluate(
        __import__, node.module or "", emitter.frame.function.__globals__, None, names, node.level
    )
    for alias in node.names:
        emitter.bind(alias.asname or alias.name, Static(emitter.read(getattr, module, alias.name)))


def _assignment(emitter: Emitter, node: ast.Assign) -> None:
    target, value = node.targets[0], node.value
    if len(node.targets) == 1 and isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        items = [*target.elts, *value.elts]
        if len(target.elts) == len(value.elts) and not any(isinstance(item, ast.Starred) for item in items):
            for each, entry in zip(
                target.elts, [compile_expression(emitter, item) for item in value.elts], strict=True
            ):
                _assign_to(emitter, each, entry)
            return
    entry = compile_expression(emitter, value)
    for target in node.targets:
        _assign_to(emitter, target, entry)


def _annotated_assignment(emitter: Emitter, node: ast.AnnAssign) -> None:
    if node.value is not None:
        _assign_to(emitter, node.target, compile_expression(emitter, node.value))


def _assign_to(emitter: Emitter, target: ast.expr, entry: Entry) -> None:
    if isinstance(target, ast.Name):
        emitter.bind(target.id, entry)
    elif isinstance(target, ast.Tuple | ast.List):
        star = next((at for at, item in enumerate(target.elts) if isinstance(item, ast.Starred)), None)
        for each, item in zip(target.elts, unpack_entry(emitter, entry, len(target.elts), star), strict=True):
            _assign_to(emitter, each.value if isinstance(each, ast.Starred) else each, item)
    elif isinstance(target, ast.Subscript):
        emitter.node(
            OPS["setitem"],
            [compile_expression(emitter, target.value), compile_expression(emitter, target.slice), entry],
            {},
            0,
        )
    else:
        assert isinstance(target, ast.Attribute)
        _assign_attribute(emitter, target, entry)


def _assign_attribute(emitter: Emitter, target: ast.Attribute, entry: Entry) -> None:
    owner, name = compile_expression(emitter, target.value), target.attr
    kind = type(owner.value) if isinstance(owner, Static) else object
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property) and member.fset is not None:
        call_entry(emitter, Static(member.fset), [owner, entry], {})
        return
    is_plain = kind.__setattr__ in (object.__setattr__, SimpleNamespace.__setattr__) and not hasattr(member, "__set__")
    if not isinstance(owner, Static) or not is_plain or not hasattr(owner.value, "__dict__") or has_value(owner):
        emitter.fail(
            "Assigning to this attribute has no graph form. Only plain ones of known objects do.", _REBINDING, target
        )
    emitter.findings.assigned.add((id(owner.value), name))
    emitter.node(OPS["setitem"], [emitter.capture(vars(owner.value), "attributes"), Static(name), entry], {}, 0)


def _augmented_assignment(emitter: Emitter, node: ast.AugAssign) -> None:
    target, update = node.target, f"i{BINARY[type(node.op)]}"
    if isinstance(target, ast.Subscript):
        owner, index = (
            emitter.value(compile_expression(emitter, target.value)),
            emitter.value(compile_expression(emitter, target.slice)),
        )
        result = emitter.op(update, emitter.op("getitem", owner, index), compile_expression(emitter, node.value))
        emitter.node(OPS["setitem"], [owner, index, result], {}, 0)
        return
    current = compile_expression(emitter, target)
    result = emitter.op(update, current, compile_expression(emitter, node.value))
    held_array = isinstance(current, Static) and isinstance(current.value, np.ndarray)
    if not (isinstance(target, ast.Attribute) and held_array):  # `self.w += 1` leaves the same array there
        _assign_to(emitter, target, result)


def _delete(emitter: Emitter, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            emitter.frame.env.pop(target.id, None)
        elif isinstance(target, ast.Subscript):
            emitter.node(
                OPS["delitem"],
                [compile_expression(emitter, target.value), compile_expression(emitter, target.slice)],
                {},
                0,
            )
        else:
            emitter.fail("Only variables and items can be deleted in a graph.", "Delete them one at a time.", target)


# Leaving


def _return(emitter: Emitter, node: ast.Return) -> None:
    result = compile_expression(emitter, node.value) if node.value else Static(None)
    emitter.frame.env.update({RESULT: result, RETURNED: TRUE, STOPPED: TRUE, SKIPPING: TRUE})


def _break(emitter: Emitter, node: ast.Break) -> None:
    emitter.frame.env.update({STOPPED: TRUE, SKIPPING: TRUE})


def _continue(emitter: Emitter, node: ast.Continue) -> None:
    emitter.frame.env[SKIPPING] = TRUE


def _raise(emitter: Emitter, node: ast.Raise) -> None:
    call = node.exc if isinstance(node.exc, ast.Call) else None
    kind = compile_expression(emitter, call.func if call else node.exc) if node.exc else None
    args = compile_arguments(emitter, call.args) if call else []
    if not (isinstance(kind, Static) and isinstance(kind.value, type) and issubclass(kind.value, Exception)):
        emitter.fail("A graph can raise only a new error of a known class.", 'Write raise ValueError("why").')
    if (call and call.keywords) or any(isinstance(arg, Spread) for arg in args):
        emitter.fail("The arguments of an error must go one by one, by position.", "Put them into one message.")
    _add_raise(emitter, kind.value, flatten_arguments(emitter, args, 0))


def _add_raise(emitter: Emitter, kind: type, args: Sequence[Entry]) -> None:
    emitter.node(OPS["raise"], args, {}, 0, kind=kind)
    emitter.frame.env[RAISED] = NOTHING


def _assert(emitter: Emitter, node: ast.Assert) -> None:
    def throw() -> None:
        _add_raise(emitter, AssertionError, [compile_expression(emitter, node.msg)] if node.msg else [])

    test = compile_expression(emitter, node.test)
    if not known_truth(emitter, node.test, test):
        emitter.branch(test, lambda: None, throw)


# Control flow


def _if(emitter: Emitter, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
    then, otherwise = ([*body, *(() if _leaves(body) else rest)] for body in (node.body, node.orelse))
    test = compile_expression(emitter, node.test)
    if (truth := known_truth(emitter, node.test, test)) is not None:
        compile_statements(emitter, then if truth else otherwise)
    else:
        emitter.branch(test, lambda: compile_statements(emitter, then), lambda: compile_statements(emitter, otherwise))


def _with(emitter: Emitter, node: ast.With) -> None:
    """`np.errstate` holds for one task, so the body becomes a block, which no executor cuts or mixes with other ops."""
    calls = [each.context_expr for each in node.items if each.optional_vars is None]
    managers = [
        compile_expression(emitter, each.func) for each in calls if isinstance(each, ast.Call) and not each.args
    ]
    if len(managers) < len(node.items) or any(getattr(each, "value", None) is not np.errstate for each in managers):
        emitter.fail("`with` has no graph form, except for np.errstate.", "Put the `with` around the call.")
    keywords = [keyword for each in calls if isinstance(each, ast.Call) for keyword in each.keywords]
    if any(each.arg in (None, "call") for each in keywords):
        emitter.fail("In a graph, np.errstate takes only its modes, by name.", 'Write np.errstate(over="ignore").')
    modes = {str(each.arg): compile_expression(emitter, each.value) for each in keywords}
    outer = emitter.op("np.geterr")

    def body() -> None:
        emitter.node(OPS["np.seterr"], [], modes, 0)
        compile_statements(emitter, node.body)
        emitter.move_to(node)
        emitter.node(OPS["np.seterr"], [outer], {}, 0)

    emitter.branch(outer, body, lambda: emitter.frame.env.update({RAISED: NOTHING}))


def _while(emitter: Emitter, node: ast.While) -> None:
    _add_loop(
        emitter,
        node,
        Static(None),
        compile_expression(emitter, node.test),
        lambda item: None,
        lambda: compile_expression(emitter, node.test),
    )


def _for(emitter: Emitter, node: ast.For) -> None:
    items = _indices_of_objects(emitter, node, compile_iterable(emitter, node.iter))
    if (has_value(items) or is_live(items)) and not isinstance(items, Unrolled):
        _add_loop(emitter, node, items, TRUE, lambda item: _assign_to(emitter, node.target, item), None)
        return
    known = emitter.items(items)
    if known is None:
        emitter.fail("A graph cannot loop over this.", "Loop over a range, an array, a list or a tuple.", node.iter)
    for item in known:  # functions and objects exist only now, so each gets a copy of the body

        def turn(item: Entry = item) -> None:
            emitter.frame.env.update({RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE})
            _assign_to(emitter, node.target, item)
            compile_statements(emitter, node.body)

        stopped = emitter.frame.env[STOPPED]
        if stopped is FALSE:
            turn()
        elif stopped is not TRUE:
            emitter.branch(stopped, lambda: None, turn)
    _after_loop(emitter, node, emitter.frame.env[STOPPED])


def _indices_of_objects(emitter: Emitter, node: ast.For, items: Entry) -> Entry:
    """A fixed range as its numbers one by one, if the body indexes functions or objects, as in `layers[i](x)`."""
    made = items.node if isinstance(items, Value) else None
    bounds = [whole_number(value) for value in made.inputs] if made and made.op == "range" else [None]
    subscripts = (each.value for each in own_nodes(node.body) if isinstance(each, ast.Subscript))
    if None in bounds or not any(_holds_objects(emitter, each) for each in subscripts):
        return items
    return Unrolled(tuple(map(Static, emitter.evaluate(range, *(bound.value for bound in bounds if bound)))))


def _holds_objects(emitter: Emitter, node: ast.expr) -> bool:
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.insert(0, node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return False
    entry = emitter.frame.env.get(node.id) or Static(
        UNDEFINED if node.id in emitter.frame.locals else emitter.outer(node.id)
    )
    for name in names:
        entry = Static(getattr(entry.value, "__dict__", {}).get(name) if isinstance(entry, Static) else None)
    is_sequence = isinstance(entry, Pack) or (isinstance(entry, Static) and isinstance(entry.value, tuple | list))
    return is_sequence and not has_value(entry)


def _add_loop(
    emitter: Emitter,
    node: ast.For | ast.While,
    items: Entry,
    go: Entry,
    begin: Callable[[Value], None],
    again: Callable[[], Entry] | None,
) -> None:
    """Add a `loop` node, which carries round each variable that the body assigns.

    A `for` has `items`, and `begin` assigns one of them to its target. A `while` has the condition `go` for its first
    turn, and `again` compiles the condition for each later one.
    """
    frame, before = emitter.frame, emitter.frame.env
    names = assigned_names([node.target if isinstance(node, ast.For) else node.test, *node.body])
    if any(isinstance(inner, ast.Return) for inner in own_nodes(node.body)):
        names += [RESULT, RETURNED]
    names += [STOPPED] if node.orelse else []
    firsts = {name: before.get(name, NOTHING) for name in names}
    unsure = {name for name, entry in firsts.items() if entry is NOTHING or isinstance(entry, Maybe)}
    lost = {name for name, entry in firsts.items() if not has_value(entry)}
    inputs = [
        emitter.value(entry) for entry in (items, go, *(NOTHING if name in lost else firsts[name] for name in names))
    ]

    body = Block(emitter.builder.value("item") for _ in range(len(names) + 1))
    target = node.target if isinstance(node, ast.For) else None
    emitter.variables[body.inputs[0]] = target.id if isinstance(target, ast.Name) else "item"
    frame.env = dict(before)
    for name, parameter in zip(names, body.inputs[1:], strict=True):
        emitter.bind_merged(name, parameter, name in unsure)
    frame.env.update({RETURNED: FALSE, STOPPED: FALSE, **dict.fromkeys(lost, Conflict())})
    with emitter.builder.inside(body):
        begin(body.inputs[0])
        compile_statements(emitter, node.body)
        emitter.move_to(node)
        proceed = _loop_condition(emitter, again)
        lasts = [frame.env.get(name, NOTHING) for name in names]
        for name, last, parameter in zip(names, lasts, body.inputs[1:], strict=True):
            if not has_value(last):
                lost.add(name)
                if parameter.uses or name == RESULT:
                    emitter.fail(
                        f"In this loop, {name.lstrip('$')!r} is both a value and a function or object.",
                        "Use two variables.",
                    )
        body.end.set_inputs([emitter.value(entry if has_value(entry) else NOTHING) for entry in (proceed, *lasts)])

    outputs = emitter.builder.node("loop", inputs, outputs=len(names), blocks=[body], name="loop").outputs
    frame.env = dict(before)
    for name, output in zip(names, outputs, strict=True):
        emitter.bind_merged(name, output, name in unsure)
    frame.env.update(dict.fromkeys(lost, Conflict()))
    _after_loop(emitter, node, frame.env[STOPPED])


def _loop_condition(emitter: Emitter, again: Callable[[], Entry] | None) -> Entry:
    """Whether a loop goes on after the body: its condition, which a `break` or `return` must not evaluate."""
    stopped = emitter.frame.env[STOPPED]
    if stopped is TRUE or RAISED in emitter.frame.env:
        return FALSE
    emitter.frame.env[SKIPPING] = FALSE  # the condition may hold a comprehension, which must run
    if again is None:
        return TRUE if stopped is FALSE else emitter.op("not", stopped)
    return again() if stopped is FALSE else emitter.choose(stopped, lambda: FALSE, again)


def _after_loop(emitter: Emitter, node: ast.For | ast.While, stopped: Entry) -> None:
    env = emitter.frame.env
    env[STOPPED] = env[SKIPPING] = env[RETURNED]

    def otherwise() -> None:
        emitter.frame.env.update({RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE})
        compile_statements(emitter, node.orelse)

    if node.orelse and stopped is FALSE:
        otherwise()
    elif node.orelse and stopped is not TRUE:
        emitter.branch(stopped, lambda: None, otherwise)


def _leaves(body: Sequence[ast.stmt]) -> bool:
    """Whether every path through these statements ends in a return, break or continue."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _leaves(last.body) and _leaves(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


_HANDLERS: dict[type[ast.stmt], Callable[[Emitter, Any], None]] = {
    ast.Pass: _pass,
    ast.Expr: _expression_statement,
    ast.FunctionDef: _function_definition,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.Assign: _assignment,
    ast.AnnAssign: _annotated_assignment,
    ast.AugAssign: _augmented_assignment,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.Break: _break,
    ast.Continue: _continue,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.If: _if,
    ast.While: _while,
    ast.With: _with,
    ast.For: _for,
}
