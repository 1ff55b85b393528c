"""Compiling expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from types import FunctionType, ModuleType

import numpy as np

from jitscope.compiler.calls import Spread, is_library
from jitscope.compiler.emitter import describe
from jitscope.compiler.entries import (
    Closure,
    Entry,
    Pack,
    Static,
    assigned_names,
    has_value,
    is_data,
    known_items,
    literal,
    whole_number,
)
from jitscope.compiler.library import Library
from jitscope.compiler.source import Definition
from jitscope.errors import suggest
from jitscope.ir.graph import Value
from jitscope.ir.literals import is_literal
from jitscope.ops.numpy.library import INDEX_TRICKS
from jitscope.ops.record import ATTRIBUTES, OPS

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


class Expressions(Library):
    def expression(self, node: ast.expr) -> Entry:
        compile_it = getattr(self, f"_{type(node).__name__}", None)
        if compile_it is None:
            what, hint = _UNSUPPORTED.get(type(node), ("This expression", "Write it with simpler expressions."))
            self.fail(f"{what} has no graph form.", hint, node)
        outer = self.place
        self.move_to(node)
        entry = compile_it(node)
        self.move_to(outer)
        return entry

    def decided(self, node: ast.expr, entry: Entry) -> bool | None:
        """The truth of a condition on objects that exist only at compile time. A plain flag is left to the passes."""
        if isinstance(entry, Closure | Pack):
            return not isinstance(entry, Pack) or bool(entry.items)
        if not isinstance(entry, Static) or (is_data(entry.value) and not is_literal(entry.value)):
            return None
        if isinstance(node, ast.Name | ast.Constant) and entry.value is not None and is_literal(entry.value):
            return None
        return bool(entry.value)

    def _Constant(self, node: ast.Constant) -> Entry:
        return Static(node.value)

    def _Name(self, node: ast.Name) -> Entry:
        return self.lookup(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Entry:
        self.bind(node.target.id, self.expression(node.value))
        return self.lookup(node.target.id)

    def _Call(self, node: ast.Call) -> Entry:
        generator = node.args[0] if node.args and isinstance(node.func, ast.Name) else None
        if isinstance(generator, ast.GeneratorExp) and isinstance(target := self.expression(node.func), Static):
            if target.value in (any, all) and len(node.args) == 1:
                return self.search(generator, target.value is any)
            if target.value is next:
                return self.first(generator, node.args[1:])
        return self.call_syntax(node)

    def search(self, generator: ast.GeneratorExp, wanted: bool) -> Entry:
        """`any` or `all` of a generator, which stop at the first item that decides."""
        test = generator.elt if wanted else ast.UnaryOp(ast.Not(), generator.elt)
        return self.op("py.bool" if wanted else "not", self.until_found(generator, test, ast.Constant(True)))

    def first(self, generator: ast.GeneratorExp, default: list[ast.expr]) -> Entry:
        found = self.until_found(generator, ast.Constant(True), generator.elt)

        def otherwise() -> Entry:
            if not default:
                self.node(OPS["raise"], [], {}, 0, kind=StopIteration)
            return self.expression(default[0]) if default else Static(None)

        return self.choose(found, lambda: self.op("getitem", found, Static(0)), otherwise)

    def until_found(self, generator: ast.GeneratorExp, test: ast.expr, item: ast.expr) -> Value:
        """A list of `item` for the first turn at which `test` holds, or an empty one. No later turn runs."""
        name = f"$items{id(generator)}"
        keep = ast.If(test, [_append(name, item), ast.Break()], [])
        return self.comprehend(
            generator, name, self.op("list"), keep, stop=ast.If(ast.Name(name, ast.Load()), [ast.Break()], [])
        )

    def items_of(self, node: ast.expr) -> Entry:
        """What a loop goes through. `zip`, `enumerate` and `reversed` stay lazy, so that it sees its own writes."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            target = self.expression(node.func)
            plain = not any(isinstance(arg, ast.Starred) for arg in node.args) and all(
                each.arg for each in node.keywords
            )
            if plain and isinstance(target, Static) and target.value in (zip, enumerate, reversed):
                args = list(map(self.expression if target.value is reversed else self.items_of, node.args))
                keywords = {str(each.arg): self.expression(each.value) for each in node.keywords}
                if not all(map(has_value, args)):
                    return self.call(target, [*args], keywords)
                return self.call_op(OPS["walk"], {"function": target.value.__name__}, [*args], keywords)
        return self.expression(node)

    def _Lambda(self, node: Definition) -> Entry:
        spec = node.args
        names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        pairs = [
            *zip(names[len(names) - len(spec.defaults) :], spec.defaults, strict=True),
            *zip((arg.arg for arg in spec.kwonlyargs), spec.kw_defaults, strict=True),
        ]
        return Closure(node, self.frame, {name: self.expression(value) for name, value in pairs if value is not None})

    # Operators

    def _BinOp(self, node: ast.BinOp) -> Entry:
        chain = [node]  # a long sum leans left, and must not cost a level of recursion for each term
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.expression(chain[-1].left)
        for link in reversed(chain):
            right = self.expression(link.right)
            self.move_to(link)
            kinds = [side.value for side in (result, right) if isinstance(side, Static)]
            if isinstance(link.op, ast.BitOr) and len(kinds) == 2 and all(map(_is_classes, kinds)):
                result = Static(tuple(kinds))  # `int | float`, for isinstance
            else:
                result = self.op(BINARY[type(link.op)], result, right)
        return result

    def _UnaryOp(self, node: ast.UnaryOp) -> Entry:
        operand = self.expression(node.operand)
        if isinstance(node.op, ast.USub) and isinstance(operand, Static) and type(operand.value) in (int, float):
            return Static(-operand.value)
        if isinstance(node.op, ast.Not) and (truth := self.decided(node.operand, operand)) is not None:
            return Static(not truth)
        return self.op(_UNARY[type(node.op)], operand)

    def _BoolOp(self, node: ast.BoolOp, at: int = 0) -> Entry:
        left = self.expression(node.values[at])
        if at == len(node.values) - 1:
            return left
        paths = [lambda: self._BoolOp(node, at + 1), lambda: left][:: 1 if isinstance(node.op, ast.And) else -1]
        truth = self.decided(node.values[at], left)
        return self.choose(left, *paths) if truth is None else paths[not truth]()

    def _IfExp(self, node: ast.IfExp) -> Entry:
        test = self.expression(node.test)
        if (truth := self.decided(node.test, test)) is not None:
            return self.expression(node.body if truth else node.orelse)
        return self.choose(test, lambda: self.expression(node.body), lambda: self.expression(node.orelse))

    def _Compare(self, node: ast.Compare, at: int = 0, left: Entry | None = None) -> Entry:
        left = left or self.expression(node.left)
        kind, other = node.ops[at], node.comparators[at]
        if isinstance(kind, ast.In | ast.NotIn) and isinstance(other, ast.Set | ast.List):
            other = ast.copy_location(ast.Tuple(other.elts, ast.Load()), other)
        right = self.expression(other)
        result: Entry
        both_static = isinstance(left, Static) and isinstance(right, Static)
        if isinstance(kind, ast.Is | ast.IsNot) and (both_static or not has_value(left) or not has_value(right)):
            same = left.value is right.value if both_static else left is right  # type: ignore[union-attr]
            result = Static(same == isinstance(kind, ast.Is))
        elif both_static and not (has_value(left) and has_value(right)):
            kernel = OPS[_COMPARISONS[type(kind)]].kernel
            result = Static(self.evaluate(kernel, left.value, right.value) != isinstance(kind, ast.NotIn))  # type: ignore[union-attr, arg-type]
        else:
            result = self.op(_COMPARISONS[type(kind)], left, right)
            result = self.op("not", result) if isinstance(kind, ast.NotIn) else result
        if at == len(node.ops) - 1:
            return result
        return self.choose(result, lambda: self._Compare(node, at + 1, right), lambda: result)

    # Attributes and items

    def _Attribute(self, node: ast.Attribute) -> Entry:
        return self.attribute(self.expression(node.value), node)

    def attribute(self, owner: Entry, node: ast.Attribute) -> Entry:
        name = node.attr
        if isinstance(owner, Static) and not isinstance(owner.value, np.ndarray):
            member = getattr(type(owner.value), name, None)
            if isinstance(member, property) and isinstance(member.fget, FunctionType) and not is_library(member.fget):
                return self.call(Static(member.fget), [owner], {})
            if not hasattr(owner.value, name):
                subject = (
                    f"The module {owner.value.__name__}" if isinstance(owner.value, ModuleType) else describe(owner)
                )
                self.fail(
                    f"{subject} has no attribute {name!r}.{suggest(name, dir(owner.value))}",
                    "Check the spelling.",
                    node,
                )
            return Static(getattr(owner.value, name))
        if name in ATTRIBUTES:
            return self.call_op(*ATTRIBUTES[name], [owner], {})
        if name.startswith("_"):
            self.fail(f"A graph cannot read the private attribute {name!r}.", "Read it outside and pass it in.", node)
        return self.op("getattr", owner, name=name)

    def _Subscript(self, node: ast.Subscript) -> Entry:
        owner, index = self.expression(node.value), self.expression(node.slice)
        key = whole_number(index)
        if isinstance(owner, Pack) and key is not None:
            items = owner.items if owner.keys is None else dict(zip(owner.keys, owner.items, strict=True))
            picked = self.evaluate(operator.getitem, items, key.value)
            return Pack(picked) if isinstance(picked, tuple) else picked
        if isinstance(owner, Static) and not is_data(owner.value):
            for name in INDEX_TRICKS:
                if owner.value is getattr(np, name):
                    return self.op("np.index", index, name=name)
            if owner.value is np.s_:
                return index
            if key is None:
                self.fail(
                    "This holds functions or objects, so its index must be known at compile time.",
                    "Loop over it directly, or choose with `if` and call in each branch.",
                )
            return Static(self.evaluate(operator.getitem, owner.value, key.value))
        return self.op("getitem", owner, index)

    def _Slice(self, node: ast.Slice) -> Entry:
        parts = [self.expression(part) if part else Static(None) for part in (node.lower, node.upper, node.step)]
        known = [each.value for part in parts if (each := literal(part))]
        return Static(slice(*known)) if len(known) == 3 else self.op("slice", *parts)

    # Displays

    def _Tuple(self, node: ast.Tuple) -> Entry:
        return self.sequence(self.arguments(node.elts))

    def _List(self, node: ast.List) -> Entry:
        args = self.arguments(node.elts)
        items = [arg for arg in args if not isinstance(arg, Spread)]
        if len(items) < len(args):
            return self.op("py.list", self.sequence(args))
        return self.op("list", *items) if all(map(has_value, items)) else Pack(tuple(items))

    def _Dict(self, node: ast.Dict) -> Entry:
        if None in node.keys:
            merged = self.op("dict")
            for name, value in zip(node.keys, node.values, strict=True):
                part = value if name is None else ast.copy_location(ast.Dict([name], [value]), node)
                self.node(OPS["method.update"], [merged, self.expression(part)], {}, 0)
            return merged
        parts = [self.expression(part) for pair in zip(node.keys, node.values, strict=True) for part in pair if part]
        keys = [key.value for part in parts[::2] if (key := literal(part))]
        if not all(map(has_value, parts)) and len(keys) == len(node.keys):
            return Pack(tuple(parts[1::2]), tuple(keys))
        return self.op("dict", *parts)

    def _JoinedStr(self, node: ast.JoinedStr) -> Entry:
        template, args = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                args.append(self.expression(part.value))
                template += "{" + (f"!{chr(part.conversion)}" if part.conversion >= 0 else "")
                if part.format_spec is not None:
                    args.append(self.expression(part.format_spec))
                    template += ":{}"
                template += "}"
            elif isinstance(part, ast.Constant):
                template += str(part.value).replace("{", "{{").replace("}", "}}")
        return self.op("method.format", Static(template), *args) if args else Static(template.format())

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Entry:
        name = f"$items{id(node)}"
        return self.comprehend(node, name, self.op("list"), _append(name, node.elt))

    _GeneratorExp = _ListComp

    def _DictComp(self, node: ast.DictComp) -> Entry:
        name = f"$items{id(node)}"
        store = ast.Assign([ast.Subscript(ast.Name(name, ast.Load()), node.key, ast.Store())], node.value)
        return self.comprehend(node, name, self.op("dict"), store)

    def comprehend(
        self,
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
        hidden = {each: self.frame.env[each] for each in private if each in self.frame.env}
        self.frame.env[name] = result
        self.statements([body])
        self.frame.env = {each: entry for each, entry in self.frame.env.items() if each not in private} | hidden
        return result

    def unpack(self, entry: Entry, count: int, star: int | None) -> Sequence[Entry]:
        items = known_items(entry)
        if items is not None and star is None and len(items) == count:
            return items
        if items is not None and star is not None and not has_value(entry) and len(items) >= count - 1:
            stop = len(items) - (count - star - 1)
            return [*items[:star], Pack(tuple(items[star:stop])), *items[stop:]]
        return self.node(OPS["unpack"], [entry], {} if star is None else {"star": Static(star)}, outputs=count).outputs


def _append(name: str, item: ast.expr) -> ast.stmt:
    return ast.Expr(ast.Call(ast.Attribute(ast.Name(name, ast.Load()), "append", ast.Load()), [item], []))


def _is_classes(value: object) -> bool:
    return isinstance(value, type) or (isinstance(value, tuple) and bool(value) and all(map(_is_classes, value)))
