"""The CPU time and the size of exported HTML files. Run it with PYTHONPATH=tests; arguments choose rows."""

import functools
import sys
import tempfile
import time
from pathlib import Path

import jitscope as jit
from support import shared_views
from support.models import minilm_inputs, minilm_path
from support.optimizers import by_onnxruntime


def main(chosen):
    with tempfile.TemporaryDirectory() as name:
        folder, model, inputs = Path(name), jit.load(minilm_path()), minilm_inputs()
        optimized = functools.cache(lambda: by_onnxruntime(minilm_path(), folder))
        rows = {
            "small": shared_views.diff,
            "graph": lambda: model,
            "diff": lambda: jit.diff(model, optimized()),
            "compare": lambda: jit.compare(model, optimized()),
            "debugger": lambda: jit.debug(model, inputs),
            "history": lambda: jit.optimize(model).history,
            "profile": lambda: jit.profile(model, inputs),
            "chains": lambda: jit.chains(model),
            "registry": jit.decompositions,
            "100k": lambda: shared_views.chain(100_000),
        }
        for row in chosen or rows:
            obj, start = rows[row](), time.process_time()
            size = jit.export(obj, folder / "view.html").stat().st_size
            print(f"{row:10} {time.process_time() - start:5.1f} s {size / 1e6:5.2f} MB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
