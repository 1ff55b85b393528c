"""The view of a `Precision`: the ranking of its sites, the converted graph shaded by their cost, and its repair."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from IPython.core.getipython import get_ipython

from jitscope.base.words import format_number, plural
from jitscope.checks.precision.reasons import Reason
from jitscope.checks.precision.report import Precision
from jitscope.checks.precision.sites import Site
from jitscope.checks.report.wording import format_error
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.numerics.gates import Gates
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView, Tour
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Page
from jitscope_widgets.frame.waiting import progress_bar
from jitscope_widgets.inspector import repair

_LISTED = 40


class PrecisionView(CanvasView):
    def __init__(self, report: Precision) -> None:
        self.precision = report
        self.back: list[Site] | None = None  # those that the chosen repair puts back
        self._repair: list[Data] = []
        if report.sites:
            with progress_bar() as progress:
                report.measure_curve(progress if hasattr(get_ipython(), "kernel") else None)
            self._choose(None, None)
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
            if drawn:
                named = (part for part in drawn if part.name.startswith(site.name))
                self._part_of[site] = min(named, key=lambda part: len(part.name), default=drawn[-1])
                self._site_of[self._part_of[site]] = site
            for part in drawn:
                self._site_of.setdefault(part, site)
                if site.is_measured:
                    for each in (part, *part.ancestors()):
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

    def _choose(self, back: list[Site] | None, goal: Gates | None) -> None:
        self._repair = [repair.curve_section(self.precision, back), repair.repair_section(self.precision, back, goal)]
        self.back = back

    def do_put_back(self, count: int) -> None:
        self._choose(self.precision.sites[:count], None)

    def do_goal(self, typed: str) -> None:
        goal = repair.read_goal(typed)
        self._choose(self.precision.fewest(goal, self.report), goal)

    def do_save_repair(self) -> None:
        """A model whose weights need a file of their own comes as a zip file of both."""
        from jitscope.exporters.onnx.model import save_onnx

        self.report("Writing the model")
        with tempfile.TemporaryDirectory() as temporary:
            (folder := Path(temporary) / "mixed").mkdir()
            save_onnx(self.precision.graph(self.back or ()), path := folder / "mixed.onnx")
            if len(list(folder.iterdir())) > 1:
                path = Path(shutil.make_archive(str(folder), "zip", folder))
            self.offer(path.name, path.read_bytes())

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
        legend = [panels.legend("■", "stronger: more error from this site alone", style.HEAT)]
        if self.back:
            legend.append(panels.legend("↩", "put back", style.GREEN))
        return Page(
            [strong(f"{lead}." if rest else lead), " ", rest],
            controls=[*controls, *self.canvas_controls()],
            keys=[*keys, *self.canvas_keys()],
            legend=[*legend, *self.fold_legend()],
            left=[panels.listing("Sites", self._entries(site))],
            right=[*(_of_site(site) if site else ()), *about],
            bottom=self._repair,
        )

    def _entries(self, current: Site | None) -> Iterator[Data]:
        """A page of the sites, between entries that count the others and lead to them."""
        sites, back = [site for site in self.precision.sites if site in self._part_of], set(self.back or ())
        first = sites.index(current) // _LISTED * _LISTED if current in self._part_of else 0

        def go(site: Site) -> Data:
            return action("go", id=self._part_of[site].id)

        if first:
            yield panels.entry([muted(f"{first:,} costlier…")], go(sites[first - 1]))
        for site in sites[first : first + _LISTED]:
            words: list[Span] = [panels.span("↩ ", "done")] if site in back else []
            words += [strong(format_error(site.error) if site.is_measured else "not run"), " "]
            yield panels.entry(
                [*words, text.clip_start(text.printable(site.name), 60)], go(site), current=site is current
            )
        if later := sites[first + _LISTED :]:
            yield panels.entry([muted(f"{len(later):,} more…")], go(later[0]))


def _of_site(site: Site) -> list[Data | None]:
    rows = [
        ("outputs' error, alone", format_error(site.error) if site.is_measured else "not run"),
        ("its own error", format_error(site.local_error)),
        ("signal to noise", f"{site.snr:.0f} dB"),
    ]
    return [
        panels.title(strong(text.clip_start(site.name, 80)), muted(f" · {plural(len(site.after), 'node')}")),
        panels.line(panels.span(f"With it alone, {site.damage}.", "failed")) if site.damage else None,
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
