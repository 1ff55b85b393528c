"""Dead code elimination."""

from __future__ import annotations

from jitscope.analysis.aliases import effect
from jitscope.analysis.deadcode import find_live, remove_dead
from jitscope.ir.graph import Node, Value
from jitscope.ops.record import Effect
from jitscope.passes.context import Context

_ROUNDS = 4


def dead_code(context: Context) -> None:
    """Remove what nobody can observe.

    Prints, raises, waits and forks stay, and so does each write to storage that the caller or a live node can
    see. An unused node goes even if it might have failed.
    """
    context.analyse()
    aliases = context.aliases
    seen = set(aliases.escaping)

    def needed(node: Node) -> bool:
        return effect(node) is Effect.VISIBLE or (bool(aliases.written) and not seen.isdisjoint(aliases.writes(node)))

    for _ in range(_ROUNDS):  # a write that is kept makes its inputs live, and so perhaps more writes
        if aliases.written <= seen:
            break
        before = aliases.written & seen
        live = find_live(context.graph, needed)
        seen.update(root for item in live if isinstance(item, Value) for root in aliases.reach(item))
        if aliases.written & seen == before:
            break
    else:
        seen |= aliases.written
    remove_dead(context, needed, dead_code)
