"""onnxruntime in a process of its own, so that a crash leaves the kernel alive."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import subprocess
import sys
from typing import Any

from jitscope.base.files import temp_trouble
from jitscope.errors import ArgumentError, DeviceError, Trouble
from jitscope.runtimes.child import exchange
from jitscope.runtimes.onnxruntime import engine
from jitscope.runtimes.session import RunFailed


def result_of(kind: str, answer: Any) -> Any:
    """The result in an engine's answer, or else its error. Only a `RunFailed` says something about the model."""
    if kind == "ok":
        return answer
    node = re.search(r"Name:'([^']*)'", answer)
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+:\d+ .*?\) (?=\S)", "", answer)
    message = message.rpartition("Status Message: ")[2].strip()
    if kind == "failed":
        raise RunFailed(message, node[1] if node else "")
    if kind == "OSError":
        raise temp_trouble(answer)
    if kind == "EPFail":
        raise Trouble(f"A provider of onnxruntime failed: {message}")
    raise {"NoProvider": DeviceError, "BadOption": ArgumentError, "CannotCarry": Trouble}[kind](answer)


class Child:
    """An `Engine` in a process of its own, which starts at once and again after a crash."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(filter(None, sys.path))
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", engine.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": paths},
            )
        except OSError as error:
            raise Trouble(f"Cannot start a process for onnxruntime: {error.strerror}.") from error
        assert process.stdin is not None
        with contextlib.suppress(OSError):  # it has died already, which the first call reports
            pickle.dump(self._arguments, process.stdin)
            process.stdin.flush()
        return process

    def call(self, method: str, *arguments: Any) -> Any:
        process = self._process = self._process or self._start()
        return result_of(*exchange("onnxruntime", process, (method, arguments), self.close))

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with contextlib.suppress(OSError), process:
                process.kill()
