"""Chains as pictures: bands on their graph, and the graph of the chains themselves."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from jitscope.analysis.chains import Chain, Chains
from jitscope.base.words import plural
from jitscope.draw.layout.positions import lay_out_somehow
from jitscope.draw.layout.scene import ROW_SIZE, Band, Box, Edge, Mark, Scene
from jitscope.draw.outline.flatten import flatten
from jitscope.draw.outline.parts import Link, Outline, Part
from jitscope.draw.render import style, text

CRITICAL = "★"


def ordered_parts(chains: Chains, tidy: bool) -> Part:
    """The flattened graph, with an edge wherever an op waits for another that gives it no data."""
    root = flatten(chains.graph, tidy=tidy)
    parts = {part.node: part for part in root.children}
    nodes = chains.dependencies.nodes
    for node, parents in zip(nodes, chains.dependencies.parents, strict=True):
        if node in parts and "after" not in node.attrs:  # a net's op has these edges already
            waits = ((nodes[at], why) for at, why in parents.items() if why != "data" and nodes[at] in parts)
            parts[node].links += [Link(parts[other], other.name, why, "after") for other, why in waits]
    return root


class Bands:
    """The colour of each chain, and which lie on the critical `path`."""

    def __init__(self, chains: Chains) -> None:
        self.chains = chains
        self.path = chains.critical_path()
        self.critical = set(self.path)
        self._steps = set(itertools.pairwise(self.path))
        self._chain_of = {node: chain for chain in chains for node in chain}
        self.states: list[str] = []
        states = list(style.BAND_HUES)
        for chain in chains:
            near = {self.states[parent] for parent in chain.parents}
            turn = [states[(chain.number + shift) % len(states)] for shift in range(len(states))]
            self.states.append(next((state for state in turn if state not in near), turn[0]))

    def chain_of(self, part: Part) -> Chain | None:
        """The chain of a node, or of the branch, loop, call or fork that a part stands in."""
        found = (self._chain_of.get(each.node) for each in (part, *part.ancestors()) if each.node and not each.calls)
        return next((chain for chain in found if chain is not None), None)

    def _chains_in(self, part: Part) -> set[Chain]:
        """The chains of the ops that a box stands for."""
        inside = [part] if part.node else (each for each in part.walk() if each.kind != "attached")
        return {self._chain_of[each.node] for each in inside if each.node in self._chain_of and not each.calls}

    def marks(self, shown: Sequence[Part]) -> dict[Part, Mark]:
        marks = {}
        for part in shown:
            chains = self._chains_in(part)
            if len(chains) > 1:
                badge = f"{len(chains):,} chains"
                if critical := len(chains & self.critical):
                    badge += f", {critical:,} {CRITICAL}"
                marks[part] = Mark("", badge=badge)
            elif chains:
                (chain,) = chains
                badge = f"chain {chain.number} {CRITICAL}" if chain in self.critical else f"chain {chain.number}"
                marks[part] = Mark(self.states[chain.number], *(("", badge) if part.children else (str(chain.number),)))
        return marks

    def banded(self, outline: Outline) -> Outline:
        return outline.dressed(lambda scene, viewpoint: self._paint(scene))

    def _paint(self, scene: Scene) -> None:
        """Lay each chain's band under its boxes, and thicken the edges of the critical path."""
        held = {box: self._chains_in(box.part) for box in scene.boxes if box.shape != "stub"}
        bands: dict[Chain, Band] = {}
        for box, chains in held.items():
            if len(chains) == 1 and (box.shape != "frame" or box.part.node):
                (chain,) = chains
                bands.setdefault(chain, Band(self.states[chain.number], [], [])).boxes.append(box)
        for box in held:
            if (owner := self.chain_of(box.part)) is not None:
                held[box] = {owner}
        for edge in scene.edges:
            sources, targets = held.get(edge.source, set()), held.get(edge.target, set())
            if len(sources) == 1 and sources == targets and (chain := next(iter(sources))) in bands:
                bands[chain].edges.append(edge)
            edge.heavy = self._leads(sources & self.critical, targets & self.critical)
        scene.bands = list(bands.values())

    def _leads(self, sources: Collection[Chain], targets: Collection[Chain]) -> bool:
        return any(source is target or (source, target) in self._steps for source in sources for target in targets)

    def chart(self, numbers: Sequence[int]) -> tuple[Scene, dict[Part, Mark]]:
        """The graph of some of the chains, laid out. A part's id is its chain's number."""
        boxes: dict[int, Box] = {}
        for number in numbers:
            chain = self.chains[number]
            label = f"{CRITICAL} {number}" if chain in self.critical else str(number)
            row = plural(len(chain), "op")
            part = Part(f"chain {number}", "op", label, id=number)
            width = 2 * round(max(text.width(label, 14), text.width(row, ROW_SIZE)) / 2) + 12
            boxes[number] = Box(part, "op", label, (row,), width=max(46, width), height=38)
        edges = [
            Edge(boxes[parent], box, [], heavy=(self.chains[parent], self.chains[number]) in self._steps)
            for number, box in boxes.items()
            for parent in self.chains[number].parents
            if parent in boxes
        ]
        scene = Scene("chains", list(boxes.values()), edges, tight=True)
        lay_out_somehow(scene)
        return scene, {box.part: Mark(self.states[number]) for number, box in boxes.items()}

    def boxed(self) -> tuple[Outline, dict[Part, Mark]]:
        """The whole graph, with each chain as a box around its ops."""
        root = ordered_parts(self.chains, tidy=False)
        boxes = [Part(f"chain {chain.number}", "block", f"chain {chain.number}") for chain in self.chains]
        loose: list[Part] = []
        for part in root.children:
            chain = self.chain_of(part)
            (loose if chain is None else boxes[chain.number].children).append(part)
        root.children = [*loose, *boxes]
        marks = {
            box: Mark(state, badge=f"{CRITICAL} critical" if chain in self.critical else "")
            for box, state, chain in zip(boxes, self.states, self.chains, strict=True)
        }
        return Outline(root), marks
