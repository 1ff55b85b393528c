"""The `jitscope` command."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jitscope
from jitscope.errors import ArgumentError, Error

TUTORIALS = "jitscope-tutorials"
TROUBLE = 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jitscope", description="A debugger for computation graphs, in Jupyter.")
    commands = parser.add_subparsers(dest="command", required=True)
    about_lab = f"copy the tutorials to ./{TUTORIALS} and open the first in JupyterLab"
    commands.add_parser("lab", help=about_lab, description=about_lab, epilog="Further arguments go to JupyterLab.")
    about_show = "draw a model or a graph to a file"
    show = commands.add_parser("show", help=about_show, description=about_show)
    show.add_argument("file", metavar="FILE", help="anything that jit.load reads, such as an .onnx file")
    show.add_argument("-o", "--output", metavar="OUT", required=True, help="an .svg, .png or .dot file")

    options, further = parser.parse_known_args(argv)
    try:
        if options.command == "lab":
            return _lab(further)
        if further:
            show.error(f"unrecognized arguments: {' '.join(further)}")
        print(f"Wrote {jitscope.export(jitscope.load(options.file), options.output)}.")
        return 0
    except Error as error:
        print(f"jitscope: {error}", file=sys.stderr)
        return TROUBLE


def _lab(further: list[str]) -> int:
    from jupyterlab.labapp import main as run_jupyterlab

    run_jupyterlab(lab_arguments(copy_tutorials(Path.cwd() / TUTORIALS), further))
    return 0


def copy_tutorials(folder: Path) -> Path:
    """Copy the tutorials that `folder` lacks, and give the first. Those that it has may hold the user's edits."""
    package = Path(__file__).resolve().parent
    shipped = package / "tutorials" if (package / "tutorials").is_dir() else package.parents[1] / "notebooks"
    notebooks = sorted(shipped.glob("*.ipynb"))
    if not notebooks:
        raise ArgumentError(f"This installation has no tutorials in {shipped}. Install jitscope again.")
    try:
        folder.mkdir(exist_ok=True)
        for notebook in notebooks:
            if not (folder / notebook.name).exists():
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as error:
        raise ArgumentError(f"Cannot copy the tutorials to {folder}: {error.strerror}.") from error
    return folder / notebooks[0].name


def lab_arguments(notebook: Path, further: list[str]) -> list[str]:
    """JupyterLab's arguments: the user's, and those of ours that the user's do not replace."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--notebook-dir", "--ServerApp.root_dir", dest="root", default=".")
    parser.add_argument("--LabApp.default_url", "--ServerApp.default_url", dest="url")
    parser.add_argument("--allow-root", action="store_true")
    parser.add_argument("--ServerApp.allow_root", dest="allow_root")
    given, _ = parser.parse_known_args(further)
    ours = []
    root, notebook = Path(given.root).expanduser().resolve(), notebook.resolve()
    if given.url is None and notebook.is_relative_to(root):
        ours.append(f"--LabApp.default_url=/lab/tree/{quote(notebook.relative_to(root).as_posix())}")
    if not given.allow_root and hasattr(os, "geteuid") and os.geteuid() == 0:
        ours.append("--allow-root")
    return [*ours, *further]


if __name__ == "__main__":
    sys.exit(main())
