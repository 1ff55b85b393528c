"""Takes absolute paths out of what is exported. They come in error messages, attributes, kernels and notices."""

from __future__ import annotations

import functools
import json
import os
import re

_WORD = r"""[^\s/\\"'`<>|&:;,()\[\]{}]++"""
_FOLDER = rf"(?:[\w'()-]++(?: [\w.'()-]++){{1,3}}|{_WORD})"  # it may have spaces, if a separator follows
_PATH = re.compile(
    rf"(?<![\w/\\.)\]<%…])(?:(?P<sure>file:/+(?:[A-Za-z]:/)?|[A-Za-z]:[\\/]++(?=\w)|\\\\++(?=[\w.-]+\\))|/(?={_FOLDER}/))"
    rf"(?P<folders>(?:{_FOLDER}[\\/]++)*+)(?P<last>{_WORD})?"
)
_FILE = re.compile(
    r"\.(pyc?|ipynb|onnx|data|bin|pb|pt[2h]?|np[yz]|safetensors|jitscope|json|txt|csv|log|so|h|cpp|cu)\.?$"
)
_HOMES = {"home", "Users"}
_USUAL_ROOTS = {"root", "tmp", "var", "usr", "opt", "mnt", "media", "srv", "private", "Volumes", "content", "workspace"}
_OP = re.compile(r"[A-Z]\w*(\.\d+)?[.…]?")
_UP_TO_STRING = re.compile(r'((?:[^"]++|"[^"\\/]*+")*+)("(?:[^"\\]++|\\.)*+")?')
"""In JSON, all up to the next string that has a slash or a backslash, and that string."""


@functools.cache
def _roots() -> set[str]:
    """The folders at the top of this machine and of most others."""
    try:
        return _USUAL_ROOTS | set(os.listdir("/"))
    except OSError:
        return _USUAL_ROOTS


def _shorten(found: re.Match[str]) -> str:
    """ONNX names such as `/encoder/layer.0/Add` look like paths, and stay."""
    root, last = found["folders"].partition("/")[0], found["last"] or ""
    if _FILE.search(last):
        return last
    if found["sure"] or root in _HOMES or (root in _roots() and not _OP.fullmatch(last)):
        return "…"
    return found[0]


def without_paths(text: str) -> str:
    """A text with the name of the file in place of each absolute path, or with "…" where that names no file."""
    return _PATH.sub(_shorten, text)


def json_without_paths(document: str) -> str:
    """The same for each string in a JSON document."""

    @functools.cache
    def cleaned(literal: str) -> str:
        return json.dumps(without_paths(json.loads(literal)))

    return _UP_TO_STRING.sub(lambda found: found[1] + (cleaned(found[2]) if found[2] else ""), document)
