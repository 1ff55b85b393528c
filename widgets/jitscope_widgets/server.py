"""Serves the live view of an object to a browser, with no notebook. Each tab gets a view of its own.

It listens on loopback, and answers only with its token, under a loopback name, and to its own page.
"""

from __future__ import annotations

import base64
import hmac
import html
import http.server
import json
import re
import secrets
import threading
from typing import Any

from jitscope_widgets.frame import bundle
from jitscope_widgets.frame.panels import Data
from jitscope_widgets.frame.view import View

_LONGEST_REQUEST = 1 << 24
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
"""With any port, since a tunnel may forward another."""
_STATE = (
    "_header",
    "_picture",
    "_marks",
    "_found",
    "_error",
    "_top",
    "_left",
    "_right",
    "_bottom",
    "_center",
    "_guest",
    "_here",
    "_ahead",
)


class Server(http.server.ThreadingHTTPServer):
    def __init__(self, view: View) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.view, self.path = view, f"/?token={secrets.token_hex(24)}"
        self.url = f"http://127.0.0.1:{self.server_address[1]}{self.path}"
        self._lock = threading.Lock()
        self._tabs: list[View] = []

    def page(self) -> str:
        body = f'<main></main><script type="module">{bundle.script("served.js")}</script>'
        return bundle.document(html.escape(self.view._sentence()), body)

    def _open_tab(self) -> View:
        """Actions name parts by their numbers in one picture, so two pages cannot share a view."""
        self._tabs.append(self.view._remake() if self._tabs else self.view)
        return self._tabs[-1]

    def _find(self, model_id: str) -> View:
        views = (view for tab in self._tabs for view in (tab, tab.guest) if view is not None)
        return {view.model_id: view for view in views}[model_id]

    def reply(self, request: Data) -> Data:
        """Carry out an action, and give the parts of the state that differ from what the page has."""
        with self._lock:
            view = self._find(request["view"]) if request["view"] else self._open_tab()
            download = view.answer(request["action"]) if request.get("action") else None
            state = {name: getattr(view, name) for name in _STATE if hasattr(view, name)}
        known = {name: str(hash(json.dumps(item))) for name, item in state.items()}
        state = {name: item for name, item in state.items() if request["known"].get(name) != known[name]}
        file = {"download": download[0], "content": base64.b64encode(download[1]).decode()} if download else {}
        return {"state": state, "known": known, **file}


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        if self._is_allowed():
            self._send("text/html", self.server.page())

    def do_POST(self) -> None:
        if self._is_allowed():
            try:
                length = min(max(int(self.headers["Content-Length"]), 0), _LONGEST_REQUEST)
                reply = self.server.reply(json.loads(self.rfile.read(length)))
            except (ValueError, TypeError, KeyError, AttributeError):
                self.send_error(400)
            else:
                self._send("application/json", json.dumps(reply))

    def _is_allowed(self) -> bool:
        hosts, origins = self.headers.get_all("Host", []), self.headers.get_all("Origin", [])
        if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0]):
            problem = "The view answers only as 127.0.0.1 or localhost"
        elif any(origin != f"http://{hosts[0]}" for origin in origins):
            problem = "The view answers no other site's page"
        elif not hmac.compare_digest(self.path.encode(), self.server.path.encode()):
            problem = "Open the whole address that jitscope printed, with its token"
        else:
            return True
        self.send_error(403, explain=problem)
        return False

    def _send(self, kind: str, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal stays quiet, and the token stays out of logs."""
