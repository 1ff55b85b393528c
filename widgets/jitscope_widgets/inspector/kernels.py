"""What the inspector says of the compiled kernels that a node went into."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jitscope.base.words import plural
from jitscope.draw.outline.parts import Outline
from jitscope.draw.render import text
from jitscope.ir.graph import Node
from jitscope.runtime.static.memory import CompiledKernel
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, muted
from jitscope_widgets.inspector.nodes import link_to

_LINES = 400


class Kernels:
    """A plan's kernels, numbered from 1."""

    def __init__(self, kernels: Sequence[CompiledKernel]) -> None:
        self._kernels = kernels
        self._numbers: dict[Node | None, list[int]] = defaultdict(list)
        for number, kernel in enumerate(kernels, 1):
            for node in kernel.nodes:
                self._numbers[node].append(number)

    def label(self, node: Node | None) -> str:
        """A line for the node's box, or nothing."""
        numbers = self._numbers.get(node, ())
        return f"kernel{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}" if numbers else ""

    def members(self, node: Node | None, outline: Outline) -> list[Data | None]:
        sections = []
        for number in self._numbers.get(node, ()):
            nodes = self._kernels[number - 1].nodes
            parts = (outline.named[each.name] for each in nodes)
            rows = ([link_to(part, text.titled(part.name, part.label))] for part in parts)
            sections.append(panels.table(f"Compiled kernel {number}: {plural(len(nodes), 'node')}", rows, 12))
        return sections

    def code(self, node: Node | None) -> list[Data | None]:
        """The LLVM IR, with the function that holds the elementwise ops first."""
        sections: list[Data | None] = []
        for number in self._numbers.get(node, ()):
            lines = "\n\n".join(self._kernels[number - 1].sources[::-1]).split("\n")
            sections.append(panels.code(f"LLVM IR of kernel {number}", ((line, "") for line in lines[:_LINES])))
            if len(lines) > _LINES:
                more = plural(len(lines) - _LINES, "more line")
                sections.append(panels.line(muted(f"{more} are in .kernels[{number - 1}].sources.")))
        return sections
