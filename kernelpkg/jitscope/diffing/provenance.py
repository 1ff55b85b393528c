"""What a graph remembers of the rewrites that made it: where its new nodes came from, and by which rules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from jitscope.ir.graph import Graph, Node
from jitscope.ir.rewriter import Rewrite


class Provenance:
    def __init__(self, before: Graph, after: Graph) -> None:
        history = after.history if after.history is not None else before.history
        self._rewrites: Sequence[Rewrite] = history.rewrites if history is not None else ()
        self._origins: dict[int, tuple[int, ...]] = {}  # of nodes that came and went again, too
        self._touched: dict[int, list[int]] = {}  # node id -> positions in `_rewrites`
        for position, rewrite in enumerate(self._rewrites):
            self._origins.update((node.id, node.origins) for node in rewrite.added)
            for node in (*rewrite.removed, *rewrite.added, *rewrite.changed):
                self._touched.setdefault(node.id, []).append(position)

    def links(self, left: Sequence[Node], right: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
        """Each node of one list with a node of the other that it was made from, in any number of rewrites."""
        for made, others in ((right, left), (left, right)):
            known: dict[int, tuple[Node, ...]] = {node.id: (node,) for node in others}
            for node_id, origins in self._origins.items():  # in order of birth, so origins come first
                known.setdefault(node_id, _resolve(origins, known))
            for node in made:
                for origin in _resolve(node.origins, known):
                    yield node, origin

    def rules(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The rules that touched these nodes, in order. Clearing up after another rule does not count."""
        positions = sorted({position for node in nodes for position in self._touched.get(node.id, ())})
        rewrites = [self._rewrites[position] for position in positions]
        causes = [rewrite for rewrite in rewrites if rewrite.pass_name != "dce"]
        return tuple(dict.fromkeys(rewrite.rule for rewrite in causes or rewrites))


def _resolve(origins: tuple[int, ...], known: dict[int, tuple[Node, ...]]) -> tuple[Node, ...]:
    """The nodes that `origins` lead to. One for each origin is enough to tie a region together."""
    return tuple(dict.fromkeys(node for origin in origins for node in known.get(origin, ())[:1]))
