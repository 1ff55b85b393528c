"""From the content of a file to a `ModelProto`."""

from __future__ import annotations

import onnx
import onnx.parser
from google.protobuf import json_format, message, text_format  # type: ignore[import-untyped]

from jitscope.errors import LoadError
from jitscope.importers.formats import Format


def parse_model(content: str | bytes, kind: Format, name: str) -> onnx.ModelProto:
    if isinstance(content, bytes):
        return _parse_binary(content, name)
    try:
        if kind is Format.ONNX_TEXT:
            return onnx.parser.parse_model(content)
        if kind is Format.ONNX_JSON:
            return json_format.Parse(content, onnx.ModelProto())
        return text_format.Parse(content, onnx.ModelProto())
    except (RecursionError, message.DecodeError):
        raise LoadError(f"{name} has subgraphs nested deeper than protobuf reads.") from None
    except (
        onnx.parser.ParseError,
        json_format.Error,
        text_format.Error,
        ValueError,
        IndexError,
        RuntimeError,
    ) as error:
        detail = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else error
        lines = "\n".join(line[:300] for line in str(detail).splitlines()[:8])  # a whole model may be on one line
        raise LoadError(f"{name} is {kind.value}, with a fault. {lines}") from error


def _parse_binary(content: bytes, name: str) -> onnx.ModelProto:
    begins_as_onnx = content[0] == 0x08 and 1 <= content[1:2][0] < 64 if len(content) > 1 else False  # its IR version
    unknown = f"{name} is in no format that jitscope reads. It begins with the bytes {content[:8].hex(' ')}."
    try:
        model = onnx.ModelProto.FromString(content)
    except message.DecodeError as error:
        if not begins_as_onnx:
            raise LoadError(unknown) from error
        raise LoadError(
            f"{name} begins as an ONNX model, and is cut off or damaged (it has {len(content):,} bytes), "
            "or else has subgraphs nested deeper than protobuf reads. Download or save it again."
        ) from error
    if not model.HasField("graph") and not begins_as_onnx:
        raise LoadError(unknown)
    return model
