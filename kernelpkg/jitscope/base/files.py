"""The one way to write a file (beside its target first, and then renamed over it), and temporary folders."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jitscope.errors import ArgumentError, Trouble


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` once it is whole. After an error the old one is intact.

    A link is followed. A pipe or a device has nothing to lose, and is written to directly.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def temp_folder() -> tempfile.TemporaryDirectory[str]:
    with writing_temp_files():
        return tempfile.TemporaryDirectory(prefix="jitscope-")


@contextlib.contextmanager
def writing_temp_files() -> Iterator[None]:
    """Turn an `OSError` of the block into `Trouble` that names the temp folder."""
    try:
        yield
    except OSError as error:
        raise temp_trouble(error.strerror or str(error)) from error


def temp_trouble(cause: str) -> Trouble:
    folder = f" {tempfile.tempdir}" if tempfile.tempdir else ""
    return Trouble(f"Cannot write to the temp folder{folder}: {cause}. Make room there, or set TMPDIR to another one.")


def check_target(path: str | os.PathLike[str], suffixes: Sequence[str] = ()) -> Path:
    """Refuse a file that could not be written, before the work that would fill it."""
    path = Path(path).expanduser()
    if suffixes and path.suffix.lower() not in suffixes:
        raise ArgumentError(f"Cannot export to {path.name[-200:]!r}: the name must end in {', '.join(suffixes)}.")
    if len(os.fsencode(path.name)) > 255:
        raise ArgumentError(f"Cannot write {path.name[:60]}…: the name is too long.")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"Cannot write {str(path)[:400]}: there is no folder {str(path.parent)[:400]}.")
    if suffixes and path.is_dir():
        raise ArgumentError(f"Cannot write {path}: it is a folder.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentError(f"Cannot write {path}: permission denied.")
    return path


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a file that `np.savez` wrote. Pickled ones are refused."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise ArgumentError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(f"{path} is not a file of plain arrays, as np.savez writes one: {error}.") from error
