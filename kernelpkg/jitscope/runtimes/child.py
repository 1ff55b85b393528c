"""A process for the native code of one library, so that a crash there leaves the kernel alive."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jitscope.errors import Error, Trouble

_FAULTS = ("SIGSEGV", "SIGFPE", "SIGBUS", "SIGILL", "SIGABRT", "SIGTRAP")
_BATCH = 384 << 20  # bytes of values that one run fetches
_IDLE = 30.0  # seconds without a call, after which the process ends

Result = TypeVar("Result")


class Crashed(Trouble):
    """The child process has died. `is_fault` says that its own code failed, and that it was not ended from outside."""

    is_fault = False


def crash(library: str, status: int) -> Crashed:
    """The error for a process that ended with a status."""
    names = {-each.value: each.name for each in signal.Signals}
    how = names.get(status, f"the status {status}")
    is_fault = how in _FAULTS or status >= 0xC0000000  # Windows' codes for exceptions
    hint = " The system does that when memory runs out." if how == "SIGKILL" else ""
    error = Crashed(f"{library} crashed with {how}." if is_fault else f"{library}'s process ended with {how}.{hint}")
    error.is_fault = is_fault
    return error


def exchange(library: str, process: subprocess.Popen[bytes], request: Any, close: Callable[[], None]) -> Any:
    """A process's answer to one request. If none comes, `close` is called, since the pipe is of no further use."""
    assert process.stdin is not None and process.stdout is not None
    try:
        pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):  # on Windows a broken pipe is a plain OSError
        status = process.wait()
        close()
        raise crash(library, status) from None
    except BaseException:  # an interrupt leaves half an answer in the pipe
        close()
        raise


def batches(wanted: Mapping[str, int]) -> list[list[str]]:
    """The names in groups that fit in memory together, the last values first."""
    groups: list[list[str]] = [[]]
    room = _BATCH
    for name in reversed(list(wanted)):
        if wanted[name] > room and groups[-1]:
            groups.append([])
            room = _BATCH
        groups[-1].append(name)
        room -= wanted[name]
    return groups


class Child:
    """Calls functions in a process that starts on the first call, and again after a crash or a long rest.

    So a call must bring all that it needs, and what the process keeps is only a cache.
    """

    def __init__(self, library: str) -> None:
        self._library, self._lock = library, threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = 0  # the id of the process that started it, which a fork has not
        self._timer: threading.Timer | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._owner == os.getpid() and self._process.poll() is None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function` is one at the top of a module. Its `jit.Error`s are raised here, and any other is `Trouble`."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            process = self._process if self._process and self.is_running else self._start()
            error, result = exchange(self._library, process, (function, arguments), self.close)
            self._timer = threading.Timer(_IDLE, self.close)
            self._timer.daemon = True
            self._timer.start()
        if error is not None:
            raise error
        return result

    def _start(self) -> subprocess.Popen[bytes]:
        self.close()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        except OSError as error:
            raise Trouble(f"Cannot start a process for {self._library}: {error.strerror}.") from error
        self._owner = os.getpid()
        return self._process

    def close(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process is not None and self._owner == os.getpid():
                with contextlib.suppress(OSError), process:
                    process.kill()


def serve() -> None:
    """Answer each pickled call on stdin, until the parent closes that."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupt is for the parent
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer: tuple[Error | None, Any] = None, function(*arguments)
        except Error as error:
            answer = error, None
        except Exception as error:
            answer = Trouble(f"{type(error).__name__}: {error}"), None
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del answer, arguments
