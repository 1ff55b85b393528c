"""The suite's options, and how it is spread over the cores. It needs no plugin: see `pytest_ignore_collect`."""

import gc
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

TESTS = Path(__file__).parent
SLOW_FOLDERS = [TESTS / "browser", TESTS / "tutorials", TESTS / "models", TESTS / "outside"]
"""Every test in these is marked slow. The one that takes longest comes first."""
MOST_WORKERS = 4  # each collects the whole suite and loads torch


def pytest_addoption(parser, pluginmanager):
    if not pluginmanager.has_plugin("timeout"):
        parser.addini("timeout", "has no effect without pytest-timeout")
    parser.addoption("--programs", type=int, default=200, help="how many generated programs the property tests try")
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips, unless it is marked gpu")


def _is_worker(config):
    return hasattr(config, "workerinput")


def _gains_from_workers(config):
    """Single files start sooner without workers, `-s` needs the terminal, and there is only one card."""
    has_folder = any((config.invocation_params.dir / argument).is_dir() for argument in config.args)
    return has_folder and config.option.capture != "no" and config.option.markexpr != "gpu"


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Run folders on several cores, unless `-n` says otherwise. `addopts` cannot ask for it where xdist is absent."""
    option = config.option
    if config.pluginmanager.has_plugin("xdist") and not _is_worker(config):
        if option.numprocesses is None and _gains_from_workers(config):
            option.numprocesses, option.maxprocesses = "auto", option.maxprocesses or MOST_WORKERS
        if option.numprocesses:
            if option.dist == "no":
                option.dist, option.loadscopereorder = "loadfile", False
            for library in ("OMP", "OPENBLAS", "MKL"):  # the workers inherit these, and so do their kernels
                os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    return (yield)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A worker takes a file at a time, and all of tests/browser at once, so that no shared fixture is made twice."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduler(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return "browser" if nodeid.startswith("tests/browser/") else super()._split_scope(nodeid)

    return Scheduler(config, log) if config.option.dist == "loadfile" else None


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` is for machines that have a card but none of the packages that the other tests import."""
    marks = config.getoption("markexpr")
    has_gpu_tests = ("test_devices", "devices", "tests", "dialects", "test_onnx_nodes", "test_torch_ops")
    if marks == "gpu" and not collection_path.name.startswith(has_gpu_tests):
        return True
    if marks == "not slow" and collection_path in SLOW_FOLDERS:
        return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent in SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)
    if _is_worker(config):  # the long files go first, so that the workers end together
        slow_files = {item.path for item in items if item.get_closest_marker("slow")}
        ranks = {folder: rank for rank, folder in enumerate(SLOW_FOLDERS)}
        items.sort(key=lambda item: (ranks.get(item.path.parent, len(ranks)), item.path not in slow_files))


@pytest.fixture(scope="module", autouse=True)
def _frozen_heap():
    """Hide what earlier files left from the garbage collector, which would walk torch and all tests at each turn."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def interruptible():
    """A shell starts background jobs with SIGINT ignored, and then nothing could interrupt the test or its children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def pytest_terminal_summary(terminalreporter):
    """Give one line for each reason to skip. With `-rs`, pytest lists each place instead."""
    skipped = terminalreporter.stats.get("skipped", ())
    if not skipped or terminalreporter.hasopt("s"):
        return
    reasons = Counter(" ".join(report.longrepr[2].removeprefix("Skipped: ").split()) for report in skipped)
    terminalreporter.section("skipped (-rs lists the places)")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5}  {reason}")


def _refuse_skip(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _refuse_skip(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)
