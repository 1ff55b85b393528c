"""Interrupts, broken pools, full disks, and input that is far too large."""

import concurrent.futures
import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import jitscope as jit
from jitscope import cli
from support import programs

INTERRUPTED = """
import faulthandler, os, random, signal, sys, threading, time
import numpy as np, jitscope as jit

def many(x, n):
    return sum([jit.wait(future) for future in [jit.fork(np.add, x, i) for i in range(n)]])

armed = threading.Semaphore(0)
def interrupt():
    while armed.acquire():
        time.sleep(random.random() / 500)
        os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt, daemon=True).start()
executors = [kind(jit.script(many)) for kind in (jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor)]
for count in range(int(sys.argv[1])):
    faulthandler.dump_traceback_later(25, exit=True)
    executor = executors[count % 3]
    try:
        armed.release()
        while True:
            executor(np.ones(1), 30)
    except KeyboardInterrupt:
        assert executor(np.ones(1), 4) == 10
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it sends SIGINT")
def test_a_run_survives_two_thousand_interrupts(tmp_path, interruptible):
    (tmp_path / "run.py").write_text(INTERRUPTED)
    done = subprocess.run([sys.executable, tmp_path / "run.py", "2000"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_pool_that_breaks_fails_the_run():
    with concurrent.futures.ThreadPoolExecutor(1, initializer=lambda: 1 / 0) as pool:
        future = jit.script(programs.sigmoid).run_async((np.ones(2),), launcher=pool)
        assert "did not run the task" in str(future.exception(30))


def test_a_full_disk_leaves_the_old_files(tmp_path, monkeypatch):
    graph = jit.trace(lambda x: np.exp(x), (np.ones(2),))
    finding = jit.compare(graph, jit.trace(lambda x: np.sin(x), (np.ones(2),)))
    writers = {"a.svg": lambda to: jit.export(graph, to), "t.json": jit.profile(graph, (np.ones(2),)).save}
    writers["c.zip"] = finding.save

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for name, write in writers.items():
        (tmp_path / name).write_text("old")
        with pytest.raises(jit.Error, match="No space"):
            write(tmp_path / name)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == dict.fromkeys(writers, "old")


def test_a_huge_declared_input_is_refused():
    graph = jit.parse("graph g(%x: f32[100000,100000,100]) { %y = exp(%x) return %y }")
    with pytest.raises(jit.Error, match="the limit is"):
        jit.compare(graph, graph)


def test_the_command_refuses_before_the_work_and_with_no_traceback(tmp_path, capsys):
    path = str(tmp_path / "g.jitscope")
    jit.trace(lambda x: x + 1, (np.ones(2),)).save(path)
    long = "n" * 70_000
    for arguments, words in [
        (["compare", path, path, "--seed", "-1"], "seed"),
        (["compare", "missing.onnx", path, "-o", "a.xyz"], "must end in"),
        (["diff", "missing.onnx", path, "-o", str(tmp_path / "no/a.html")], "no folder"),
        (["show", path, "-o", f"{long}.svg"], "too long"),
        (["show", long], "too long"),
    ]:
        assert cli.main(arguments) == 2
        message = capsys.readouterr().err
        assert words in message and "Traceback" not in message and len(message) < 2000


def test_a_name_of_70000_characters(tmp_path):
    long = "n" * 70_000
    a, b = (jit.parse(f"graph {long}(%{long}: f32[2]) {{ %y = {op}(%{long}) return %y }}") for op in ("exp", "sin"))
    a.save(tmp_path / "a.jitscope")
    assert jit.load(tmp_path / "a.jitscope").inputs[0].name == long
    for name in ("a.svg", "a.png", "a.html", "a.onnx"):
        jit.export(a, tmp_path / name)
    with pytest.raises(jit.Error, match="too long"):
        jit.compare(a, b).save(tmp_path / "case")
    for call in (a.save, jit.compare(a, b).save, jit.profile(a, (np.ones(2, "f"),)).save, jit.load):
        with pytest.raises(jit.Error):
            call(tmp_path / long)


@pytest.mark.slow
def test_a_closed_dask_client_is_an_error():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, dashboard_address=None, n_workers=1) as client:
        executor = jit.ParallelExecutor(jit.script(programs.sigmoid), engine="dask", client=client)
    with pytest.raises(jit.Error, match="client is closed"):
        executor(np.ones(2))
