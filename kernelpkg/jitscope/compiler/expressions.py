"""Compiles expressions. `compile_expression` finds the handler for each kind of syntax in `_HANDLERS`, at the end.

A handler adds the nodes that compute its expression, and gives an entry. What is known at compile time, such as
`np.exp` or `self.layers[0]`, gives a `Static` entry and no node.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from jitscope.compiler.callables import call_entry
from jitscope.compiler.calls import SPREAD, Args, Keywords, Spread, call_method, call_op, is_library, make_tuple
from jitscope.compiler.emitter import Emitter, describe
from jitscope.compiler.entries import (
    Closure,
    Entry,
    Pack,
    Static,
    assigned_names,
    has_value,
    is_data,
    is_live,
    literal,
    whole_number,
)
from jitscope.compiler.objects import has_own_protocol, is_computed
from jitscope.compiler.source import Definition
from jitscope.errors import suggest
from jitscope.ir.graph import Value
from jitscope.ir.literals import UNDEFINED, is_literal
from jitscope.ops.numpy.library import INDEX_TRICKS
from jitscope.ops.record import ATTRIBUTES, METHODS, OPS

BINARY = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
}
_UNARY = {ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert", ast.Not: "not"}
_COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Is: "is",
    ast.IsNot: "is_not",
    ast.In: "in",
    ast.NotIn: "in",
}
_UNSUPPORTED = {
    ast.Yield: ("A generator", "Collect the values in a list and return it."),
    ast.YieldFrom: ("A generator", "Collect the values in a list and return it."),
    ast.Await: ("`await`", "Use jit.wait."),
    ast.Set: ("A set", "Use a tuple or a list."),
    ast.SetComp: ("A set", "Use a list comprehension."),
}


def compile_expression(emitter: Emitter, node: ast.expr) -> Entry:
    """Add the nodes that compute an expression, and give what it stands for."""
    handler = _HANDLERS.get(type(node))
    if handler is None:
        what, hint = _UNSUPPORTED.get(type(node), ("This expression", "Write it with simpler expressions."))
        emitter.fail(f"{what} has no graph form.", hint, node)
    outer = emitter.syntax
    emitter.move_to(node)
    entry = handler(emitter, node)
    emitter.move_to(outer)
    return entry


def known_truth(emitter: Emitter, node: ast.expr, entry: Entry) -> bool | None:
    """The truth of a condition on objects that exist only at compile time. A plain flag is left to the passes."""
    if isinstance(entry, Closure | Pack):
        return not isinstance(entry, Pack) or bool(entry.items)
    if not isinstance(entry, Static) or (is_data(entry.value) and not is_literal(entry.value)) or is_live(entry):
        return None
    if isinstance(node, ast.Name | ast.Constant) and entry.value is not None and is_literal(entry.value):
        return None
    can_change = isinstance(entry.value, list | dict) or has_own_protocol(entry.value)
    return emitter.read(bool, entry.value) if can_change else bool(entry.value)


def _constant(emitter: Emitter, node: ast.Constant) -> Entry:
    return Static(node.value)


def _name(emitter: Emitter, node: ast.Name) -> Entry:
    return emitter.lookup(node.id)


def _named_expression(emitter: Emitter, node: ast.NamedExpr) -> Entry:
    emitter.bind(node.target.id, compile_expression(emitter, node.value))
    return emitter.lookup(node.target.id)


def compile_iterable(emitter: Emitter, node: ast.expr) -> Entry:
    """What a loop goes through. `zip`, `enumerate` and `reversed` stay lazy, so that it sees its own writes."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        target = compile_expression(emitter, node.func)
        plain = not any(isinstance(arg, ast.Starred) for arg in node.args) and all(each.arg for each in node.keywords)
        if plain and isinstance(target, Static) and target.value in (zip, enumerate, reversed):
            compile_argument = compile_expression if target.value is reversed else compile_iterable
            args = [compile_argument(emitter, arg) for arg in node.args]
            keywords = {str(each.arg): compile_expression(emitter, each.value) for each in node.keywords}
            if not all(has_value(arg) or is_live(arg) for arg in args):
                return call_entry(emitter, target, [*args], keywords)
            return call_op(emitter, OPS["walk"], {"function": target.value.__name__}, [*args], keywords)
    return compile_expression(emitter, node)


def make_closure(emitter: Emitter, node: Definition) -> Entry:
    """A lambda or an inner `def`. Its defaults are compiled now, and its body wherever it is called."""
    spec = node.args
    names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    pairs = [
        *zip(names[len(names) - len(spec.defaults) :], spec.defaults, strict=True),
        *zip((arg.arg for arg in spec.kwonlyargs), spec.kw_defaults, strict=True),
    ]
    return Closure(
        node, emitter.frame, {name: compile_expression(emitter, value) for name, value in pairs if value is not None}
    )


# Calls


def _call(emitter: Emitter, node: ast.Call) -> Entry:
    generator = node.args[0] if node.args and isinstance(node.func, ast.Name) else None
    if isinstance(generator, ast.GeneratorExp) and isinstance(target := compile_expression(emitter, node.func), Static):
        if target.value in (any, all) and len(node.args) == 1:
            return _any_or_all(emitter, generator, target.value is any)
        if target.value is next:
            return _next(emitter, generator, node.args[1:])
    return _ordinary_call(emitter, node)


def _is_mappings_own(owner: Any, name: str) -> bool:
    """Whether this is a reading method that a class has from the standard library, as a `UserDict` has `get`."""
    module = getattr(getattr(type(owner), name, None), "__module__", "")
    return name in ("get", "items", "keys", "values") and module in ("collections", "collections.abc")


def _ordinary_call(emitter: Emitter, node: ast.Call) -> Entry:
    target: Entry
    method = None
    if isinstance(node.func, ast.Attribute):
        target, method = compile_expression(emitter, node.func.value), node.func.attr
        if isinstance(target, Static) and is_live(target) and _is_mappings_own(target.value, method):
            target = emitter.capture(target.value)
        elif isinstance(target, Static) and (not is_data(target.value) or isinstance(target.value, type)):
            target, method = _attribute_of(emitter, target, node.func), None
    else:
        target = compile_expression(emitter, node.func)
    takes_arrays = method in METHODS and not METHODS[method][0].name.startswith("method.")
    takes_arrays = takes_arrays or (
        isinstance(target, Static) and is_library(target.value) and target.value is not np.block
    )
    args = compile_arguments(emitter, [_as_tuple(arg) if takes_arrays else arg for arg in node.args])
    keywords: Keywords = {}
    for keyword in node.keywords:
        entry = compile_expression(emitter, _as_tuple(keyword.value) if takes_arrays else keyword.value)
        more = {keyword.arg: entry} if keyword.arg else _keyword_items(emitter, entry)
        if SPREAD in more and SPREAD in keywords:
            more[SPREAD] = emitter.op("keywords", keywords[SPREAD], more[SPREAD])
        elif twice := more.keys() & keywords.keys():
            emitter.fail(f"This call is given {twice.pop()!r} twice.", "Pass each keyword once.")
        keywords |= more
    emitter.move_to(node)
    if method is not None:
        return call_method(emitter, target, method, args, keywords)
    if isinstance(target, Value) and isinstance(node.func, ast.Name) and literal(target) is None:
        emitter.fail(
            f"{node.func.id!r} is a run-time value, and a graph cannot call one.",
            "Make the function a global or a closure variable, or fix it with functools.partial.",
        )
    return call_entry(emitter, target, args, keywords)


def compile_arguments(emitter: Emitter, nodes: list[ast.expr]) -> Args:
    """The entries of some arguments or items. `*items` becomes its items if they are known, and else a `Spread`."""
    found: Args = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            found.append(compile_expression(emitter, node))
        elif (items := emitter.items(entry := compile_expression(emitter, node.value))) is not None:
            found.extend(items)
        else:
            found.append(Spread(emitter.op("py.tuple", entry)))
    return found


def _keyword_items(emitter: Emitter, entry: Entry) -> Keywords:
    """What `**entry` stands for. A dict whose keys only the run knows goes under the name `SPREAD`."""
    if isinstance(entry, Pack) and entry.keys is not None:
        return dict(zip(entry.keys, entry.items, strict=True))
    if isinstance(entry, Static) and isinstance(entry.value, Mapping):
        emitter.findings.spread.add(id(entry.value))
        if id(entry.value) not in emitter.findings.captured or not has_value(entry):  # so the run cannot change it
            return {key: Static(item) for key, item in emitter.read(lambda given: list(given.items()), entry.value)}
    if isinstance(entry, Value) and entry.node is not None and entry.node.op == "dict" and not entry.uses:
        keys = [key.value for part in entry.node.inputs[::2] if (key := literal(part))]
        if entry not in emitter.variables and 2 * len(keys) == len(entry.node.inputs):
            return dict(zip(keys, entry.node.inputs[1::2], strict=True))
    return {SPREAD: emitter.value(entry)}


def _as_tuple(node: ast.expr) -> ast.expr:
    """A list display as a tuple display. NumPy's functions take them alike, and a tuple's items keep their types."""
    if isinstance(node, ast.List):
        return ast.copy_location(ast.Tuple([_as_tuple(item) for item in node.elts], ast.Load()), node)
    return node


def _any_or_all(emitter: Emitter, generator: ast.GeneratorExp, wanted: bool) -> Entry:
    """`any` or `all` of a generator, which stop at the first item that decides."""
    test = generator.elt if wanted else ast.UnaryOp(ast.Not(), generator.elt)
    return emitter.op("py.bool" if wanted else "not", _until_found(emitter, generator, test, ast.Constant(True)))


def _next(emitter: Emitter, generator: ast.GeneratorExp, default: list[ast.expr]) -> Entry:
    """`next` of a generator, which computes only its first item."""
    found = _until_found(emitter, generator, ast.Constant(True), generator.elt)

    def otherwise() -> Entry:
        if not default:
            emitter.node(OPS["raise"], [], {}, 0, kind=StopIteration)
        return compile_expression(emitter, default[0]) if default else Static(None)

    return emitter.choose(found, lambda: emitter.op("getitem", found, Static(0)), otherwise)


def _until_found(emitter: Emitter, generator: ast.GeneratorExp, test: ast.expr, item: ast.expr) -> Value:
    """A list of `item` for the first turn at which `test` holds, or an empty one. No later turn runs."""
    name = f"$items{id(generator)}"
    keep = ast.If(test, [_append(name, item), ast.Break()], [])
    return _comprehension(
        emitter, generator, name, emitter.op("list"), keep, stop=ast.If(ast.Name(name, ast.Load()), [ast.Break()], [])
    )


# Operators


def _binary_operation(emitter: Emitter, node: ast.BinOp) -> Entry:
    chain = [node]  # a long sum leans left, and must not cost a level of recursion for each term
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = compile_expression(emitter, chain[-1].left)
    for link in reversed(chain):
        right = compile_expression(emitter, link.right)
        emitter.move_to(link)
        kinds = [side.value for side in (result, right) if isinstance(side, Static)]
        if isinstance(link.op, ast.BitOr) and len(kinds) == 2 and all(map(_is_classes, kinds)):
            result = Static(tuple(kinds))  # `int | float`, for isinstance
        else:
            result = emitter.op(BINARY[type(link.op)], result, right)
    return result


def _unary_operation(emitter: Emitter, node: ast.UnaryOp) -> Entry:
    operand = compile_expression(emitter, node.operand)
    if isinstance(node.op, ast.USub) and isinstance(operand, Static) and type(operand.value) in (int, float):
        return Static(-operand.value)
    if isinstance(node.op, ast.Not) and (truth := known_truth(emitter, node.operand, operand)) is not None:
        return Static(not truth)
    return emitter.op(_UNARY[type(node.op)], operand)


def _and_or(emitter: Emitter, node: ast.BoolOp, at: int = 0) -> Entry:
    left = compile_expression(emitter, node.values[at])
    if at == len(node.values) - 1:
        return left
    paths = [lambda: _and_or(emitter, node, at + 1), lambda: left][:: 1 if isinstance(node.op, ast.And) else -1]
    truth = known_truth(emitter, node.values[at], left)
    return emitter.choose(left, *paths) if truth is None else paths[not truth]()


def _conditional(emitter: Emitter, node: ast.IfExp) -> Entry:
    test = compile_expression(emitter, node.test)
    if (truth := known_truth(emitter, node.test, test)) is not None:
        return compile_expression(emitter, node.body if truth else node.orelse)
    return emitter.choose(
        test, lambda: compile_expression(emitter, node.body), lambda: compile_expression(emitter, node.orelse)
    )


def _comparison(emitter: Emitter, node: ast.Compare, at: int = 0, left: Entry | None = None) -> Entry:
    left = left or compile_expression(emitter, node.left)
    kind, other = node.ops[at], node.comparators[at]
    if isinstance(kind, ast.In | ast.NotIn) and isinstance(other, ast.Set | ast.List):
        other = ast.copy_location(ast.Tuple(other.elts, ast.Load()), other)
    right = compile_expression(emitter, other)
    result: Entry
    both_static = isinstance(left, Static) and isinstance(right, Static)
    if isinstance(kind, ast.Is | ast.IsNot) and (both_static or not has_value(left) or not has_value(right)):
        same = left.value is right.value if both_static else left is right  # type: ignore[union-attr]
        result = Static(same == isinstance(kind, ast.Is))
    elif (
        isinstance(left, Static)
        and isinstance(right, Static)
        and not all(has_value(x) or is_live(x) for x in (left, right))
    ):
        kernel, pair = OPS[_COMPARISONS[type(kind)]].kernel, [left.value, right.value]
        assert kernel is not None
        result = Static(emitter.read(lambda pair: kernel(*pair), pair) != isinstance(kind, ast.NotIn))
    else:
        result = emitter.op(_COMPARISONS[type(kind)], left, right)
        result = emitter.op("not", result) if isinstance(kind, ast.NotIn) else result
    if at == len(node.ops) - 1:
        return result
    return emitter.choose(result, lambda: _comparison(emitter, node, at + 1, right), lambda: result)


# Attributes and items


def _attribute(emitter: Emitter, node: ast.Attribute) -> Entry:
    return _attribute_of(emitter, compile_expression(emitter, node.value), node)


def _attribute_of(emitter: Emitter, owner: Entry, node: ast.Attribute) -> Entry:
    name = node.attr
    if isinstance(owner, Static) and not isinstance(owner.value, np.ndarray):
        member = getattr(type(owner.value), name, None)
        if isinstance(member, property) and isinstance(member.fget, FunctionType) and not is_library(member.fget):
            emitter.read(getattr, type(owner.value), name)
            return call_entry(emitter, Static(member.fget), [owner], {})
        if (id(owner.value), name) in emitter.findings.assigned:
            state = emitter.capture(vars(owner.value), "attributes")
            shared = emitter.read(getattr, type(owner.value), name, UNDEFINED)
            return emitter.op("defined", emitter.op("method.get", state, Static(name), Static(shared)), name=name)
        if not hasattr(owner.value, name):
            subject = f"The module {owner.value.__name__}" if isinstance(owner.value, ModuleType) else describe(owner)
            emitter.fail(
                f"{subject} has no attribute {name!r}.{suggest(name, dir(owner.value))}",
                "Check the spelling.",
                node,
            )
        found, is_made_up = getattr(owner.value, name), is_computed(owner.value, name)
        if is_made_up and is_data(found) and not name.startswith("_") and not is_library(type(owner.value)):
            return emitter.op("getattr", emitter.capture(owner.value), name=name)
        return Static(emitter.read(getattr, owner.value, name))
    if name in ATTRIBUTES:
        return call_op(emitter, *ATTRIBUTES[name], [owner], {})
    if name.startswith("_"):
        emitter.fail(f"A graph cannot read the private attribute {name!r}.", "Read it outside and pass it in.", node)
    return emitter.op("getattr", owner, name=name)


def _subscript(emitter: Emitter, node: ast.Subscript) -> Entry:
    owner, index = compile_expression(emitter, node.value), compile_expression(emitter, node.slice)
    key = whole_number(index)
    if isinstance(owner, Pack) and key is not None:
        items = owner.items if owner.keys is None else dict(zip(owner.keys, owner.items, strict=True))
        picked = emitter.evaluate(operator.getitem, items, key.value)
        return Pack(picked) if isinstance(picked, tuple) else picked
    if isinstance(owner, Static) and not is_data(owner.value):
        for name in INDEX_TRICKS:
            if owner.value is getattr(np, name):
                return emitter.op("np.index", index, name=name)
        if owner.value is np.s_:
            return index
        if has_own_protocol(owner.value) and (is_live(owner) if key is None else _gives_data(owner, key)):
            return emitter.op("getitem", emitter.capture(owner.value), index)
        if key is None:
            emitter.fail(
                "This holds functions or objects, so its index must be known at compile time.",
                "Loop over it directly, or choose with `if` and call in each branch.",
            )
        return Static(emitter.read(operator.getitem, owner.value, key.value))
    return emitter.op("getitem", owner, index)


def _gives_data(owner: Static, key: Static) -> bool:
    try:
        return is_data(owner.value[key.value])
    except Exception:  # the item may be there by the time of the run
        return is_live(owner)


def _slice(emitter: Emitter, node: ast.Slice) -> Entry:
    parts = [
        compile_expression(emitter, part) if part else Static(None) for part in (node.lower, node.upper, node.step)
    ]
    known = [each.value for part in parts if (each := literal(part))]
    return Static(slice(*known)) if len(known) == 3 else emitter.op("slice", *parts)


# Tuples, lists, dicts, f-strings and comprehensions


def _tuple(emitter: Emitter, node: ast.Tuple) -> Entry:
    return make_tuple(emitter, compile_arguments(emitter, node.elts))


def _list(emitter: Emitter, node: ast.List) -> Entry:
    args = compile_arguments(emitter, node.elts)
    items = [arg for arg in args if not isinstance(arg, Spread)]
    if len(items) < len(args):
        return emitter.op("py.list", make_tuple(emitter, args))
    return emitter.op("list", *items) if all(map(has_value, items)) else Pack(tuple(items))


def _dict(emitter: Emitter, node: ast.Dict) -> Entry:
    if None in node.keys:
        merged = emitter.op("dict")
        for name, value in zip(node.keys, node.values, strict=True):
            part = value if name is None else ast.copy_location(ast.Dict([name], [value]), node)
            emitter.node(OPS["method.update"], [merged, compile_expression(emitter, part)], {}, 0)
        return merged
    parts = [
        compile_expression(emitter, part) for pair in zip(node.keys, node.values, strict=True) for part in pair if part
    ]
    keys = [key.value for part in parts[::2] if (key := literal(part))]
    if not all(map(has_value, parts)) and len(keys) == len(node.keys):
        return Pack(tuple(parts[1::2]), tuple(keys))
    return emitter.op("dict", *parts)


def _f_string(emitter: Emitter, node: ast.JoinedStr) -> Entry:
    template, args = "", []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            args.append(compile_expression(emitter, part.value))
            template += "{" + (f"!{chr(part.conversion)}" if part.conversion >= 0 else "")
            if part.format_spec is not None:
                args.append(compile_expression(emitter, part.format_spec))
                template += ":{}"
            template += "}"
        elif isinstance(part, ast.Constant):
            template += str(part.value).replace("{", "{{").replace("}", "}}")
    return emitter.op("method.format", Static(template), *args) if args else Static(template.format())


def _list_comprehension(emitter: Emitter, node: ast.ListComp | ast.GeneratorExp) -> Entry:
    name = f"$items{id(node)}"
    return _comprehension(emitter, node, name, emitter.op("list"), _append(name, node.elt))


def _dict_comprehension(emitter: Emitter, node: ast.DictComp) -> Entry:
    name = f"$items{id(node)}"
    store = ast.Assign([ast.Subscript(ast.Name(name, ast.Load()), node.key, ast.Store())], node.value)
    return _comprehension(emitter, node, name, emitter.op("dict"), store)


def _comprehension(
    emitter: Emitter,
    node: ast.ListComp | ast.GeneratorExp | ast.DictComp,
    name: str,
    result: Value,
    body: ast.stmt,
    stop: ast.stmt | None = None,
) -> Value:
    """Compile a comprehension as the loops that it stands for, with its variables kept to itself."""
    for depth, clause in enumerate(reversed(node.generators)):
        for condition in reversed(clause.ifs):
            body = ast.If(condition, [body], [])
        body = ast.For(clause.target, clause.iter, [body, stop] if depth and stop else [body], [])
    ast.fix_missing_locations(ast.copy_location(body, node))
    private: Sequence[str] = [name, *assigned_names(clause.target for clause in node.generators)]
    hidden = {each: emitter.frame.env[each] for each in private if each in emitter.frame.env}
    emitter.frame.env[name] = result
    emitter.compile_statements(emitter, [body])
    emitter.frame.env = {each: entry for each, entry in emitter.frame.env.items() if each not in private} | hidden
    return result


def unpack_entry(emitter: Emitter, entry: Entry, count: int, star: int | None) -> Sequence[Entry]:
    """The items for `count` targets of an assignment. `star` is the position of a starred target, if there is one."""
    items = emitter.items(entry)
    if items is not None and star is None and len(items) == count:
        return items
    if items is not None and star is not None and not has_value(entry) and len(items) >= count - 1:
        stop = len(items) - (count - star - 1)
        return [*items[:star], Pack(tuple(items[star:stop])), *items[stop:]]
    return emitter.node(OPS["unpack"], [entry], {} if star is None else {"star": Static(star)}, outputs=count).outputs


def _append(name: str, item: ast.expr) -> ast.stmt:
    return ast.Expr(ast.Call(ast.Attribute(ast.Name(name, ast.Load()), "append", ast.Load()), [item], []))


def _is_classes(value: object) -> bool:
    return isinstance(value, type) or (isinstance(value, tuple) and bool(value) and all(map(_is_classes, value)))


_HANDLERS: dict[type[ast.expr], Callable[[Emitter, Any], Entry]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.NamedExpr: _named_expression,
    ast.Lambda: make_closure,
    ast.Call: _call,
    ast.BinOp: _binary_operation,
    ast.UnaryOp: _unary_operation,
    ast.BoolOp: _and_or,
    ast.IfExp: _conditional,
    ast.Compare: _comparison,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Tuple: _tuple,
    ast.List: _list,
    ast.Dict: _dict,
    ast.JoinedStr: _f_string,
    ast.ListComp: _list_comprehension,
    ast.GeneratorExp: _list_comprehension,
    ast.DictComp: _dict_comprehension,
}
