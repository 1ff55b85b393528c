"""The `jitscope` command. tests/browser starts the real `jitscope lab`."""

import io
import json
import os
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest

import jitscope as jit
from jitscope import cli


def test_tutorials_are_copied_and_edits_are_kept(tmp_path):
    first = cli.copy_tutorials(tmp_path / "tutorials")
    assert first.name == "01-tour.ipynb"
    notebook = nbformat.read(first, as_version=4)
    nbformat.validate(notebook)
    assert any(cell.get("outputs") for cell in notebook.cells)
    first.write_text("edited")
    assert cli.copy_tutorials(tmp_path / "tutorials").read_text() == "edited"


def test_a_wheel_has_its_tutorials_inside_the_package(tmp_path, monkeypatch):
    package = tmp_path / "site-packages/jitscope"
    (package / "tutorials").mkdir(parents=True)
    (package / "tutorials/01-a.ipynb").write_text("shipped")
    monkeypatch.setattr(cli, "__file__", str(package / "cli.py"))
    assert cli.copy_tutorials(tmp_path / "copy").read_text() == "shipped"
    shutil.rmtree(package / "tutorials")
    with pytest.raises(cli.Error, match="no tutorials"):
        cli.copy_tutorials(tmp_path / "copy")


@pytest.mark.parametrize(
    ("user", "further", "ours"),
    [
        (1000, ["--port", "9000"], ["--LabApp.default_url=/lab/tree/a%20b/01.ipynb"]),
        (0, [], ["--LabApp.default_url=/lab/tree/a%20b/01.ipynb", "--allow-root"]),
        (0, ["--allow-root", "--LabApp.default_url=/lab"], []),
        (1000, ["--notebook-dir=a b"], ["--LabApp.default_url=/lab/tree/01.ipynb"]),
        (1000, ["--ServerApp.root_dir", "elsewhere"], []),
    ],
)
def test_lab_hands_on_its_arguments(tmp_path, monkeypatch, user, further, ours):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: user, raising=False)
    assert cli.lab_arguments(tmp_path / "a b/01.ipynb", further) == [*ours, *further]


def test_show_draws_a_file(tmp_path, capsys):
    (tmp_path / "graph.txt").write_text("graph f(%x) { %y = tanh(%x) return %y }")
    assert cli.main(["show", str(tmp_path / "graph.txt"), "-o", str(tmp_path / "graph.svg")]) == 0
    assert ">tanh<" in (tmp_path / "graph.svg").read_text()
    assert "graph.svg" in capsys.readouterr().out


def test_trouble_is_one_message_and_status_2(tmp_path, capsys):
    assert cli.main(["show", str(tmp_path / "absent.onnx"), "-o", str(tmp_path / "out.svg")]) == 2
    error = capsys.readouterr().err
    assert "absent.onnx" in error and "Traceback" not in error


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = '<ir_version: 10, opset_import: ["" : 21]> m (float[N] x) => (float[N] y)'
    (tmp_path / "a.txt").write_text(head + "{ e = Constant<value = float {1e-9}>() s = Add(x, e) y = Log(s) }")
    (tmp_path / "b.txt").write_text(head + "{ y = Log(x) }")
    return ["a.txt", "b.txt"]


@pytest.mark.parametrize("command", ["diff", "compare"])
def test_the_status_says_same_different_or_trouble(command, pair, capsys):
    assert cli.main([command, "a.txt", "a.txt"]) == 0
    assert cli.main([command, *pair, "-o", "out.svg"]) == 1
    assert ">Log<" in Path("out.svg").read_text()
    assert cli.main([command, "a.txt", "absent.onnx"]) == 2
    assert "Add" in capsys.readouterr().out
    with pytest.raises(SystemExit) as stop:
        cli.main([command, "--help"])
    assert stop.value.code == 0 and "2 for trouble" in " ".join(capsys.readouterr().out.split())


def test_a_crash_is_trouble_and_not_a_difference(pair, monkeypatch, capsys):
    monkeypatch.setattr(cli.jitscope, "diff", lambda a, b: 1 / 0)
    assert cli.main(["diff", *pair]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_json_is_all_that_goes_to_stdout(pair, capsys, monkeypatch):
    monkeypatch.setattr(cli, "PATIENCE", 0)
    cli.main(["diff", *pair, "--json", "-o", "out.dot"])
    (change,) = json.loads(capsys.readouterr().out)["changes"]
    assert (change["kind"], change["before"][-1]["op"]) == ("removed", "onnx::Add")
    cli.main(["compare", *pair, "--json"])
    out, err = capsys.readouterr()
    found = json.loads(out, parse_constant=pytest.fail)
    assert (found["ok"], found["node"]["name"], found["tried"][-1]) == (False, "s", "zeros")
    assert found["differences"][-1]["rows"][0]["after"] == "-inf"
    assert "Trying zeros (2 of" in err


def test_a_saved_case_runs_again_from_its_files(pair, capsys):
    assert cli.main(["compare", *pair, "--save", "case"]) == 1
    capsys.readouterr()
    assert cli.main(["compare", "case/before.onnx", "case/after.onnx", "--inputs", "case/inputs.npz"]) == 1
    assert "with the given inputs" in capsys.readouterr().out


def test_inputs_go_by_position_too_and_bad_ones_are_trouble(pair, capsys):
    np.savez("x.npz", np.zeros(2, np.float32))
    assert cli.main(["compare", *pair, "--inputs", "x.npz"]) == 1
    np.savez("x.npz", wrong=np.zeros(2, np.float32))
    np.savez("pickled.npz", x=np.array([{}]))
    for name, words in [("x.npz", "no input named"), ("a.txt", "np.savez"), ("pickled.npz", "plain"), ("no", "read")]:
        assert cli.main(["compare", *pair, "--inputs", name]) == 2
        assert words in capsys.readouterr().err


def test_a_diff_is_written_to_a_pipe_that_has_no_arrows(tmp_path, monkeypatch):
    for name, op in (("a", "tanh"), ("b", "exp")):
        (tmp_path / name).write_text(f"graph f(%x) {{ %y = {op}(%x) return %y }}")
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert cli.main(["diff", str(tmp_path / "a"), str(tmp_path / "b")]) == 1
    assert b"tanh \\u2192 exp" in pipe.buffer.getvalue()


def test_costs_are_listed_and_inputs_settle_the_open_sizes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    weight = np.ones((8, 4), np.float32)
    jit.export(jit.load(jit.script(lambda x: np.tanh(x @ weight)), ("f32[N,8]",)), "model.onnx")
    assert cli.main(["costs", "model.onnx"]) == 0
    sentence, heading, row = capsys.readouterr().out.splitlines()
    assert "32 parameters." in sentence and heading.split() == ["Parameters", "Node"] and row.split()[0] == "32"
    np.savez("x.npz", np.ones((5, 8), np.float32))
    assert cli.main(["costs", "model.onnx", "--inputs", "x.npz", "--json", "-o", "costs.html"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["macs"] == sum(each["macs"] for each in found["nodes"].values()) == 5 * 8 * 4
    assert "160 multiply-accumulates" in Path("costs.html").read_text()
