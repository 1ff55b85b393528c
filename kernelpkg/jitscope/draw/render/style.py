"""The colours of pictures, as one style sheet for SVG files and for the views."""

from __future__ import annotations

from jitscope.draw.layout.scene import LABEL_SIZE, ROW_SIZE

GREY = "#8a94a0"
BLUE, GREEN, RED, AMBER, PURPLE = "#2f7ded", "#259b4b", "#e5484d", "#c98400", "#9a63e6"
HEAT, HEAT_SHARES = "#f2622e", (0.03, 0.18, 0.34, 0.5, 0.66)  # the states "heat0" and up

FAMILY_HUES = {
    "elementwise": "#f0962c",
    "linear": "#3d8bf2",
    "nn": "#1aa89a",
    "reduction": "#dd5ba4",
    "shape": "#8496ab",
    "creation": "#8fae2b",
    "random": "#d9b600",
    "write": "#e2634a",
    "python": "#a08b78",
    "control": PURPLE,
    "invalid": RED,
}
BAND_HUES = {
    f"band{at}": hue
    for at, hue in enumerate(("#3d8bf2", "#f0962c", "#1aa89a", "#dd5ba4", "#8fae2b", PURPLE, "#e2634a", "#d9b600"))
}
STATE_HUES = {
    **BAND_HUES,
    "added": GREEN,
    "removed": RED,
    "modified": AMBER,
    "done": GREEN,
    "current": BLUE,
    "running": BLUE,
    "suspended": AMBER,
    "failed": RED,
    "parted": "#d6409f",
}


def tint(hue: str, share: float) -> str:
    """A colour mixed with white."""
    channels = (int(hue[at : at + 2], 16) for at in (1, 3, 5))
    return "#" + "".join(f"{round(255 + (channel - 255) * share):02x}" for channel in channels)


def stylesheet(themed: bool) -> str:
    """The rules for `svg.draw`'s markup.

    A themed sheet follows JupyterLab's theme through the variables that the views define. The other has plain
    colours, which every SVG reader knows.
    """
    paper, ink, muted = (
        ("var(--js-paper)", "var(--js-ink)", "var(--js-muted)") if themed else ("#fff", "#1f2328", "#59636e")
    )

    def mix(hue: str, share: float) -> str:
        return f"color-mix(in srgb, {hue} {share:.0%}, {paper})" if themed else tint(hue, share)

    def written(hue: str) -> str:
        return f"color-mix(in srgb, {hue} 75%, {ink})" if themed else hue

    rules = {
        "text": f"fill: {ink}; font-size: {ROW_SIZE}px; text-anchor: middle; white-space: pre",
        ".label": f"font-size: {LABEL_SIZE}px; font-weight: 600",
        ".row, .badge, .edge text, .stub .label": f"fill: {muted}",
        "rect": f"fill: {paper}; stroke: {GREY}",
        ".folded rect": f"fill: {mix(GREY, 0.12)}",
        ".frame rect": f"fill: {mix(GREY, 0.05)}",
        ".header .label": "text-anchor: start; font-size: 12px",
        ".edge text": "text-anchor: start",
        ".header .badge": "text-anchor: end",
        ".header text, .edge text": f"paint-order: stroke; stroke: {mix(GREY, 0.03)}; stroke-width: 3px",
        ".stub rect": "stroke-dasharray: 2 2",
        ".stub .label": f"font-size: {ROW_SIZE}px; font-weight: 400",
        ".line": f"fill: none; stroke: {GREY}; stroke-width: 1.2px",
        ".arrow": f"fill: {GREY}",
        ".after .line": "stroke-dasharray: 1 3; stroke-linecap: round; stroke-width: 1.6px",
        ".heavy .line": f"stroke: {ink}; stroke-width: 2.2px",
        ".heavy .arrow": f"fill: {ink}",
        ".band": "fill: none; opacity: 0.3; stroke-linejoin: round",
        ".future .line, .removed .line": "stroke-dasharray: 4 3",
    }
    for family, hue in FAMILY_HUES.items():
        rules[f".op.{family} rect"] = f"fill: {mix(hue, 0.24)}; stroke: {mix(hue, 0.8)}"
    rules[".frame.control rect, .folded.control rect"] = f"fill: {mix(PURPLE, 0.06)}; stroke: {mix(PURPLE, 0.8)}"
    for state, hue in STATE_HUES.items():
        rules[f"g[data-state={state}] .glyph, g[data-state={state}] .badge"] = f"fill: {written(hue)}"
        rules[f"g.frame[data-state={state}] rect, g.folded[data-state={state}] rect"] = (
            f"fill: {mix(hue, 0.07)}; stroke: {hue}"
        )
        if state != "done":
            fill = f"; fill: {mix(hue, 0.16)}" if state in ("added", "removed", "modified", "failed", "parted") else ""
            rules[f"g.op[data-state={state}] rect"] = f"stroke: {hue}; stroke-width: 1.8px{fill}"
    for state in ("added", "removed", "parted"):
        rules[f".row.{state}"] = f"fill: {written(STATE_HUES[state])}"
    rules[".bracket .line"] = f"stroke: {PURPLE}; stroke-width: 1.7px; stroke-linecap: square"
    rules[".bracket .arrow, .bracket text"] = f"fill: {written(PURPLE)}"
    for state in ("added", "removed"):
        rules[f".edge.{state} .line"] = f"stroke: {STATE_HUES[state]}"
        rules[f".edge.{state} .arrow"] = f"fill: {STATE_HUES[state]}"
    rules["g[data-state=removed] rect, g[data-state=suspended] rect, g[data-state=pending] rect"] = (
        "stroke-dasharray: 5 3"
    )
    rules["g.op[data-state=current] rect, g.folded[data-state=current] rect"] = f"stroke: {BLUE}; stroke-width: 2.8px"
    rules["g.op[data-state=later] rect, g.folded[data-state=later] rect, g.frame[data-state=later] rect"] = (
        f"fill: {paper}; stroke: {mix(GREY, 0.6)}"
    )
    rules["g.frame[data-state=current] rect"] = f"fill: {mix(GREY, 0.05)}; stroke: {mix(BLUE, 0.7)}"
    rules["g.frame[data-state=modified] rect, g.frame[data-state=parted] rect"] = (
        f"fill: {mix(GREY, 0.05)}; stroke: {GREY}"
    )
    rules["g[data-state=later] .label"] = f"fill: {muted}; font-weight: 400"
    rules["g[data-state=ghost] rect, g.op[data-state=ghost] rect"] = (
        f"fill: none; stroke: {mix(GREY, 0.7)}; stroke-dasharray: 2 3"
    )
    rules["g[data-state=opaque] .glyph"] = f"fill: {written(RED)}; font-weight: 700"
    rules["g[data-state=ghost] text"] = f"fill: {mix(GREY, 0.85)}; font-weight: 400"
    rules["g.op[data-state=opaque] rect"] = f"stroke: {RED}; stroke-dasharray: 5 3"
    rules["g.op[data-state=delegated] rect"] = f"stroke: {AMBER}; stroke-dasharray: 8 2"
    for state, hue in BAND_HUES.items():
        rules[f"g.op[data-state={state}] rect"] = f"fill: {mix(hue, 0.14)}; stroke: {hue}"
        rules[f"g[data-state={state}] .glyph, g[data-state={state}] .badge"] = f"fill: {ink}"
    for level, share in enumerate(HEAT_SHARES):
        state, outline = f"[data-state=heat{level}]", HEAT if level else GREY
        rules[f"g.op{state} rect, g.folded{state} rect"] = f"fill: {mix(HEAT, share)}; stroke: {outline}"
        rules[f"g{state} .row, g{state} .badge"] = f"fill: {ink}"
    rules["g.terminal[data-state=modified] rect"] = f"stroke: {AMBER}; stroke-width: 1.8px"
    rules["g.op[data-state=same] rect"] = f"fill: {mix(GREY, 0.08)}; stroke: {GREY}"
    return "\n".join(
        f"{', '.join(f'.js-picture {one}' for one in selector.split(', '))} {{ {body} }}"
        for selector, body in rules.items()
    )
