"""The HTML around a recording."""

from __future__ import annotations

import base64
import contextlib
import gzip
import html

from jitscope.base.progress import Progress, silent
from jitscope_widgets.frame import bundle
from jitscope_widgets.frame.view import View
from jitscope_widgets.offline.paths import json_without_paths, without_paths
from jitscope_widgets.offline.recorder import Recorder

_WITHHELD = (
    "It holds no weights: of an array with more than four elements or more than one axis, it has only the type, the "
    "range, the mean and a histogram."
)
_BODY = """<main><noscript><p>{sentence}</p><p>The view needs JavaScript.</p></noscript></main>
<footer>{about}</footer>
<script id="recording" type="application/gzip;base64">{recording}</script>
<script type="module">{script}</script>"""


def to_html(view: View, progress: Progress = silent, *, borrowed: bool = True) -> bytes:
    """The file of a view as it stands. One that is not `borrowed` is used up, which saves making a twin of it."""
    with contextlib.closing(view.twin()) if borrowed else contextlib.nullcontext(view) as twin:
        recorder = Recorder(twin, view, progress)
        recording = json_without_paths(recorder.record())
        held = [
            "names, ops, shapes, attributes, small constants and the statement that each op came from",
            *twin.embeds(),
        ]
    about = f"<p>Made by jitscope. This file holds {html.escape('; '.join(held))}. {_WITHHELD}</p>"
    if recorder.omissions:
        about += f"<p><b>Left out, to keep it small:</b> {html.escape('; '.join(recorder.omissions))}.</p>"
    sentence = html.escape(without_paths(recorder.sentence))
    body = _BODY.format(
        sentence=sentence,
        about=about,
        recording=base64.b64encode(gzip.compress(recording.encode(), 6, mtime=0)).decode(),
        script=bundle.script("file.js"),
    )
    return bundle.document(sentence, body).encode()
