"""The diff of a torch model and its ONNX export. They share no op, so they are matched module by module."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.diffing.changes import Change, op_list
from jitscope.diffing.details import value_difference
from jitscope.diffing.pairing import bucket_pairs, share_names
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value
from jitscope.ops.record import record

Path = tuple[str, ...]
"""A module's name as torch spells it, cut at the dots."""


def is_export_pair(a: Graph, b: Graph) -> bool:
    """Whether one graph is ONNX and the other torch's, in either order."""
    formats = sorted(str(graph.meta.get("format", "")).lower() for graph in (a, b))
    return formats[0] == "onnx" and formats[1].startswith("torch")


@functools.lru_cache(maxsize=1 << 14)
def module_path(scope: str) -> Path:
    """The older exporter repeats a container's name for its items, as in `layers/layers.0`."""
    parts = list(filter(None, scope.split("/")))
    kept = (
        x
        for x, inner in zip(parts, [*parts[1:], ""], strict=False)
        if not re.fullmatch(rf"{re.escape(x)}(\.\d+)+(_\d+)?", inner)
    )
    return tuple(word for part in kept for word in part.split("."))


def module_name(node: Node) -> str:
    return ".".join(module_path(node.scope))


def module_results(graph: Graph) -> dict[str, list[Value]]:
    """For each module by its dotted path, the values that leave it, over all its calls."""
    paths = {node: module_path(node.scope) for node in graph.body}
    sizes = {node for node in graph.body if record(node).reads_shape}
    return {".".join(path): values for path, values in _results(graph, paths, sizes).items()}


def _results(graph: Graph, paths: Mapping[Node, Path], idle: Container[Node]) -> dict[Path, list[Value]]:
    found: dict[Path, list[Value]] = collections.defaultdict(list)
    for node in graph.body:
        if node not in idle and node.op not in SOURCE_OPS:
            for value in node.outputs:
                users = [paths.get(user, ()) for user in value.users() if user not in idle]
                for end in range(1, len(path := paths[node]) + 1):
                    if any(each[:end] != path[:end] for each in users):
                        found[path[:end]].append(value)
    return found


class ModuleMatch:
    """`values` pairs inputs, outputs, weights of one name, and the results of modules. Only a run can confirm those."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self._graphs, self._is_onnx = (a, b), [graph.meta.get("format") == "onnx" for graph in (a, b)]
        self._shapes = shape_nodes(a.nodes()) | shape_nodes(b.nodes())
        self._static = constant_nodes(a.nodes()) | constant_nodes(b.nodes())
        self._paths = self._find_paths()
        folds = dict(self._folded(self._by_module()))
        self._paths = {node: folds.get(path, path) for node, path in self._paths.items()}
        self._remade = set(folds.values())  # the modules whose weights a fold has made anew
        self.values: dict[Value, Value] = {}
        self._taken: set[Value] = set()
        for left, right in ((a.inputs, b.inputs), (a.outputs, b.outputs)):
            if left is a.inputs or share_names(left, right):
                self._add(bucket_pairs(left, right, _name, _name))
            rest = [x for x in left if x not in self.values], [x for x in right if x not in self._taken]
            if len(rest[0]) != len(rest[1]):  # an exporter drops unused inputs, and may make inputs of numbers
                rest = [x for x in rest[0] if x.uses and x.shape], [x for x in rest[1] if x.uses and x.shape]
            self._add(zip(*rest, strict=False))
        self._add(bucket_pairs(self._weights(a), self._weights(b), self._weight_key, self._weight_key, unique=True))
        results = [_results(graph, self._paths, self._shapes) for graph in (a, b)]
        for path in sorted(results[0].keys() & results[1].keys(), key=len):
            if len(results[0][path]) == len(results[1][path]):
                self._add(zip(results[0][path], results[1][path], strict=True))
        self._add(bucket_pairs(_lookups(a), _lookups(b), self._own_path, self._own_path, unique=True))
        self.changes = self._changes()

    def _add(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for old, new in pairs:
            if old not in self.values and new not in self._taken:
                self.values[old] = new
                self._taken.add(new)

    # Which module a node is in

    def _find_paths(self) -> dict[Node, Path]:
        """Each node's module, in the torch graph's terms."""
        torchs, onnxs = self._graphs[::-1] if self._is_onnx[0] else self._graphs
        paths = {node: module_path(node.scope) for graph in self._graphs for node in graph.body}
        known = {paths[node][:end] for node in torchs.body for end in range(len(paths[node]) + 1)}
        theirs = {paths[node] for node in onnxs.body}
        self._shift = self._wrapper(known, theirs)
        renamed = {path: _within(known, self._shifted(path)) for path in theirs}
        paths.update((node, renamed[paths[node]]) for node in onnxs.body)
        for node in (*list(torchs.body)[::-1], *list(onnxs.body)[::-1]):  # what serves one module stands in it
            users = [paths.get(user) for value in node.outputs for user in value.users()]
            if (node in self._static or node.op in SOURCE_OPS) and users and users[0] is not None:
                paths[node] = users[0]
        return paths

    @staticmethod
    def _wrapper(known: set[Path], theirs: set[Path]) -> tuple[Path, Path]:
        """What to take off the front of the export's paths and what to put there, if only one side has a wrapper."""
        fronts = [sorted({path[:end] for path in paths for end in (1, 2)}) for paths in (theirs, known)]
        shifts: list[tuple[Path, Path]] = [((), ()), *((x, ()) for x in fronts[0]), *(((), x) for x in fronts[1])]
        return max(
            shifts,
            key=lambda x: sum(x[1] + p[len(x[0]) :] in known for p in theirs if p[: len(x[0])] == x[0] and p != x[0]),
        )

    def _shifted(self, path: Path) -> Path:
        off, on = self._shift
        return on + path[len(off) :] if path[: len(off)] == off else path

    # Values

    def _own_path(self, value: Value) -> Path:
        assert value.node is not None
        path = module_path(value.node.scope)
        return self._shifted(path) if value.node.block is self._graphs[self._is_onnx.index(True)].body else path

    def _weights(self, graph: Graph) -> list[Value]:
        return [x.output for x in graph.body if x.op in SOURCE_OPS and "." in x.output.name and x.output.shape]

    def _weight_key(self, value: Value) -> tuple[Path, object]:
        path, graph = tuple(value.name.split(".")), self._graphs[self._is_onnx.index(True)]
        return self._shifted(path) if value.node is not None and value.node.block is graph.body else path, value.shape

    # Changes

    def _by_module(self) -> dict[Path, tuple[list[Node], list[Node]]]:
        sides: dict[Path, tuple[list[Node], list[Node]]] = {}
        for side, graph in enumerate(self._graphs):
            for node in graph.body:
                sides.setdefault(self._paths[node], ([], []))[side].extend(
                    x for x in node.subtree() if x.op != "return"
                )
        return sides

    def _changes(self) -> list[Change]:
        order = {node: at for at, node in enumerate(self._graphs[0].nodes())}
        changes = [self._change(path, *nodes) for path, nodes in self._by_module().items()]
        return sorted(changes, key=lambda change: order[change.before[-1]] if change.before else len(order))

    def _folded(self, sides: dict[Path, tuple[list[Node], list[Node]]]) -> Iterator[tuple[Path, Path]]:
        """Each module with weights that the export lacks, such as a batch norm, and the neighbour that took it in."""
        onnx = self._is_onnx.index(True)
        for path, each in sides.items():
            work = self._work(each[1 - onnx])
            if len(work) == 1 and not each[onnx] and any(x.node in self._static and x.shape for x in work[0].inputs):
                neighbours = (
                    *(x.node for x in work[0].inputs if x.node not in self._static),
                    *work[0].outputs[0].users(),
                )
                paths = (self._paths.get(node) for node in neighbours if node)
                into = next(
                    (x for x in paths if x is not None and x[:-1] == path[:-1] and x in sides and sides[x][onnx]), None
                )
                yield from [] if into is None else [(path, into)]

    def _work(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if node not in self._shapes and node.op not in SOURCE_OPS]

    def _change(self, path: Path, before: list[Node], after: list[Node]) -> Change:
        old, new = self._work(before), self._work(after)
        title = " → ".join(op_list(nodes) for nodes in (old or before, new or after) if nodes)
        kind = "replaced" if before and after else "removed" if before else "added"
        weights = [
            (x, self.values[x]) for node in before if node.op in SOURCE_OPS and (x := node.output) in self.values
        ]
        details = tuple(
            f"{x.name}: {value_difference(x.constant, y.constant)}"
            for x, y in weights
            if path not in self._remade
            and isinstance(y.constant, np.ndarray)
            and not np.array_equal(x.constant, y.constant)
        )
        return Change(kind, before, after, f"{title}: weight" if details else title, details)


def _lookups(graph: Graph) -> list[Value]:
    """Rows that a module takes from a table. Those of positions follow from sizes alone, and are still its work."""
    nodes = (node for node in graph.body if node.scope and node.inputs and len(node.outputs) == 1)
    tables = (node for node in nodes if node.inputs[0].is_constant and np.ndim(node.inputs[0].constant) == 2)
    return [node.output for node in tables if len(node.inputs) > 1 and record(node).takes_indices(node, 1)]


def _name(value: Value) -> str:
    return value.name


def _within(known: set[Path], path: Path) -> Path:
    """The innermost known module on a path. The older exporter calls the second call of `relu` `relu_1`."""
    found: Path = ()
    for word in path:
        spellings = (x for x in (word, re.sub(r"_\d+$", "", word)) if (*found, x) in known)
        if (spelling := next(spellings, None)) is None:
            break
        found += (spelling,)
    return found
