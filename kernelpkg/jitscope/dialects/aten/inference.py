"""The shape and dtype rules of torch's ops. Most follow from their decompositions."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from jitscope.analysis.inference import infer_types
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Node, Value
from jitscope.ir.types import ANY, Dim, Shape, Tensor, Type, refine
from jitscope.ops import shapes
from jitscope.ops.shapes import Site, Undecided
from jitscope.passes.constants import propagate_constants
from jitscope.passes.context import Context
from jitscope.passes.decompose import specialize
from jitscope.passes.peephole import peephole
from jitscope.passes.registry import decomposition_for

_REMEMBERED = 4096
_found: dict[Hashable, list[Type]] = {}


def by_decomposition(site: Site) -> Sequence[Type]:
    """The types that the node's decomposition gives for its inputs."""
    node = site.node
    if site.meta.get("format") in ("torch.export", "torch.eager") and all(
        value.shape is not None for value in node.outputs
    ):
        raise Undecided  # torch has said all that there is to say
    decomposition = decomposition_for(node, site.meta)
    if decomposition is None or not decomposition.builtin:
        raise Undecided
    graph = specialize(decomposition, node, site.meta)
    kinds = tuple(value.type for value in node.inputs)
    if (found := _found.get((graph, kinds))) is None:
        if len(_found) > _REMEMBERED:
            _found.clear()
        found = _found[graph, kinds] = _results(graph, kinds)
    return found


def _results(general: Graph, kinds: Sequence[Type]) -> list[Type]:
    context = Context(clone(general), embedded=True)
    for value, kind in zip(context.graph.inputs, kinds, strict=True):
        value.type = kind
    if any(node.op in ("shape", "size", "len") for node in general.nodes()):
        peephole(context)
        propagate_constants(context)
    infer_types(context.graph)
    return [value.type for value in context.graph.outputs]


def shaped(shape: Callable[[Site], Shape]) -> shapes.Rule:
    """A rule for an op whose shape follows from the values of its arguments, which no decomposition's types show."""

    def rule(site: Site) -> list[Type]:
        return [refine(kind, shapes.tensor(None, lambda: shape(site))) for kind in by_decomposition(site)]

    return rule


def size_in(value: Value) -> Dim:
    """What is known of an integer that may have been read from a shape."""
    node = value.node
    while node is not None and node.op in ("aten::Int", "aten::ScalarImplicit", "prim::NumToTensor"):
        value = node.inputs[0]
        node = value.node
    if value.is_constant:
        return value.constant if type(value.constant) is int else None
    return measured_size(node) if node is not None and node.op in ("aten::size", "aten::sym_size") else None


def measured_size(node: Node) -> Dim:
    shape, dim = node.inputs[0].shape, node.attrs.get("dim")
    return shape[dim] if shape is not None and type(dim) is int and -len(shape) <= dim < len(shape) else None


def sizes(site: Site, *names: str) -> Shape:
    """The sizes in the first of these options that the node has."""
    for name in names:
        if name in site.node.attrs:
            return tuple(site.node.attrs[name])
        value = site.node.named_inputs.get(name)
        if value is not None and value.is_constant:
            return tuple(value.constant)
        if value is not None and value.node is not None and value.node.op == "tuple":
            return tuple(map(size_in, value.node.inputs))
    raise Undecided


def _filled_in(wanted: Shape, had: Shape | None) -> Shape:
    """Sizes with their -1 worked out, where the elements are those of the shape `had`."""
    others = [size for size in wanted if size != -1]
    numbers = [[size for size in each if isinstance(size, int)] for each in (had or (), others)]
    fixed = had is not None and len(numbers[0]) == len(had) and len(numbers[1]) == len(others) and 0 not in others
    return tuple((math.prod(numbers[0]) // math.prod(numbers[1]) if fixed else None) if x == -1 else x for x in wanted)


def _reshaped(site: Site) -> Shape:
    return _filled_in(sizes(site, "size", "shape"), site.node.inputs[0].shape)


def _unflattened(site: Site) -> Shape:
    had = site.shape(0)
    axis = site.option("dim") % len(had)
    return (*had[:axis], *_filled_in(sizes(site, "sizes"), had[axis : axis + 1]), *had[axis + 1 :])


def _flattened(site: Site) -> Shape:
    had = site.shape(0) or (1,)
    start, stop = site.option("start_dim", 0) % len(had), site.option("end_dim", -1) % len(had) + 1
    return (*had[:start], *_filled_in((-1,), had[start:stop]), *had[stop:])


def _expanded(site: Site) -> Shape:
    """A size that only the run knows may be -1 too, so it is unknown whatever the tensor's own is."""
    wanted, had = sizes(site, "size"), site.node.inputs[0].shape
    return tuple((had[at] if had else None) if size == -1 else size for at, size in enumerate(wanted, -len(wanted)))


def _with_unknown(shape: Shape, dim: int) -> Shape:
    return tuple(None if at == dim % len(shape) else size for at, size in enumerate(shape))


def _sliced(site: Site) -> Shape:
    return _with_unknown(site.shape(0), site.option("dim", 0))


def _any_sizes(site: Site) -> Shape:
    return (None,) * len(site.shape(0))


reshaped, unflattened, flattened, expanded = map(shaped, (_reshaped, _unflattened, _flattened, _expanded))
sliced, same_rank = shaped(_sliced), shaped(_any_sizes)
created = shaped(lambda site: sizes(site, "size"))
vector = shaped(lambda site: (None,))


def parts(site: Site) -> Sequence[Type]:
    """For an op that cuts a tensor along `dim`, with an output for each part."""
    node, whole = site.node, site.types[0]
    decomposition = decomposition_for(node, site.meta)
    if len(node.outputs) < 2 or not isinstance(whole, Tensor) or decomposition is None or not decomposition.builtin:
        return [ANY]
    dim, shape = site.option("dim", 0), whole.shape
    if not shape:
        return [Tensor(whole.dtype)] * len(node.outputs)
    length = shape[dim]
    if node.op == "aten::unbind":
        return [Tensor(whole.dtype, shape[: dim % len(shape)] + shape[dim % len(shape) + 1 :])] * len(node.outputs)
    lengths: list[Dim] = [None] * len(node.outputs)
    if isinstance(length, int) and not node.keywords:
        lengths = list(map(len, decomposition.function(np.broadcast_to(0, length), **node.attrs | {"dim": 0})))
    axis = dim % len(shape)
    return [Tensor(whole.dtype, (*shape[:axis], size, *shape[axis + 1 :])) for size in lengths]
