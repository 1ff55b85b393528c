"""The view of chains: bands on the graph, beside the graph of the chains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitscope.analysis.chains import STRATEGIES, Chain, Chains
from jitscope.base.words import plural
from jitscope.draw.figures.chains import CRITICAL, Bands, ordered_parts
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import svg, text
from jitscope.ir.graph import Node
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView, Tour
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import nodes as inspector

_CHARTED_CHAINS = 120
_LISTED = 12
_STRATEGIES = {
    "maximal": "A chain goes on as long as one op has one follower that waits for nothing else",
    "caffe2": "As maximal, but an op that fans out stands alone",
    "groups": "All synchronous ops that can run make one group, and each asynchronous op its own",
    "single": "Each op is a chain",
}


class ChainsView(CanvasView):
    def __init__(self, chains: Chains) -> None:
        self.bands = Bands(chains)
        self.current: Chain | None = None
        self._chart: tuple[Bands, range, str] | None = None
        super().__init__(is_large(chains.graph))
        self.publish()

    @property
    def chains(self) -> Chains:
        """The chains by the strategy that is switched on."""
        return self.bands.chains

    def outline(self, tidy: bool) -> Outline:
        return self.bands.banded(fold(ordered_parts(self.chains, tidy)))

    def dials(self) -> list[Dial]:
        return [Dial("strategies", "strategy", "strategy", STRATEGIES, self.chains.strategy)]

    def tour(self) -> Tour:
        parts = self.viewpoint.outline.of_node
        return Tour({chain.number: parts[(), chain[-1]] for chain in self.chains}, "move", "chain", "number")

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self.bands.marks(shown)

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected(parts)
        self.current = self.bands.chain_of(parts[0]) if parts else None

    # Actions.

    def do_strategy(self, strategy: str) -> None:
        old = self.chains
        self.bands = Bands(Chains(old.graph, strategy, old.asynchronous, old.device))
        self.redress(self.bands.banded(self.viewpoint.outline))
        self._set_selected(self.selected)

    def do_chain(self, number: int) -> None:
        """Select the op at which a chain ends."""
        last = self.chains[number][-1]
        if self.viewpoint.outline.of_node[(), last].kind == "attached":
            self.do_untidy()
        self.do_go(self.viewpoint.outline.of_node[(), last].id)

    def do_move(self, by: int) -> None:
        if self.chains:
            here = self.current.number if self.current is not None else -1 if by > 0 else 0
            self.do_chain((here + by) % len(self.chains))

    # The page.

    def page(self) -> Page:
        earlier, later = action("move", by=-1), action("move", by=1)
        switch = [
            panels.button(name, action("strategy", strategy=name), hint=_STRATEGIES[name], pressed=is_on)
            for name in STRATEGIES
            for is_on in [name == self.chains.strategy]
        ]
        return Page(
            self._headline(),
            controls=[
                panels.button("Previous chain", earlier, face="◀", enabled=bool(self.chains)),
                panels.button("Next chain", later, face="▶", primary=True, enabled=bool(self.chains)),
                *switch,
                *self.canvas_controls(),
            ],
            keys=[
                panels.key("ArrowLeft", earlier, "the end of the previous chain"),
                panels.key("ArrowRight", later, "the end of the next chain"),
                *self.canvas_keys(),
            ],
            legend=[
                panels.legend("", "band and number: a chain"),
                panels.legend(f"{CRITICAL} ━", "critical path"),
                *self.order_legend(),
                *self.fold_legend(),
            ],
            left=self._chain_graph(),
            right=self._inspector(),
        )

    def _headline(self) -> list[Span]:
        chains = self.chains
        if not chains:
            return [strong("No chains."), f" {text.clip(chains.graph.name, 60)} has no ops."]
        ops, longest = sum(map(len, chains)), sum(map(len, self.bands.path))
        return [
            strong(plural(len(chains), "chain")),
            f" of {plural(ops, 'op')} in {text.clip(chains.graph.name, 60)}. The critical path has ",
            strong(plural(longest, "op")),
            f" in {plural(len(self.bands.path), 'chain')}.",
        ]

    def _chain_graph(self) -> list[Data | None]:
        if not self.chains:
            return []
        chosen = None if self.current is None else self.current.number
        first = (chosen or 0) // _CHARTED_CHAINS * _CHARTED_CHAINS
        numbers = range(first, min(first + _CHARTED_CHAINS, len(self.chains)))
        if self._chart is None or self._chart[:2] != (self.bands, numbers):
            self._chart = self.bands, numbers, svg.draw(*self.bands.chart(numbers), standalone=False)
        heading = "Chain graph" if len(numbers) == len(self.chains) else f"Chains {first:,} to {numbers[-1]:,}"
        actions = {str(number): self._go(self.chains[number]) for number in numbers}
        start = next((chain.number for chain in self.bands.path if chain.number in numbers), first)
        picture = {"svg": self._chart[2], "chosen": chosen, "start": start, "actions": actions}
        return [{"type": "chart", "heading": heading, **picture}]

    def _go(self, chain: Chain) -> Data:
        """The action that selects a chain's end. A file with no kernel can do that too, if the op is drawn."""
        last = self.viewpoint.outline.of_node[(), chain[-1]]
        return action("chain", number=chain.number) if last.kind == "attached" else action("go", id=last.id)

    def _link(self, chain: Chain) -> Span:
        return panels.span(f"chain {chain.number}", on_click=self._go(chain))

    def _inspector(self) -> list[Data | None]:
        node = self.inspect(self.selected[0]) if self.selected else []
        if (chain := self.current) is None:
            path = ([self._link(each), muted(plural(len(each), "op"))] for each in self.bands.path)
            return node or [
                panels.title(strong(self.chains.strategy), " ", muted("strategy")),
                panels.line(f"{_STRATEGIES[self.chains.strategy]}."),
                panels.line(muted("Click an op or a chain to see why the chain ends where it does.")),
                panels.table(f"{CRITICAL} Critical path", path),
            ]
        parts = self.viewpoint.outline.of_node
        ops = ([inspector.link_to(parts[(), op], text.op_label(op)), muted(_name(op))] for op in chain)
        parents = (self.chains[number] for number in chain.parents)
        device = " and ".join(text.device_label(str(option)) for option in chain.device_options)
        facts = f" {plural(len(chain), 'op')} on {device}"
        if chain in self.bands.critical:
            facts += f" · {CRITICAL}"
        return [
            panels.title(strong(f"Chain {chain.number}"), muted(facts)),
            panels.line(self.chains.why_ends(chain)),
            panels.table("Waits for", ([self._link(each), muted(self._why(each, chain))] for each in parents), _LISTED),
            panels.table("Ops", ops, _LISTED),
            *node,
        ]

    def _why(self, parent: Chain, chain: Chain) -> str:
        """The kinds of dependency of one chain on another."""
        dependencies, earlier, later = self.chains.dependencies, set(parent), set(chain)
        nodes = dependencies.nodes
        waits = (parents for node, parents in zip(nodes, dependencies.parents, strict=True) if node in later)
        return ", ".join(dict.fromkeys(why for each in waits for at, why in each.items() if nodes[at] in earlier))


def _name(node: Node) -> str:
    """A node's name, unless its label says it already."""
    return "" if node.name == text.op_label(node) else text.short_name(node.name)
