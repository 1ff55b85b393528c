"""Reads the text of an HLO module into a graph that draws and diffs. Calls are inlined, and a fusion is one node."""

from __future__ import annotations

import collections
import linecache
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.compiler.source import file_label
from jitscope.ir.builder import Builder, stem
from jitscope.ir.graph import Block, Graph, Source, Value
from jitscope.ir.types import ANY, AbsentArray, Tensor, Type, dtype_from_name

_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(?:, (.*))?")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\](),]')
_LEFT_OUT = ("metadata", "backend_config", "frontend_attributes", "control-predecessors")
_BODIES = ("condition", "body", "branch_computations", "true_computation", "false_computation")


class _Instruction(NamedTuple):
    is_root: bool
    name: str
    type: str
    op: str
    operands: str
    attributes: dict[str, str]


def read_hlo(text: str, title: str, names: Sequence[str]) -> Graph:
    """`names` are for the inputs."""
    return _Reader(text, title, names).graph


class _Reader:
    def __init__(self, text: str, title: str, names: Sequence[str]) -> None:
        self._computations: dict[str, list[_Instruction]] = {}
        self._sources, entry = _sources(text), ""
        for line in text.splitlines():
            if header := _HEADER.fullmatch(line):
                current = self._computations[header[2]] = []
                entry = header[2] if header[1] else entry
            elif found := _INSTRUCTION.fullmatch(re.sub(r"/\*.*?\*/", "", line)):
                current.append(_Instruction(bool(found[1]), found[2], found[3], found[4], found[5], _split(found[6])))
        self.graph = Graph(title)
        self.graph.meta["format"] = "HLO"
        self._build = Builder(self.graph)
        parameters = self._parameters(entry)
        names = names if len(names) == len(parameters) else [stem(each.name) for each in parameters]
        inputs = [self._build.add_input(name, _type(x.type)) for name, x in zip(names, parameters, strict=True)]
        result = self._inline(entry, inputs)
        if result.node is not None and result.node.op == "xla::tuple":
            self.graph.body.end.set_inputs(result.node.inputs)
            result.node.unlink()
        else:
            self.graph.body.end.set_inputs([result])

    def _parameters(self, computation: str) -> list[_Instruction]:
        found = (each for each in self._computations[computation] if each.op == "parameter")
        return sorted(found, key=lambda each: int(each.operands))

    def _inline(self, computation: str, operands: Sequence[Value]) -> Value:
        known = dict(zip((each.name for each in self._parameters(computation)), operands, strict=True))
        outer = self._build.scope, self._build.source
        for each in self._computations[computation]:
            if each.op != "parameter":
                metadata = each.attributes.get("metadata", "")
                frame = re.search(r"stack_frame_id=(\d+)", metadata)
                self._build.scope = self._scope(metadata) or outer[0]
                self._build.source = outer[1] or (frame and self._sources.get(frame[1])) or None
                known[each.name] = self._add(each, [known[name] for name in re.findall(r"%([^,\s]+)", each.operands)])
            if each.is_root:
                result = known[each.name]
        self._build.scope, self._build.source = outer
        return result

    @staticmethod
    def _scope(metadata: str) -> str:
        """The modules in a name such as `jit(f)/jvp(Model)/fc/dot_general`."""
        name = re.search(r'op_name="([^";]*)', metadata)
        parts = [x for x in name[1].split("/")[:-1] if "jit(" not in x] if name else []
        parts = [part.rpartition("(")[2].rstrip(")") for part in parts]
        return "/".join(x for x in parts if x not in ("", "while", "body", "cond", "closed_call"))

    def _add(self, instruction: _Instruction, operands: list[Value]) -> Value:
        build, given, kind = self._build, instruction.attributes, _type(instruction.type)
        if instruction.op == "constant":
            return build.constant(_literal(instruction.operands, kind, instruction.name), instruction.name)
        if instruction.op == "call":
            return self._inline(given["to_apply"].lstrip("%"), operands)
        blocks = [self._block(name) for key in _BODIES for name in re.findall(r"%([^,\s}]+)", given.get(key, ""))]
        attrs = {key: self._attribute(text) for key, text in given.items() if key not in (*_LEFT_OUT, *_BODIES)}
        if isinstance(kind, Tensor) and kind.shape and (layout := _layout(instruction.type, len(kind.shape))):
            attrs["layout"] = layout
        value = build.node(f"xla::{instruction.op}", operands, attrs, outputs=[instruction.name], blocks=blocks).output
        value.type = kind
        return value

    def _block(self, computation: str) -> Block:
        block = Block(self._build.value(each.name, _type(each.type)) for each in self._parameters(computation))
        with self._build.inside(block):
            block.end.set_inputs([self._inline(computation, block.inputs)])
        return block

    def _attribute(self, text: str) -> Any:
        """A computation, such as a fusion's, is given by its ops."""
        if text.startswith("%") and text[1:] in self._computations:
            ops = collections.Counter(
                x.op for x in self._computations[text[1:]] if x.op not in ("parameter", "constant")
            )
            return ", ".join(f"{count} {op}" if count > 1 else op for op, count in ops.items())
        if re.fullmatch(r"\{[-\d,]*\}", text):
            return tuple(map(int, re.findall(r"-?\d+", text)))
        return int(text) if text.isdigit() else text.strip('"')


def _split(text: str | None) -> dict[str, str]:
    """Attributes by name. Only a comma outside all brackets and quotes ends one."""
    ends, depth = [], 0
    for token in _TOKEN.finditer(text := f"{text}," if text else ""):
        depth += (token[0] in "{[(") - (token[0] in "}])")
        if token[0] == "," and not depth:
            ends.append(token.start())
    pairs = (text[start + 1 : end].strip().partition("=") for start, end in zip([-1, *ends], ends, strict=False))
    return {name: item for name, _, item in pairs}


def _type(text: str) -> Type:
    found = re.match(r"(pred|bf16|[fsu](?:8|16|32|64)|c64|c128)\[([\d,]*)\]", text)
    if found is None:
        return ANY
    dtype = dtype_from_name("bool" if found[1] == "pred" else found[1].replace("s", "i"))
    return Tensor(dtype, tuple(map(int, filter(None, found[2].split(",")))))


def _layout(text: str, rank: int) -> tuple[int, ...]:
    """The axes from the fastest to the slowest, unless that is the usual order."""
    found = re.search(r"\]\{([\d,]+)", text)
    order = tuple(map(int, found[1].split(","))) if found else ()
    return () if order == tuple(reversed(range(rank))) else order


def _literal(text: str, kind: Type, name: str) -> Any:
    """XLA prints only small constants. A large one is known by its type."""
    if not isinstance(kind, Tensor) or kind.dtype is None:
        return text
    shape: Any = kind.shape
    words = re.findall(r"[^{},\s]+", text.replace("true", "1").replace("false", "0"))
    try:
        number = int if kind.dtype.kind in "biu" else float
        return np.array(list(map(number, words))).astype(kind.dtype).reshape(shape)
    except ValueError:
        return AbsentArray(kind.dtype, shape, str(kind), f"XLA's text leaves out the numbers of {name}.")


def _sources(text: str) -> dict[str, Source]:
    """The line of each stack frame, by its id, from the tables at the top of a module."""
    files, functions = (
        dict(re.findall(r'(\d+) "(.*)"', text.partition(f"\n{table}\n")[2].partition("\n\n")[0]))
        for table in ("FileNames", "FunctionNames")
    )
    places = {}
    for number, file, function, line in re.findall(
        r"(\d+) \{file_name_id=(\d+) function_name_id=(\d+) line=(\d+)", text
    ):
        code = linecache.getline(files[file], int(line)).strip()
        places[number] = Source(file_label(files[file]), int(line), code, functions[function].rpartition(".")[2])
    return {frame: places[place] for frame, place in re.findall(r"(\d+) \{file_location_id=(\d+)", text)}
