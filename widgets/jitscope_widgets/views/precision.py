"""The view of a `Precision`: the ranking of its sites, the converted graph shaded by their cost, and the curve."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from jitscope.base.words import format_number, plural
from jitscope.checks.precision.reasons import Reason
from jitscope.checks.precision.report import Precision, Site
from jitscope.checks.report.wording import format_error
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView, Tour
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Page

_LISTED = 40


class PrecisionView(CanvasView):
    def __init__(self, report: Precision) -> None:
        self.precision = report
        self._curve = _curve(report)
        super().__init__(is_large(report.converted))
        if report.sites:
            self.do_rank(1)
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        outline = fold(flatten(self.precision.converted, tidy=tidy))
        self._site_of: dict[Part, Site] = {}
        self._part_of: dict[Site, Part] = {}
        self._costs: dict[Part, float] = {}  # the largest in each part
        for site in self.precision.sites:
            parts = [part for node in site.after if (part := outline.of_node.get(((), node))) is not None]
            drawn = [part for part in parts if part.kind != "attached"] or parts
            self._part_of.update({site: drawn[-1]} if drawn else {})
            for part in drawn:
                self._site_of.setdefault(part, site)
                for each in (part, *part.ancestors()) if site.is_measured else ():
                    self._costs[each] = max(self._costs.get(each, 0.0), site.error)
        return outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        most = max((cost for cost in self._costs.values() if cost < math.inf), default=0) or 1
        marks = {}
        for part in (each for each in shown if each in self._costs):
            level = round((len(style.HEAT_SHARES) - 1) * min(self._costs[part] / most, 1))
            state = "" if part in self.viewpoint.opened else f"heat{level}"
            marks[part] = Mark(state, badge=f"up to {format_error(self._costs[part])}" if part.children else "")
        return marks

    def _ranked(self) -> list[Part]:
        return [self._part_of[site] for site in self.precision.sites if site in self._part_of]

    def tour(self) -> Tour:
        return Tour(dict(enumerate(self._ranked())), "rank")

    def embeds(self) -> list[str]:
        return ["the error of each site, and a histogram of one value in it"]

    def do_rank(self, by: int) -> None:
        """Move the selection through the sites, from the costliest down."""
        if ranked := self._ranked():
            site = self._site_of.get(self.selected[0]) if self.selected else None
            here = ranked.index(self._part_of[site]) if site is not None else -1
            self.do_go(ranked[min(max(here + by, 0), len(ranked) - 1)].id)

    def page(self) -> Page:
        lead, _, rest = str(self.precision).partition(". ")
        site = self._site_of.get(self.selected[0]) if self.selected else None
        earlier, later = action("rank", by=-1), action("rank", by=1)
        controls = [
            panels.button("Costlier site", earlier, face="◀", hint="The site that costs more (←)"),
            panels.button("Next site", later, face="▶", hint="The next costliest site (→)", primary=True),
            panels.label(f"site {self.precision.sites.index(site) + 1} of {len(self.precision.sites)}" if site else ""),
        ]
        keys = [
            panels.key("ArrowLeft", earlier, "the site that costs more"),
            panels.key("ArrowRight", later, "the next site"),
        ]
        about = self.inspect(self.selected[0]) if self.selected else [panels.line(muted("Click a site or a node."))]
        return Page(
            [strong(lead + "." * bool(rest)), " ", rest],
            controls=[*controls, *self.canvas_controls()],
            keys=[*keys, *self.canvas_keys()],
            legend=[panels.legend("■", "stronger: more error from this site alone", style.HEAT), *self.fold_legend()],
            left=[panels.listing("Sites", self._entries(site))],
            right=[*(_of_site(site) if site else ()), *about],
            bottom=[self._curve] if self.precision.sites else [],
        )

    def _entries(self, current: Site | None) -> Iterator[Data]:
        sites = self.precision.sites
        for site in (
            each for at, each in enumerate(sites) if (at < _LISTED or each is current) and each in self._part_of
        ):
            figure = format_error(site.error) if site.is_measured else "not run"
            words: list[Span] = [strong(figure), " ", text.clip_start(text.printable(site.name), 60)]
            yield panels.entry(words, action("go", id=self._part_of[site].id), current=site is current)


def _of_site(site: Site) -> list[Data | None]:
    rows = [
        ("outputs' error, alone", format_error(site.error) if site.is_measured else "not run"),
        ("its own error", format_error(site.local_error)),
        ("signal to noise", f"{site.snr:.0f} dB"),
    ]
    return [
        panels.title(strong(text.clip_start(site.name, 80)), muted(f" · {plural(len(site.after), 'node')}")),
        panels.line(site.reason.sentence),
        _histogram(site.reason),
        panels.table("", ([muted(name), panels.span(figure, "figure")] for name, figure in rows)),
    ]


def _histogram(reason: Reason) -> Data:
    """The heights are logarithms, or the few numbers that matter would not show."""
    (low, high), limits = reason.span, reason.limits
    held = limits and [min(max((end - low) / ((high - low) or 1), 0), 1) for end in limits]
    ends = limits and " to ".join(format_number(float(end), 3) for end in limits)
    shaded = ", and loses the shaded part" if held and held != [0, 1] else ""
    holds = f" The converted graph holds {ends}{shaded}." if limits else ""
    return {
        "type": "range",
        "histogram": [round(math.log1p(count), 2) for count in reason.counts],
        "range": [format_number(end, 3) for end in reason.span],
        "held": held,
        "caption": text.printable(f"{text.clip_start(reason.subject, 50)} in the reference, on a log scale.{holds}"),
    }


def _curve(report: Precision) -> Data:
    most = max((point.error for point in report.curve if point.error < math.inf), default=0) or 1
    points = [
        {"height": round(min(error / most, 1), 3), "figures": [str(count), format_error(error), f"{narrow:.0%}"]}
        for count, error, narrow in report.curve
    ]
    return {"type": "curve", "points": points, "rows": ["sites put back", "error", "weights still narrow"]}
