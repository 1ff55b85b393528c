"""The base of a view whose moves repaint at once, from pages that the browser was sent ahead of time.

To foresee a move, the view makes it on a *double*: a copy of itself that no browser hears of. So a foreseen page comes
from the same code as the real one. Each page is known by a key, which follows from all that a move can change.

static/ahead.js is the other half. For a move whose page it has, it shows that page and sends the move in a
`catch_up`, which publishes nothing. It asks for further pages with `look_ahead`. When the keys have rested it sends
`settle`, and the real page replaces the foreseen one.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import heapq
import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Self

import traitlets

from jitscope.draw.layout.scene import Mark, Scene
from jitscope.draw.outline.parts import Outline, Part
from jitscope.stepping.preview import NotYet, Unforeseeable
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data

NEAR, FAR = 64, 256
"""How many times each move is foreseen in a row: at first, and in a pause between moves."""
_ASIDE = 4  # the latest move is foreseen so many times as fast as each of the others
_SLICE, _LONG_SLICE = 0.03, 0.15  # seconds of making pages, after which the next action gets its turn
_EFFORT = 3.0  # seconds of making pages, after which the kernel rests until the view changes
_SLOW_PAGE = 0.5  # after a page of so many seconds, looking further would only keep actions waiting
_DELIVERY = 0.02  # seconds that a kernel may take from one message to the next
_KEPT_PICTURES = 24
_SHOWN = ("_header", "_picture", "_marks", "_top", "_left", "_right", "_bottom", "_center")


class ForeseeingView(CanvasView):
    """A subclass gives its `moves()`, the `state()` that they change, and the means to make doubles."""

    _here = traitlets.Dict().tag(sync=True)  # the key of the published page, and the moves from there
    _ahead = traitlets.Dict().tag(sync=True)  # the reply to the latest `look_ahead`

    def __init__(self, large: bool) -> None:
        self._era = 0  # each change that is not a move begins a new one, and outdates all foreseen pages
        self._is_same_era = False
        self._latest_move: Data | None = None
        self._pages: dict[str, Data] = {}
        self._pictures: dict[tuple[Outline, frozenset[Part]], tuple[Scene, Data]] = {}
        self._after_last_cell: Data = {}
        self._action_thread = 0
        self._acted_at = self._effort = 0.0
        self._is_acting = self._is_cell_waiting = False
        self._walked: dict[tuple[str, int], tuple[ForeseeingView, str]] = {}  # by the latest slice, if it was cut short
        super().__init__(large)

    def moves(self) -> Sequence[Data]:
        """The actions to foresee, the likeliest first."""
        raise NotImplementedError

    def state(self) -> Any:
        """All that a move can change about the page, as data with a stable `repr`. The folding is added to it."""
        raise NotImplementedError

    def previewing(self) -> contextlib.AbstractContextManager[Self]:
        """A double whose moves have no effect on what the view is of. They may raise `Unforeseeable`."""
        raise NotImplementedError

    def double(self) -> Self:
        """A copy with no browser. A subclass goes on to copy whatever its moves change in place."""
        double = object.__new__(type(self))
        double.__dict__.update(vars(self), _trait_notifiers={}, _states_to_send=set(), _cell_hooks={})
        double._trait_values = {**self._trait_values, "comm": None}
        double.viewpoint = copy.copy(self.viewpoint)
        double.viewpoint.opened = dict(self.viewpoint.opened)
        return double

    def __jit_picture__(self) -> tuple[Scene, Mapping[Part, Mark]]:
        """The latest pictures are kept, so that a view and its doubles lay each out once."""
        folding = self.viewpoint.outline, frozenset(self.viewpoint.opened)
        if (kept := self._pictures.pop(folding, None)) is not None and kept[0] is not self._scene:
            self._scene, self._drawn = kept[0], set(folding[1])
            self._picture, self._toggled = {**kept[1], "toggled": self._toggled}, ""
        scene, marks = super().__jit_picture__()
        if not scene.notice:  # a layout that failed is tried again
            self._pictures[folding] = scene, self._picture
        for oldest in list(self._pictures)[:-_KEPT_PICTURES]:
            del self._pictures[oldest]
        return scene, marks

    def _key(self) -> str:
        state = self._era, self.state(), sorted(box.id for box in self.viewpoint.opened)
        return hashlib.blake2s(repr(state).encode(), digest_size=8).hexdigest()

    def publish(self) -> None:
        if not self._is_same_era:
            self._era += 1
        super().publish()
        self._effort, self._walked = 0.0, {}
        self._here = {"era": self._era, "key": self._key(), "moves": list(self.moves())}

    def perform(self, action: Data) -> None:
        with self._busy:
            is_looking = action["name"] == "look_ahead" and not action["arguments"].get("moves")
            is_idle = self._is_cell_waiting and is_looking  # so it must not prolong the wait
            self._action_thread, self._is_acting = threading.get_ident(), True
            try:
                self._perform(action)
            finally:
                self._acted_at = self._acted_at if is_idle else time.monotonic()
                self._is_acting = self._is_same_era = False

    def _perform(self, action: Data) -> None:
        if action["name"] == "look_ahead":
            request = dict(action["arguments"])
            self._catch_up(request.pop("moves", ()))
            self._ahead = self._look_ahead(**request)
        elif action["name"] == "settle":
            self._is_same_era = True
            with self.hold_sync():
                self.publish()
            self.renew_still()
        elif action["name"] == "catch_up":
            self._catch_up(action["arguments"]["moves"])
        else:
            if action in self.moves():
                self._latest_move, self._is_same_era = action, True
            super().perform(action)

    def _catch_up(self, moves: Sequence[Data]) -> None:
        with self._unpublished():
            for move in moves:
                self._effort = 0.0
                self._perform(move)

    @contextlib.contextmanager
    def _unpublished(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _look_ahead(self, ticket: float, have: Sequence[str], long: bool = False, far: bool = False) -> Data:
        """The pages around this one that the browser lacks, as many as one slice of time allows.

        `pages` has each as its `changes` from a page before it. It is JSON text, which the widget libraries pass on
        without walking through it. `links` has all pages worth keeping, each with the keys that the moves lead to.
        `more` says whether asking again would give more. A `long` slice saves messages, when no move is in need.
        """
        search = _Search(self, set(have), FAR if far else NEAR, _LONG_SLICE if long else _SLICE)
        if moves := self.moves():
            search.run(moves, next((move for move in moves if move == self._latest_move), moves[0]))
        self._pages = {key: page for key, page in self._pages.items() if key in search.links}
        self._effort += search.seconds
        more = search.is_cut_short and self._effort < _EFFORT
        self._walked = search.walked if more else {}
        return {
            "ticket": ticket,
            "era": self._era,
            "pages": json.dumps(search.pages),
            "links": search.links,
            "more": more,
        }

    def _after(self, move: Data) -> tuple[Self, str]:
        """A double that has made a move, and its key."""
        double = self.double()
        with double._unpublished():
            getattr(double, f"do_{move['name']}")(**move["arguments"])
        return double, double._key()

    def cell_hooks(self) -> dict[str, Any]:
        return {"pre_execute": self._let_moves_arrive, "post_run_cell": self._after_cell}

    def _after_cell(self, _result: Any) -> None:
        """With no browser to ask for it, as under nbconvert, the still picture is renewed here."""
        if self._here != self._after_last_cell:
            self._after_last_cell = self._here
            self.renew_still()

    def _let_moves_arrive(self) -> None:
        """Hold a cell back for the moves that the browser has shown, which may be queued on another thread."""
        is_recent = self._is_acting or time.monotonic() < self._acted_at + _DELIVERY
        if is_recent and threading.get_ident() != self._action_thread:
            self._is_cell_waiting, limit = True, time.monotonic() + _SLOW_PAGE
            while (now := time.monotonic()) < limit and (self._is_acting or now < self._acted_at + _DELIVERY):
                time.sleep(_DELIVERY / 4)
            self._is_cell_waiting = False


class _Search:
    """One slice of looking ahead. Each starts from the view, and passes quickly where the slice before has been."""

    def __init__(self, view: ForeseeingView, have: Set[str], depth: int, allowance: float) -> None:
        self.view, self.have, self.depth, self.allowance = view, have, depth, allowance
        self.pages: list[Data] = []
        self.links: dict[str, list[str | None]] = {}
        self.walked: dict[tuple[str, int], tuple[ForeseeingView, str]] = {}  # what each move from a key leads to
        self.seconds = 0.0  # that new pages have taken
        self.is_cut_short = self.is_slow = False

    def run(self, moves: Sequence[Data], onward: Data) -> None:
        self.moves = moves
        try:
            with self.view.previewing() as start:
                self._learn(start, here := start._key(), None, time.monotonic())
                for _ in heapq.merge(*(self._walk(start, here, move, move == onward) for move in moves)):
                    pass
        except (Exception, KeyboardInterrupt) as reason:  # if it is a fault, the real move will show it
            self.is_cut_short = isinstance(reason, NotYet)

    def _walk(self, double: ForeseeingView, key: str, move: Data, is_onward: bool) -> Iterator[float]:
        """Repeat a move. It yields how far along it is before each, so that all walks can take turns."""
        for done in range(self.depth):
            yield done if is_onward else done * _ASIDE
            try:
                began, before, place = time.monotonic(), key, self.moves.index(move)
                double, key = self.walked[before, place] = self.view._walked.get((key, place)) or double._after(move)
                self._learn(double, key, before, began)
            except Unforeseeable as reason:
                self.is_cut_short |= isinstance(reason, NotYet)
                return
            self.links[before][place] = key
            for at, other in enumerate(self.moves):  # for a turn on the way, which mostly leads to a page that it has
                if other != move and key not in self.have:
                    with contextlib.suppress(Unforeseeable):
                        self.links[key][at] = double._after(other)[1]
            if key == before:
                return

    def _learn(self, double: ForeseeingView, key: str, before: str | None, began: float) -> None:
        """Add a double's page if the browser lacks it. `began` is when its move did."""
        known = self.view._pages
        if key not in self.have and key not in self.links:
            if self.is_slow:
                raise Unforeseeable
            if self.seconds > self.allowance or self.view._is_cell_waiting:
                raise NotYet
            moved = time.monotonic()
            if key not in known:
                CanvasView.publish(double)
                known[key] = {name: getattr(double, name) for name in _SHOWN}
            self.pages.append({"key": key, "before": before, "changes": _changes(known.get(before or ""), known[key])})
            self.seconds += time.monotonic() - began
            self.is_slow = time.monotonic() - moved > _SLOW_PAGE
        self.links.setdefault(key, [None] * len(self.moves))


def _changes(old: Any, new: Any) -> Data | list[Any]:
    """What makes one piece of a page into another: a list of just the new one, or the changes of its items."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return {key: _changes(old[key], item) for key, item in new.items() if item != old[key]}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > 0 and isinstance(new[0], dict):
        return {str(at): _changes(old[at], item) for at, item in enumerate(new) if item != old[at]}
    return [new]
