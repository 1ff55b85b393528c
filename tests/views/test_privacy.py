"""An exported view holds only each op's statement and no absolute path, and a served one answers only its own page."""

import http.client
import json
import threading
from pathlib import Path

import numpy as np
import pytest

import jitscope as jit
from jitscope.base.statements import statement_in
from jitscope_widgets.offline.paths import json_without_paths, without_paths
from jitscope_widgets.server import Server
from support.views import export

X = np.ones((2, 3))


def noted(x, y):
    _above = "SECRET above"
    z = np.log(x - 2)  # SECRET beside
    _below = "SECRET below"
    return z @ y


def own_rule():
    def pattern(x):
        _note = "SECRET in a rule"
        return np.log(x)

    return jit.rule(pattern, lambda x: np.log2(x))


def failed():
    debugger = jit.debug(jit.script(noted), (X + 2, X))
    debugger.resume()
    return debugger


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: jit.script(noted),
        lambda: jit.diff(jit.script(noted), jit.script(lambda x, y: x @ y)),
        lambda: jit.compare(jit.script(noted), jit.script(lambda x, y: np.log(x) @ y), (X + 2, X.T)),
        lambda: jit.first_nonfinite(jit.script(noted), (X, X.T)),
        lambda: jit.optimize(jit.script(noted), [own_rule()]).history,
        lambda: jit.profile(jit.script(noted), (X + 2, X.T)),
        failed,
    ],
    ids=["graph", "diff", "compare", "nonfinite", "history", "profile", "error"],
)
def test_a_file_holds_only_statements_and_no_path(make, tmp_path):
    page, recording = export(make(), tmp_path)
    content = page + json.dumps(recording)
    assert "z = np.log(x - 2)" in content and "test_privacy.py" in content
    assert "SECRET" not in content and json.dumps(str(Path(__file__).parent))[1:-1] not in content


def test_a_path_in_a_name_or_an_attribute_is_cut(tmp_path):
    graph = jit.parse(
        'graph "/home/someone/m.onnx"(%x) { %y = acme::Read[at="/home/someone/k"](%x) as "/mnt/conv/Conv" return %y }'
    )
    page, recording = export(graph, tmp_path)
    content = page + json.dumps(recording)
    assert "someone" not in content and "/mnt/conv/Conv" in content


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('File "/lab/ann/net.py", line 3', 'File "net.py", line 3'),
        ("failed\n  /home/some one/my work/net.py, line 3", "failed\n  net.py, line 3"),
        ("/home/someone/a.py and /home/someone/b.py in block/0", "a.py and b.py in block/0"),
        ("There is no /mnt/x1/m.onnx.data.", "There is no m.onnx.data."),
        ("in /home/Someone, or /mnt/disk/cache/", "in …, or …"),
        (r"C:\Program Files (x86)\Ann\net.py, line 3", "net.py, line 3"),
        (r"'D:\\work\\cache' and \\server\share\m.onnx", "'…' and m.onnx"),
        ("file:///lab/ann/notes", "…"),
        *(
            (same, same)
            for same in (
                "/encoder/layer.0/Add",
                "%/mnt/conv/Conv_output_0 = /mnt/conv/Conv",
                "a / b / c, x/y/z.py",
                "https://example.org/docs/a.json",
                '<g><path d="M0,0"/></g>',
            )
        ),
    ],
)
def test_what_counts_as_a_path(text, kept):
    assert without_paths(text) == kept
    assert json.loads(json_without_paths(json.dumps({"a": ['"', text, 1]}))) == {"a": ['"', kept, 1]}


@pytest.mark.parametrize(
    ("line", "statement"),
    [
        ("y = f(x)  # a; b", "y = f(x)"),
        ('y = f(\'#;\', "\\"#")', 'y = f(\'#;\', "\\"#")'),
        ("y = f(x);  # note", "y = f(x)"),
        ("key = 'a'; y = f(x)", ""),
    ],
)
def test_a_line_is_cut_to_its_statement(line, statement):
    assert statement_in(line) == statement


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_live_viewer_refuses_a_foreign_host_or_origin(method):
    with Server(jit.show(jit.script(lambda x: x + 1))) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        port = server.server_address[1]

        def status(**headers):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            body = json.dumps({"view": "", "known": {}}).encode() if method == "POST" else None
            connection.request(method, server.path, body, headers)
            with connection.getresponse() as response:
                response.read()
                return response.status

        try:
            assert status() == status(Origin=f"http://127.0.0.1:{port}") == 200
            assert status(Host="localhost:9", Origin="http://localhost:9") == 200
            for host in (f"other.example:{port}", "localhost.other.example", "127.0.0.1@other.example"):
                assert status(Host=host) == status(Host=host, Origin=f"http://{host}") == 403
            for origin in ("http://other.example", "null", "http://127.0.0.1:9"):
                assert status(Origin=origin) == 403
        finally:
            server.shutdown()
