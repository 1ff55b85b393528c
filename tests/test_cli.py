"""The `jitscope` command. tests/browser starts the real `jitscope lab`."""

import os
import shutil

import nbformat
import pytest

from jitscope import cli


def test_tutorials_are_copied_and_edits_are_kept(tmp_path):
    first = cli.copy_tutorials(tmp_path / "tutorials")
    assert first.name == "01-tour.ipynb"
    notebook = nbformat.read(first, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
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
