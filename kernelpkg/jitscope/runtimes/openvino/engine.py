"""All calls of OpenVINO. They run in `CHILD`, but for those on a user's own objects."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.errors import ArgumentError, CannotRun, DeviceError, Error, how_to_install
from jitscope.importers.formats import head_of
from jitscope.ir.types import dtype_from_name
from jitscope.runtimes.child import Child
from jitscope.runtimes.session import RunFailed

CHILD = Child("OpenVINO")
PRECISION = "INFERENCE_PRECISION_HINT"
_RUNS = 6  # of a profile
_NEEDS_COUNTERS = 'Compile the model with {"PERF_COUNT": "YES"} to have its times. '
Settings = tuple[tuple[str, str], ...]


class Setup(NamedTuple):
    """A model's file, and how it is compiled. `session` keeps apart two sessions on a file that may have changed."""

    path: str
    device: str
    settings: Settings
    session: str

    def with_setting(self, name: str, value: str) -> Setup:
        return self._replace(settings=tuple((dict(self.settings) | {name: value}).items()))


def is_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


def require_openvino() -> None:
    if not is_installed():
        raise CannotRun(f"That needs OpenVINO. {how_to_install('openvino')}")


def is_network(source: Any) -> bool:
    """Whether it is a model's `.xml` file, or the content of one."""
    return re.match(rb"(?:\xef\xbb\xbf)?(?:\s|<\?[^>]*>|<!--.*?-->)*+<net\s", head_of(source), re.DOTALL) is not None


def is_live(source: Any) -> bool:
    """Whoever has a `Model` or a `CompiledModel` has imported OpenVINO, so it is not imported to find out."""
    return type(source).__module__.startswith("openvino.") and type(source).__name__ in ("Model", "CompiledModel")


def _library() -> Any:
    """Importing OpenVINO reports its use to Intel, unless the package that does so cannot be imported."""
    if "openvino" not in sys.modules:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@functools.cache
def _core() -> Any:
    return _library().Core()


@contextlib.contextmanager
def _failing_as(kind: type[Error], prefix: str = "") -> Iterator[None]:
    """OpenVINO's messages list each of its source files that an error has passed through, which is left out."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        text = re.sub(r"(?:Exception from|Check '.*' failed at) \S+:\d+:?", "", str(error))
        raise kind(f"{prefix}{' '.join(text.split())[:600]}") from None


def save(model: Any, path: str) -> None:
    """Write a `Model` as it is, with its weights in the `.bin` file beside `path`."""
    with _failing_as(ArgumentError, "OpenVINO cannot save the model: "):
        _library().serialize(model, path, path.removesuffix(".xml") + ".bin")


def convert(source: str, path: str) -> None:
    """Write the model that OpenVINO makes of an ONNX file."""
    save(_model(source), path)


def _model(path: str) -> Any:
    with _failing_as(CannotRun, "OpenVINO cannot read the model: "):
        return _core().read_model(path)


def _compile(model: Any, device: str, settings: Settings) -> Any:
    core, kind = _core(), re.split(r"[.:]", device)[0]
    if kind not in ("CPU", "AUTO", "HETERO", "MULTI", "BATCH") and not any(
        x.startswith(kind) for x in core.available_devices
    ):
        raise DeviceError(f"OpenVINO has no device {device!r}. It has {', '.join(core.available_devices)}.")
    with _failing_as(CannotRun, f"OpenVINO cannot compile the model for {device}: "):
        return core.compile_model(model, device, dict(settings))


_compiled: dict[Setup, Any] = {}


def compiled(setup: Setup) -> Any:
    if setup not in _compiled:
        _compiled[setup] = _compile(_model(setup.path), setup.device, setup.settings)
    return _compiled[setup]


def forget(session: str) -> None:
    for setup in [each for each in _compiled if each.session == session]:
        del _compiled[setup]


def precision_of(model: Any) -> str:
    """The type in which a compiled model computes its float32 ops, such as "bf16"."""
    with contextlib.suppress(RuntimeError):
        return str(model.get_property(PRECISION).get_type_name())
    with contextlib.suppress(RuntimeError):  # a device such as AUTO only chooses another, which has its defaults
        device = model.get_property("EXECUTION_DEVICES")[0].strip("()")
        return str(_core().get_property(device, PRECISION).get_type_name())
    return "f32"


def precision(setup: Setup) -> str:
    return precision_of(compiled(setup))


def infer(model: Any, feeds: Sequence[Any] | Mapping[str, Any], request: Any = None) -> list[np.ndarray]:
    """The outputs of a compiled model. Each run has a new request, and so starts from the model's first state."""
    with _failing_as(RunFailed):
        request = request or model.create_infer_request()
        if isinstance(feeds, Mapping):  # OpenVINO drops an ONNX input that nothing reads
            feeds = [next(feeds[name] for name in port.get_names() if name in feeds) for port in model.inputs]
        request.infer([_tensor(item, port) for item, port in zip(feeds, model.inputs, strict=True)])
        return [_array(tensor) for tensor in request.output_tensors]


def _tensor(item: Any, port: Any) -> Any:
    ov, array = _library(), np.array(item, order="C")
    if array.dtype.name == "bfloat16":
        return ov.Tensor(array.view(np.float16), ov.Shape(array.shape), ov.Type.bf16)
    return array


def _array(tensor: Any) -> np.ndarray:
    if tensor.element_type.get_type_name() == "bf16":
        return np.array(tensor.data).view(dtype_from_name("bf16"))
    return np.array(tensor.data)


def run(setup: Setup, feeds: Any) -> list[np.ndarray]:
    return infer(compiled(setup), feeds)


def values(setup: Setup, feeds: Any, keys: Sequence[Any]) -> tuple[list[np.ndarray], dict[Any, np.ndarray]]:
    """The outputs, and the values that have some keys: the name of a tensor, or that of an op and a position.

    Each value becomes an output, which keeps OpenVINO from fusing its op with the next.
    """
    model, ports = _model(setup.path), {}
    for op in model.get_ordered_ops():
        if op.get_type_name() in ("Result", "Constant", "Assign"):
            continue
        for at, port in enumerate(op.outputs()):
            if port.get_element_type().bitwidth >= 8 or port.get_element_type().get_type_name() == "boolean":
                ports.update(dict.fromkeys([*port.get_names(), (op.get_friendly_name(), at)], port))
    count, found = len(model.outputs), [key for key in keys if key in ports]
    model.add_results([_library().op.Result(ports[key]) for key in found])
    results = infer(_compile(model, setup.device, setup.settings), feeds)
    return results[:count], dict(zip(found, results[count:], strict=True))


def save_runtime_graph(setup: Setup, feeds: Any, path: str) -> None:
    """Write the graph that really runs. With `feeds` it has run once, which settles its sizes and kernels."""
    if feeds is not None:
        run(setup, feeds)
    save(compiled(setup).get_runtime_model(), path)


def timings_of(model: Any, feeds: Any, *, is_new: bool = False) -> list[tuple[str, list[str], float]]:
    """Each kernel in order: its name, the names of the ops that it came from, and its seconds.

    OpenVINO gives the mean of all runs of a model. If that `is_new`, the means give each run, and the median is taken.
    """
    request, means = model.create_infer_request(), []
    for _ in range(_RUNS):
        infer(model, feeds, request)
        with _failing_as(ArgumentError, _NEEDS_COUNTERS):
            means.append({each.node_name: each.real_time.total_seconds() for each in request.profiling_info})
    found = []
    for op in model.get_runtime_model().get_ordered_ops():
        name, info = op.get_friendly_name(), op.get_rt_info()
        if seconds := means[-1].get(name):
            totals = [count * each.get(name, 0) for count, each in enumerate(means, 1)]
            seconds = float(np.median(np.diff(totals))) if is_new else seconds
            sources = info["originalLayersNames"].astype(str).split(",")
            found.append((int(info["execOrder"].astype(str)), name, sources, max(seconds, 0.0)))
    if not found and not is_new:
        raise ArgumentError(_NEEDS_COUNTERS.strip())
    return [each[1:] for each in sorted(found)]


def timings(setup: Setup, feeds: Any) -> list[tuple[str, list[str], float]]:
    counting = setup.with_setting("PERF_COUNT", "YES")
    return timings_of(_compile(_model(setup.path), setup.device, counting.settings), feeds, is_new=True)


@functools.lru_cache(maxsize=256)
def _one_op(text: str, weights: bytes) -> Any:
    with _failing_as(RunFailed):
        model = _core().read_model(text.encode(), weights or b"\0")
    exact = (PRECISION, "f32"), ("EXECUTION_MODE_HINT", "ACCURACY"), ("INFERENCE_NUM_THREADS", "1")
    return _compile(model, "CPU", exact)


def run_one_op(text: str, weights: bytes, feeds: Sequence[Any]) -> list[np.ndarray]:
    """The results of a model of one op, on the CPU and in float32."""
    return infer(_one_op(text, weights), feeds)
