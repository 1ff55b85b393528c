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
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import traitlets

from jitscope.draw.layout.scene import Mark, Scene
from jitscope.draw.outline.parts import Outline, Part
from jitscope.stepping.preview import NotYet, Unforeseeable
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data

ONWARD, ASIDE = 24, 8
"""How many times the latest move is foreseen in a row, and how many times each of the others."""
_SLICE = 0.04  # seconds of looking ahead, after which the next action gets its turn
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
        self._acted_at = 0.0
        self._is_acting = self._is_cell_waiting = False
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
        self._here = {"era": self._era, "key": self._key(), "moves": list(self.moves())}

    def perform(self, action: Data) -> None:
        with self._busy:
            is_idle = self._is_cell_waiting and action["name"] == "look_ahead"  # so it must not prolong the wait
            self._action_thread, self._is_acting = threading.get_ident(), True
            try:
                self._perform(action)
            finally:
                self._acted_at = self._acted_at if is_idle else time.monotonic()
                self._is_acting = self._is_same_era = False

    def _perform(self, action: Data) -> None:
        if action["name"] == "look_ahead":
            self._ahead = self._look_ahead(**action["arguments"])
        elif action["name"] == "settle":
            self._is_same_era = True
            with self.hold_sync():
                self.publish()
            self.renew_still()
        elif action["name"] == "catch_up":
            with self._unpublished():
                for move in action["arguments"]["moves"]:
                    self._perform(move)
        else:
            if action in self.moves():
                self._latest_move, self._is_same_era = action, True
            super().perform(action)

    @contextlib.contextmanager
    def _unpublished(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _look_ahead(self, ticket: float, have: Sequence[str]) -> Data:
        """The pages around this one that the browser lacks, as many as one slice of time allows.

        `pages` has each as its changes from a page before it. `links` has all pages worth keeping, each with the keys
        that the moves lead to. `more` says whether asking again would give more.
        """
        reply: Data = {"ticket": ticket, "era": self._era, "pages": [], "links": {}, "more": False}
        if not (moves := self.moves()):
            return reply
        deadline = time.monotonic() + _SLICE
        onward = self._latest_move if self._latest_move in moves else moves[0]

        def learn(double: Self, before: str | None) -> str:
            nonlocal deadline
            if (key := double._key()) not in have and key not in reply["links"]:
                if deadline < 0:
                    raise Unforeseeable
                if (began := time.monotonic()) > deadline or self._is_cell_waiting:
                    raise NotYet
                if key not in self._pages:
                    CanvasView.publish(double)
                    self._pages[key] = {name: getattr(double, name) for name in _SHOWN}
                old = self._pages.get(before or "", {})
                changes = {name: new for name, new in self._pages[key].items() if new != old.get(name)}
                reply["pages"].append({"key": key, "before": before, "changes": changes})
                deadline = -1 if time.monotonic() - began > _SLOW_PAGE else deadline
            reply["links"].setdefault(key, [None] * len(moves))
            return key

        def walk(double: Self, key: str, move: Data) -> Iterator[float]:
            """Repeat a move. It yields how far along it is before each, so that all walks can take turns."""
            length = ONWARD if move == onward else ASIDE
            for done in range(length):
                yield done / length
                try:
                    before, key = key, learn(double := double._after(move), key)
                except Unforeseeable as reason:
                    reply["more"] |= isinstance(reason, NotYet)
                    return
                reply["links"][before][moves.index(move)] = key
                for at, other in enumerate(moves):  # for a turn on the way, which mostly leads to a page that it has
                    if other != move and key not in have:
                        with contextlib.suppress(Unforeseeable):
                            reply["links"][key][at] = double._after(other)._key()
                if key == before:
                    return

        try:
            with self.previewing() as start:
                here = learn(start, None)
                for _ in heapq.merge(*(walk(start, here, move) for move in moves)):
                    pass
        except (Exception, KeyboardInterrupt) as reason:  # if it is a fault, the real move will show it
            reply["more"] = isinstance(reason, NotYet)
        self._pages = {key: page for key, page in self._pages.items() if key in reply["links"]}
        return reply

    def _after(self, move: Data) -> Self:
        """A double that has made a move."""
        double = self.double()
        with double._unpublished():
            getattr(double, f"do_{move['name']}")(**move["arguments"])
        return double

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
