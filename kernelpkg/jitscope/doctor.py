"""`jitscope doctor`: what this installation can do, and what to install for the rest."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import platform
import re

import numpy as np

from jitscope.devices import get_device
from jitscope.devices.cuda import Cuda, card_count
from jitscope.errors import Error, how_to_install
from jitscope.runtime.tasks.launchers import core_count

_PACKAGES = ("jitscope", "numpy", "scipy", "onnx", "jupyterlab", "anywidget")
_EXTRAS = {
    "torch": ("torch", "loading PyTorch models"),
    "ort": ("onnxruntime", "running models in onnxruntime, its passes, and rare ONNX ops"),
    "jax": ("jax", "JAX functions"),
    "openvino": ("openvino", "OpenVINO models"),
    "litert": ("ai_edge_litert", ".tflite models"),
    "compile": ("llvmlite", "the static executor's compiled kernels"),
    "dask": ("distributed", 'engine="dask"'),
}
_ORT_BUILDS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino", "onnxruntime-qnn")


def _distribution(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _version(package: str) -> str:
    return _distribution(package) or ("present" if importlib.util.find_spec(package) else "not installed")


def _card(index: int) -> str:
    """A card's name, once a kernel has been compiled and has run on it."""
    try:
        card = get_device(f"cuda:{index}")
        assert isinstance(card, Cuda)
        with card.chosen():
            ones = card.upload(np.ones((2, 2), np.float32))
            card.download(ones @ ones + 1)
        return card.description
    except Error as error:
        return str(error)
    except Exception as error:  # CuPy has classes of its own for a missing library or compiler
        return f'a kernel failed ({error}). Install the CUDA libraries with the [ctk] extra, as in "cupy-cuda12x[ctk]".'


def _devices() -> dict[str, str]:
    try:
        cards = {f"cuda:{index}": _card(index) for index in range(card_count())}
    except Error as error:
        cards = {"cuda": str(error)}
    return {"cpu": f"{core_count()} cores", **cards, "sim:N": "simulated, on the CPU"}


def _graphviz() -> str:
    try:
        from jitscope.draw.layout.positions import render

        found = re.search(rb"graphviz version (\S+)", render("digraph { a -> b }", "svg"))
    except (Error, ImportError) as error:
        return f"{error} Install it with: pip install graphviz pygraphviz"
    return f"{found[1].decode() if found else 'present'}, lays out a graph"


def _onnxruntimes() -> dict[str, str]:
    """Its builds all install one module, so the last one overwrites parts of the others."""
    found = [name for name in _ORT_BUILDS if _distribution(name)]
    if len(found) < 2:
        is_there = found and importlib.util.find_spec("onnxruntime")
        return {"ort": f"{found[0]} {_distribution(found[0])}"} if is_there else {}
    mend = f"pip uninstall {' '.join(found)} && pip install {found[1]}"
    return {"ort": f"{' and '.join(found)} are installed over each other. Keep one: {mend}"}


def doctor() -> int:
    """Print the report. Whatever is missing is told there, so the status is 0."""
    extras = {
        extra: f"{package} {_version(package)}"
        + ("" if importlib.util.find_spec(package) else f". It is for {use}. {how_to_install(extra)}")
        for extra, (package, use) in _EXTRAS.items()
    }
    sections = {
        "Packages": {"Python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}},
        "Devices": _devices(),
        "Extras": extras | _onnxruntimes(),
        "Drawing": {"Graphviz": _graphviz()},
    }
    for title, lines in sections.items():
        print(title, *(f"  {name:<12}{text}" for name, text in lines.items()), sep="\n")
    return 0
