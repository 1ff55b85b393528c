"""Tells what a file is from its content, and says so when it is no model."""

from __future__ import annotations

import contextlib
import enum
import os
import re
import sys
import zipfile
from typing import Any, BinaryIO

from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_BRACKETS
from jitscope.ir.saving.archive import MANIFEST


class Format(enum.Enum):
    ONNX = "an ONNX model"
    ONNX_TEXT = "ONNX text"
    ONNX_TEXTPROTO = "an ONNX model in protobuf's text format"
    ONNX_JSON = "an ONNX model in JSON"
    TEXT = "a graph in jitscope's text form"
    SAVED = "a saved graph"
    TORCH_EXPORT = "a torch.export program"
    TORCHSCRIPT = "a TorchScript module"
    TORCHSCRIPT_TEXT = "the text of a TorchScript graph"


TRACE_MANIFEST = "jitscope-trace.json"
EXPORT_HINT = "Build the model, load the weights into it, and call jit.load(model, inputs)."
_WEIGHTS_ONLY = f"which holds weights and no graph. {EXPORT_HINT}"
_KERAS = 'Open it with keras.saving.load_model, call model.export("model.onnx", format="onnx"), and load that file.'
_FROM_FOLDER = "Open its folder with the library that saved it, such as transformers, and call jit.load(model, inputs)."
_FROM_GGUF = (
    "Build the model with transformers' AutoModelForCausalLM.from_pretrained(folder, gguf_file=name), "
    "and call jit.load(model, inputs)."
)
_NOT_GRAPHS = [
    (rb"\x80[\x02-\x05]", f"a pickle, such as an older PyTorch checkpoint, {_WEIGHTS_ONLY}"),
    (rb".{4}\x00{4}\{\s*[\"}]", f"a safetensors checkpoint, which holds weights and no graph. {_FROM_FOLDER}"),
    (rb"GGUF", f"a GGUF checkpoint, which holds weights and no graph. {_FROM_GGUF}"),
    (rb"\x93NUMPY", "a NumPy array, which holds no graph. Load it with np.load."),
    (rb"\x89HDF", f"an HDF5 file, such as a Keras model. {_KERAS}"),
    (rb".{4}ORTM", "in onnxruntime's own .ort format. Load the .onnx file that it was made from."),
    (rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", "a compressed file or archive. Unpack it first."),
]

_MODEL_PROTO = re.compile(rb"[\x08\x12\x1a]|:[\x80-\xff]{0,4}[\x00-\x7f][\n\x12]")
"""Protobuf has no signature. A model begins with the tag of its IR version, its producer or its graph."""
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_NAME = r"""(?:"(?:[^"\\\n]|\\.)*"|[\w./:]+)"""
_OURS = rf"\bgraph[ \t]+{_NAME}[ \t]*(?:\[[ \t]*{_NAME}=|\(\s*[%*)])"
_ONNX_KEY = (
    r"<\s*(?:ir_version|opset_import|producer_name|producer_version|domain|model_version|doc_string|overload)\s*:"
)
_STARTS = [(Format.ONNX_TEXT, re.compile(_ONNX_KEY)), (Format.TEXT, re.compile(_OURS))]
_GOES_ON = re.compile(rf"(?:\s|#[^\n]*+)*+(?:[,>]|{_ONNX_KEY}|{_OURS})")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|#[^\n]*|[][(){}]', re.DOTALL)


def decode(content: bytes, name: str) -> str:
    """The text of a file in one of the encodings that the manual lists."""
    import charset_normalizer

    # Above this threshold, a UTF-8 log that is full of colour codes can pass for UTF-16.
    found = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=0.1).best()
    if found is None:
        raise LoadError(
            f"{name} is in no format that jitscope reads, and is not plain text in UTF-8, UTF-16, UTF-32 or "
            f"Windows-1252. It begins with the bytes {content[:8].hex(' ')}."
        )
    return str(found)


def binary_format(file: BinaryIO, name: str) -> Format | None:
    """The format that a file's first bytes show, or None if they are not those of any binary format."""
    head = file.read(512)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _archive_format(file, name)
    for pattern, what in _NOT_GRAPHS:
        if re.match(pattern, head, re.DOTALL):
            raise LoadError(f"{name} is {what}")
    return Format.ONNX if _MODEL_PROTO.match(head) else None


def head_of(source: Any) -> bytes:
    """The first bytes of a file, given its path or its content. Anything else has none."""
    if isinstance(source, bytes | bytearray):
        return bytes(source[:512])
    if isinstance(source, str | os.PathLike):
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path := os.path.expanduser(source)):
                with open(path, "rb") as file:
                    return file.read(512)
    return b""


def is_torch_file(path: str | os.PathLike[str]) -> bool:
    """Whether a path leads to a TorchScript module or a `.pt2` archive."""
    if not os.path.isfile(path := os.path.expanduser(path)):
        return False
    try:
        with open(path, "rb") as file:
            return binary_format(file, path) in (Format.TORCHSCRIPT, Format.TORCH_EXPORT)
    except (OSError, LoadError):
        return False


def _archive_format(file: BinaryIO, name: str) -> Format:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {member.rpartition("/")[2] for member in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise LoadError(f"{name} is a zip archive that is cut off or damaged. Download or save it again.") from error
    if MANIFEST in members:
        return Format.SAVED
    if TRACE_MANIFEST in members:
        raise LoadError(f"{name} is a trace from jit.record, which holds values and no model. Give it to jit.compare.")
    if members & {"archive_format", "serialized_exported_program.json"}:
        return Format.TORCH_EXPORT
    if "constants.pkl" in members:
        return Format.TORCHSCRIPT
    if "data.pkl" in members:
        raise LoadError(f"{name} is a PyTorch checkpoint from torch.save, {_WEIGHTS_ONLY}")
    if "config.json" in members and any(member.startswith("model.weights.") for member in members):
        raise LoadError(f"{name} is a Keras model, whose graph only Keras can build. {_KERAS}")
    if members and all(member.endswith(".npy") for member in members):
        raise LoadError(f"{name} is a NumPy .npz archive, which holds arrays and no graph. Load it with np.load.")
    raise LoadError(f"{name} is a zip archive. Unpack it, and load the model inside.")


def text_format(text: str, name: str) -> tuple[Format, str]:
    """The format of a text, and the text without what a log has put around it. Line numbers stay as they were."""
    text = re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")
    start = text[:4096].lstrip()
    if not text.strip():
        raise LoadError(f"{name} is empty. Download or save it again.")
    if start.startswith("version https://git-lfs"):
        raise LoadError(f"{name} is a Git LFS pointer, and not the model itself. Run `git lfs pull` in its repository.")
    if re.match(r"<(?:!doctype|html|head|body|\?xml|!--)", start, re.IGNORECASE):
        raise LoadError(
            f"{name} is an HTML or XML page, and not a model: the download gave a web page or an error. "
            "Download it again from the link to the raw file."
        )
    if start.startswith("{") and re.search(r'"(?:irVersion|ir_version)"\s*:', text):
        return Format.ONNX_JSON, text
    found = [(match.start(), kind) for kind, pattern in _STARTS if (match := pattern.search(text))]
    if found:
        at, kind = min(found, key=lambda each: each[0])
        return kind, "\n" * text.count("\n", 0, at) + text[at : _end_of_graphs(text, at, name)]
    if match := re.search(r"^[ \t]*ir_version: *\d", text, re.MULTILINE):
        return Format.ONNX_TEXTPROTO, "\n" * text.count("\n", 0, match.start()) + text[
            match.start() : _last_brace(text)
        ]
    if re.search(r"\bgraph\((?:%|\):)", text):
        return Format.TORCHSCRIPT_TEXT, text
    if re.search(r"\)\s*=>\s*\(", text):
        raise LoadError(f'{name} is ONNX text with no header. Put <ir_version: 10, opset_import: ["" : 21]> first.')
    what = "JSON" if start.startswith(("{", "[")) and text.rstrip().endswith(("}", "]")) else "text"
    first_line = text.lstrip()[:80].partition("\n")[0]
    raise LoadError(f"{name} is {what} that holds no graph. It begins: {first_line!r}")


def _last_brace(text: str) -> int:
    return max((match.end() for match in re.finditer(r"^\}", text, re.MULTILINE)), default=len(text))


def _end_of_graphs(text: str, start: int, name: str) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        mark = token[0][0]
        depth += (mark in "([{") - (mark in ")]}")
        if depth > MAX_BRACKETS:
            raise LoadError(f"{name} has brackets nested more than {MAX_BRACKETS} deep.")
        if mark == "}" and depth == 0 and not _GOES_ON.match(text, token.end()):
            return token.end()
    if depth > 0:
        raise LoadError(f"{name} is cut off, or lacks a closing bracket: it ends with {depth} still open.")
    return len(text)


def is_from_torch(source: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "torch" for kind in type(source).__mro__)


def is_session(source: Any) -> bool:
    """Whoever has made a session has imported onnxruntime, so it is not imported to find out."""
    ort = sys.modules.get("onnxruntime")
    return ort is not None and isinstance(source, ort.InferenceSession)


def model_of(session: Any) -> Any:
    """The path or the bytes that a session was made from, which onnxruntime keeps in private attributes."""
    return session._model_path or session._model_bytes
