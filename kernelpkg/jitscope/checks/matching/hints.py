"""What the graphs alone say of which values belong together: the diff, the modules and the source lines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitscope.checks.matching.sides import Result, Sides
from jitscope.diffing.modules import module_results
from jitscope.ir.graph import Node, Value


def paired_inputs(sides: Sides) -> dict[Value, Value]:
    return {sides.a.graph.inputs[i]: sides.b.graph.inputs[j] for i, j in sides.ports.inputs.items()}


def hints_of(sides: Sides, results: Sequence[Result]) -> dict[Value, Value]:
    """A likely partner for some values of the first side."""
    hints: dict[Value, Value] = {}
    if (diff := sides.diff) is not None and (sides.ports.is_export or not sides.ports.are_unlike):
        hints.update(pair for pair in diff.values.items() if not any(stays_in_its_change(sides, x) for x in pair))
        if sides.a.session.is_eager and not sides.ports.are_unlike:
            hints = _within_modules(sides, hints)
    else:
        old, new = (module_results(sides[side].graph) for side in (0, 1))
        for path in (each for each in old if len(new.get(each, ())) == len(old[each])):
            hints.update(zip(old[path], new[path], strict=True))
        if diff is None and sides.a.graph.name == sides.b.graph.name:
            mine, theirs = ({(x.name, x.node.scope): x for x in sides[at].graph.values() if x.node} for at in (0, 1))
            hints = {value: theirs[key] for key, value in mine.items() if key in theirs} | hints
    return hints | {result.old: result.new for result in results if result.old and result.new}


def _within_modules(sides: Sides, hints: Mapping[Value, Value]) -> dict[Value, Value]:
    """Eager code gets made-up names, so one added op gives all later ones of its kind the names of others."""
    shared = {node.scope for node in sides.a.graph.body} & {node.scope for node in sides.b.graph.body}
    return {
        old: new
        for old, new in hints.items()
        if not (
            old.node and new.node and old.node.scope != new.node.scope and {old.node.scope, new.node.scope} <= shared
        )
    }


def stays_in_its_change(sides: Sides, value: Value) -> bool:
    """Whether a value never leaves its change, so that its partner need not mean the same."""
    diff = sides.diff
    change = diff and value.node and not sides.ports.is_export and diff.change_of(value.node)
    return bool(diff and change and all(diff.change_of(user) is change for user in value.users()))


def from_same_code(sides: Sides, hints: Mapping[Value, Value]) -> set[Value]:
    """Of two copies of one module, the values that the same line of the same submodule makes on both sides."""
    is_plain = all(each.session.is_eager and not each.session.is_compiled for each in (sides.a, sides.b))
    if (diff := sides.diff) is None or sides.ports.are_unlike or not is_plain:
        return set()
    if any(old.shape != new.shape for old, new in paired_inputs(sides).items()):
        return set()
    pairs = [
        (node, old, new)
        for node in sides.a.graph.body
        for old in node.outputs
        if node.source and (new := hints.get(old)) and (other := new.node)
        if (node.op, node.scope, node.source) == (other.op, other.scope, other.source)
    ]
    # Sizes that the data decide, as the rows of an expert, may differ. Others call for a window, as padding does.
    resized = next((node for node, old, new in pairs if old.shape != new.shape), None)
    is_by_data = resized is not None and not any(map(diff.change_of, (resized, *_constants(resized))))
    return {old for _, old, new in pairs if is_by_data or old.shape == new.shape}


def _constants(node: Node) -> list[Node]:
    return [value.node for value in node.inputs if value.node is not None and value.is_constant]
