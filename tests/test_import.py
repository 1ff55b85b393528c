"""What `import jitscope` leaves for later. Each test has a new process, in which nothing has been loaded yet."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import jitscope as jit


def printed(code):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys, numpy as np, jitscope as jit\n{code}"], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def test_a_graph_is_read_and_run_without_the_checks_the_debugger_or_ml_dtypes():
    code = """
result = jit.SimpleExecutor(jit.parse("graph f(%x: f32[1]) { %y = negative(%x) return %y }"))(np.ones(1, "f"))
print(result, sorted({"ml_dtypes", "jitscope.checks", "jitscope.stepping", "jitscope.draw"} & set(sys.modules)))"""
    assert printed(code) == "[-1.] []"


def test_every_public_name_loads_and_stays_the_same_object():
    assert printed("print([x for x in jit.__all__ if getattr(jit, x) is not getattr(jit, x)])") == "[]"


@pytest.mark.parametrize("spelling", ["bfloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.float8_e4m3fn)], ids=repr)
def test_a_saved_graph_loads_ml_dtypes_if_it_names_one_of_them(spelling, tmp_path):
    jit.script(lambda x: x.astype(spelling)).graph.save(path := tmp_path / "cast.jitscope")
    code = f"print(repr(jit.SimpleExecutor(jit.load({str(path)!r}))(np.array([1.3]))))"
    assert printed(code) == repr(np.array([1.3]).astype(spelling))
