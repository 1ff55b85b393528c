"""The `jitscope` command."""

from __future__ import annotations

import argparse
import io
import os
import re
import shutil
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

import jitscope
from jitscope.base.files import check_target, read_arrays
from jitscope.checks.report import printing
from jitscope.display import PICTURES, serve
from jitscope.doctor import doctor
from jitscope.errors import ArgumentError, Error
from jitscope.importers.formats import is_torch_file
from jitscope.ir.graph import Names
from jitscope.passes.history import portable

TUTORIALS = "jitscope-tutorials"
TROUBLE = 2
_STATUSES = {"agree": 0, "differ": 1, "unknown": TROUBLE}
INTERRUPTED = 130
PATIENCE = 2.0
"""Seconds before, and between, the lines of progress that go to a log."""
_MODEL_HELP = "anything that jit.load reads, such as an .onnx file"
_OUTPUT_HELP = "a file for the picture, in any format that jit.export writes, such as .html or .svg"
_PRECISION_STATUS = "The status is 0 if the outputs are equal or the repair was written, 1 if not, and 2 for trouble."


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows is cp1252, which has no arrows
    parser = _parser()
    options, further = parser.parse_known_args(argv)
    if further and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(further)}")
    try:
        if options.command == "lab":
            return _lab(further)
        with _Progress() as progress, warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: progress.say(f"jitscope: {message}")
            _check_targets(options)
            return options.run(options, progress)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Error as error:
        message = re.sub(r"(\S{200})\S{100,}(\S{60})", r"\1…\2", f"jitscope: {error}")
        print(message.replace("load it with strict=False", "use `jitscope show`"), file=sys.stderr)
    except Exception:  # Python's own status would be 1, which here says that the graphs differ
        traceback.print_exc()
    return TROUBLE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jitscope", description="A debugger for computation graphs, in Jupyter.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str, epilog: str | None = None, run: Any = None) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=about, description=about, epilog=epilog)
        made.set_defaults(run=run)
        return made

    about_lab = f"copy the tutorials to ./{TUTORIALS} and open the first in JupyterLab"
    command("lab", about_lab, "Further arguments go to JupyterLab.")
    show = command("show", "open a model in the browser, or draw it to a file", run=_show)
    show.add_argument("file", metavar="FILE", help=_MODEL_HELP)
    show.add_argument("-o", "--output", metavar="OUT", help=_OUTPUT_HELP)

    statuses = "The status is 0 if the {} are the same, 1 if they differ, and 2 for trouble or if that is unknown."
    diff = command("diff", "list what changed between two models", statuses.format("graphs"), _diff)
    compare = command("compare", "run two models, and find where results part", statuses.format("results"), _compare)
    for each in (diff, compare):
        each.add_argument("before", metavar="A", help=_MODEL_HELP)
        each.add_argument(
            "after",
            metavar="B",
            help="the model to hold against it"
            + (", a trace, or an .npz file of its values" if each is compare else ""),
        )
        each.add_argument("-o", "--output", metavar="OUT", help=_OUTPUT_HELP)
        each.add_argument("--json", action="store_true", help="print all that was found as JSON")
    diff.add_argument("--full", action="store_true", help="print the nodes of each change, too")
    compare.add_argument("--inputs", metavar="X.npz", help="inputs of A to try first, by name or as arr_0, arr_1, ...")
    compare.add_argument(
        "--executor",
        metavar="NAME[,NAME]",
        help="such as simple, onnxruntime, openvino or torch; one for both models, or one for each",
    )
    compare.add_argument("--inputs-b", metavar="X.npz", help="inputs of B, where they are not those of A")
    compare.add_argument("--outputs", metavar="NAME[,NAME]", help="the names or positions of A's outputs to compare")
    compare.add_argument("--batches", metavar="X.npz", nargs="+", default=[], help="further sets of inputs of A")
    compare.add_argument("--max-error", type=float, metavar="E", help="a gate: the most error in any output")
    compare.add_argument(
        "--min-top1", type=float, metavar="SHARE", help="a gate: the least share of rows with A's top-1"
    )
    compare.add_argument(
        "--max-kl", type=float, metavar="KL", help="a gate: the most KL divergence, as a mean over rows"
    )
    compare.add_argument("--generate", type=int, metavar="N", help="decode N steps from the prompt in --inputs")
    compare.add_argument("--state", metavar="IN=OUT[,IN=OUT]", help="with --generate, the outputs that are fed back")
    compare.add_argument("--backward", action="store_true", help="compare the gradients too")
    compare.add_argument("--no-edge-values", action="store_true", help="try only --inputs, or one random set")
    compare.add_argument("--rtol", type=float, help="the relative tolerance; by default it follows the dtype")
    compare.add_argument("--atol", type=float, help="the absolute tolerance")
    compare.add_argument("--seed", type=int, default=0, help="for made-up inputs and random ops")
    compare.add_argument("--save", metavar="CASE", help="a folder or a .zip file for the smallest failing pair")
    precision = command(
        "precision",
        "rank the places at which float16 or int8 hurts a model, and repair it",
        _PRECISION_STATUS,
        _precision,
    )
    precision.add_argument("before", metavar="A", help="the reference: " + _MODEL_HELP)
    precision.add_argument("after", metavar="B", help="its converted form")
    precision.add_argument(
        "--inputs", metavar="X.npz", required=True, help="inputs of A, by name or as arr_0, arr_1, ..."
    )
    precision.add_argument(
        "--executor", metavar="NAME", help="who runs the models; by default onnxruntime for a quantized one"
    )
    precision.add_argument(
        "--repair", metavar="ERROR", type=float, help="put back sites until the error is at most this"
    )
    precision.add_argument("--min-top1", type=float, metavar="SHARE", help="or until this share of rows has A's top-1")
    precision.add_argument("--max-kl", type=float, metavar="KL", help="or until the mean KL is at most this")
    precision.add_argument("-o", "--output", metavar="OUT", help="an .onnx file for the repaired model; else a picture")
    precision.add_argument("--json", action="store_true", help="print all that was found as JSON")
    optimize = command("optimize", "optimize a model, and write it or a view of its passes", run=_optimize)
    optimize.add_argument("file", metavar="FILE", help=_MODEL_HELP)
    optimize.add_argument(
        "--by", metavar="NAME", help="onnxruntime, onnxscript, onnxslim, torchscript or openvino; by default jitscope"
    )
    optimize.add_argument("-o", "--output", metavar="OUT", help="an .onnx or .jitscope file, or a view")
    history = command(
        "history",
        "list the passes between a compiler's dumps",
        statuses.format("results, or with no --check the graphs,"),
        _history,
    )
    history.add_argument("files", metavar="FILE", nargs="+", help="models in order, or one TorchScript log")
    history.add_argument("--check", action="store_true", help="run them, and name the first that changes the results")
    history.add_argument("--inputs", metavar="X.npz", help="inputs to try first")
    history.add_argument("-o", "--output", metavar="OUT", help=_OUTPUT_HELP)
    history.add_argument("--json", action="store_true", help="print all that was found as JSON")
    costs = command("costs", "count a model's parameters, multiply-accumulates and bytes", run=_costs)
    costs.add_argument("file", metavar="FILE", help=_MODEL_HELP)
    costs.add_argument("--inputs", metavar="X.npz", help="inputs that settle the sizes, the branches and the loops")
    costs.add_argument("-o", "--output", metavar="OUT", help=_OUTPUT_HELP)
    costs.add_argument("--json", action="store_true", help="print the totals and each node's figures as JSON")
    for each in (compare, history):
        each.add_argument("--allow-unchecked", action="store_true", help="pass even if no trial reached some change")
    for each in (show, diff, compare, precision, optimize, history, costs):
        each.add_argument("--open", action="store_true", help="open a live view in the browser, until Ctrl-C")
        each.add_argument("--trust", action="store_true", help="let torch open .pt and .pt2 files, and run their code")
    command("doctor", "report the devices, the extras and Graphviz", run=lambda options, progress: doctor())
    return parser


class _Progress:
    """Says on stderr what is being done: in one line on a terminal, and elsewhere once the work has proved long."""

    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._quiet_until = time.monotonic() + PATIENCE

    def __call__(self, what: str, done: int = 0, total: int = 1) -> None:
        text = f"{what} ({done + 1} of {total})" if total > 1 else what
        if self._in_place:
            print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() >= self._quiet_until:
            print(text, file=sys.stderr, flush=True)
            self._quiet_until = time.monotonic() + PATIENCE

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def say(self, text: str) -> None:
        self.clear()
        print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._in_place:
            self("")


def _check_targets(options: argparse.Namespace) -> None:
    models = {"show": [".onnx"], "precision": [".onnx"], "optimize": [".onnx", ".jitscope"]}
    if getattr(options, "output", None) is not None:
        check_target(options.output, (*PICTURES, *models.get(options.command, ())))
    elif options.command == "optimize" and not options.open:
        raise ArgumentError("Give -o OUT for the optimized model, or --open to see its passes.")
    if getattr(options, "save", None) is not None:
        check_target(options.save)


def _open(result: Any, progress: _Progress, json: bool = False) -> None:
    """The address goes to stdout, unless that holds JSON."""

    def announce(url: str) -> None:
        progress.clear()
        (progress.say if json else _answer)(f"The view is at {url}\nPress Ctrl-C to end.")

    progress("Drawing")
    serve(result, announce)


def _load(path: str, options: argparse.Namespace, progress: _Progress, *, strict: bool = True) -> jitscope.Graph:
    progress(f"Loading {path}")
    return jitscope.load(Path(path), strict=strict, trust=options.trust)


def _source(path: str, options: argparse.Namespace, progress: _Progress) -> Path | jitscope.Graph:
    """What a call is given for a file: its path, which other runtimes read themselves, or a trusted file's graph."""
    return _load(path, options, progress) if options.trust and is_torch_file(path) else Path(path)


def _export(result: Any, path: str, progress: _Progress) -> Path:
    progress(f"Writing {path}")
    written = jitscope.export(result, path)
    progress.clear()
    return written


def _answer(text: str) -> None:
    """A reader that has had enough, such as `head`, stops none of the remaining work."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show(options: argparse.Namespace, progress: _Progress) -> int:
    graph = _load(options.file, options, progress, strict=False)
    if options.output:
        print(f"Wrote {_export(graph, options.output, progress)}.")
    if options.open or not options.output:
        _open(graph, progress)
    return 0


def _diff(options: argparse.Namespace, progress: _Progress) -> int:
    graphs = [_load(path, options, progress, strict=False) for path in (options.before, options.after)]
    progress("Matching the graphs")
    diff = jitscope.diff(*graphs)
    progress.clear()
    _answer(printing.as_json(diff) if options.json else diff.text() if options.full else printing.as_text(diff))
    if options.output:
        print(f"Wrote {_export(diff, options.output, progress)}.", file=sys.stderr)
    if options.open:
        _open(diff, progress, options.json)
    return int(bool(diff.changes))


def _compare(options: argparse.Namespace, progress: _Progress) -> int:
    inputs = None if options.inputs is None else _read_inputs(options.inputs)
    executors = tuple(name.strip() or None for name in (options.executor or "").split(","))
    outputs = options.outputs and list(map(_name_or_position, options.outputs.split(",")))
    finding = jitscope.compare(
        _source(options.before, options, progress),
        _source(options.after, options, progress),
        inputs,
        executor=executors[0] if len(executors) == 1 else executors,  # type: ignore[arg-type]
        inputs_b=None if options.inputs_b is None else _read_inputs(options.inputs_b),
        batches=[_read_inputs(path) for path in options.batches],
        outputs=outputs,
        max_error=options.max_error,
        min_top1=options.min_top1,
        max_kl=options.max_kl,
        generate=options.generate,
        state=None if options.state is None else _read_state(options.state),
        backward=options.backward,
        allow_unchecked=options.allow_unchecked,
        rtol=options.rtol,
        atol=options.atol,
        seed=options.seed,
        edge_values=not options.no_edge_values,
        progress=progress,
    )
    progress.clear()
    _answer(printing.as_json(finding) if options.json else printing.as_text(finding))
    if options.save and finding.make_case is not None:
        print(f"Wrote {finding.save(options.save)}.", file=sys.stderr)
    if options.output:
        print(f"Wrote {_export(finding, options.output, progress)}.", file=sys.stderr)
    if options.open:
        _open(finding, progress, options.json)
    return _STATUSES[finding.verdict]


def _precision(options: argparse.Namespace, progress: _Progress) -> int:
    is_model = (options.output or "").lower().endswith(".onnx")
    goal = {"max_error": options.repair, "min_top1": options.min_top1, "max_kl": options.max_kl}
    if any(bound is not None for bound in goal.values()) != is_model:
        raise ArgumentError("--repair ERROR and -o OUT.onnx go together, as do --min-top1 and --max-kl.")
    inputs = _read_inputs(options.inputs)
    graphs = _load(options.before, options, progress), _load(options.after, options, progress)
    found = jitscope.precision(*graphs, inputs, executor=options.executor, progress=progress)
    progress.clear()
    _answer(printing.as_json(found) if options.json else printing.as_text(found))
    if options.output:
        result = found.repair(**goal, progress=progress) if is_model else found
        print(f"Wrote {_export(result, options.output, progress)}.", file=sys.stderr)
    if options.open:
        _open(found, progress, options.json)
    return int(not is_model and found.error > 0)


def _optimize(options: argparse.Namespace, progress: _Progress) -> int:
    progress(f"Optimizing {options.file}")
    graph = jitscope.optimize(_source(options.file, options, progress), by=options.by)
    assert graph.history is not None
    progress.clear()
    _answer(str(graph.history))
    suffix = Path(options.output or "").suffix.lower()
    if suffix == ".jitscope" and not graph.history.failure:
        portable(graph).save(options.output)
        print(f"Wrote {options.output}.", file=sys.stderr)
    elif suffix in PICTURES or (suffix == ".onnx" and not graph.history.failure):
        written = _export(graph if suffix == ".onnx" else graph.history, options.output, progress)
        print(f"Wrote {written}.", file=sys.stderr)
    if options.open:
        _open(graph.history, progress)
    return TROUBLE if graph.history.failure else 0


def _history(options: argparse.Namespace, progress: _Progress) -> int:
    inputs = None if options.inputs is None else _read_inputs(options.inputs)
    stages: Any = Path(options.files[0])  # a log
    if options.files[1:]:
        names = Names()
        stages = {names.claim(Path(path).stem): _source(path, options, progress) for path in options.files}
    progress("Matching the graphs")
    history = jitscope.history(stages)
    finding = None
    if options.check:
        finding = jitscope.check_rewrites(history, inputs, allow_unchecked=options.allow_unchecked, progress=progress)
    shown = history if finding is None else finding
    progress.clear()
    text = str(history) if finding is None else f"{history}\n{printing.as_text(finding)}"
    _answer(printing.history_as_json(history, finding) if options.json else text)
    if options.output:
        print(f"Wrote {_export(shown, options.output, progress)}.", file=sys.stderr)
    if options.open:
        _open(shown, progress, options.json)
    return int(bool(history.rewrites or history.failure)) if finding is None else _STATUSES[finding.verdict]


def _costs(options: argparse.Namespace, progress: _Progress) -> int:
    inputs = None if options.inputs is None else _read_inputs(options.inputs)
    graph = _load(options.file, options, progress)
    progress("Counting")
    found = jitscope.costs(graph, inputs)
    progress.clear()
    _answer(found.as_json() if options.json else found.text())
    if options.output:
        print(f"Wrote {_export(found, options.output, progress)}.", file=sys.stderr)
    if options.open:
        _open(found, progress, options.json)
    return 0


def _name_or_position(text: str) -> str | int:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _read_state(text: str) -> dict[str, str | int]:
    pairs = [each.partition("=")[::2] for each in text.split(",")]
    if not all(taken and given for taken, given in pairs):
        raise ArgumentError(f"--state is INPUT=OUTPUT, or several with commas between, and not {text!r}.")
    return {taken.strip(): _name_or_position(given.strip()) for taken, given in pairs}


def _read_inputs(path: str) -> tuple[np.ndarray, ...] | dict[str, np.ndarray]:
    arrays = read_arrays(path)
    in_order = [f"arr_{at}" for at in range(len(arrays))]
    return tuple(arrays[name] for name in in_order) if arrays.keys() == set(in_order) else arrays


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
