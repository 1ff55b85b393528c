"""Names some regions as the tool that converted the model wants them in its list of what to leave alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitscope.checks.matching.sides import Sides
from jitscope.checks.precision.regions import Region, is_plain_quantizer, weighted_nodes
from jitscope.checks.verdict.replay import computing
from jitscope.diffing.modules import module_name
from jitscope.errors import Error
from jitscope.ir.graph import Node


def excluded_names(regions: Sequence[Region], sides: Sides) -> list[str]:
    """The paths of torch modules, or else the names of the reference's nodes."""
    if any(region.module is not None for region in regions):
        paths = ((region.module or "", *map(module_name, weighted_nodes(region))) for region in regions)
        return list(dict.fromkeys(path for each in paths for path in each))
    olds, news = ({node.name: node for node in sides[at].graph.nodes()} for at in (0, 1))
    nodes = [node for region in regions for node in _nodes_of(region, olds) if _was_converted(node, news)]
    if sides.a.graph.header:
        from jitscope.importers.onnx.header import unnamed_nodes

        nameless = unnamed_nodes(sides.a.graph.header)
        if node := next((each for each in nodes if each.name in nameless), None):
            raise Error(
                f"The {node.op} node that gives {node.name!r} has no name in the file, so no quantizer can be told to "
                "leave it out. Name the model's nodes before you quantize it, or ship the graph that `repair` gives."
            )
    return list(dict.fromkeys(_spelling(node, news) for node in nodes))


def _nodes_of(region: Region, olds: dict[str, Node]) -> Iterator[Node]:
    """A value is quantized as long as the node that makes it is, or one that reads it. So all of those count."""
    for node in computing(region.nodes[0]):
        yield from computing(node.subtree())
    if region.source is not None and region.old.node is not None:
        yield region.old.node
    for node in region.nodes[1]:
        if is_plain_quantizer(node) and region.quantization is None:
            users = (user for value in node.outputs for user in value.users())
            yield from (olds[user.name] for user in users if user.name in olds and user.op != "return")


def _was_converted(node: Node, news: dict[str, Node]) -> bool:
    """Whether a node was replaced, reads a quantizer's result, or works in another dtype."""
    twin = news.get(node.name)
    if twin is None or twin.op != node.op:
        return node.op != "return"
    if any(value.node is not None and is_plain_quantizer(value.node) for value in twin.inputs):
        return True
    values = zip((*node.inputs, *node.outputs), (*twin.inputs, *twin.outputs), strict=False)
    return any(old.dtype is not None and new.dtype is not None and old.dtype != new.dtype for old, new in values)


def _spelling(node: Node, news: dict[str, Node]) -> str:
    """onnxruntime's dynamic quantizer makes a MatMul of each Gemm, and goes by the name of that."""
    product = f"{node.name}_MatMul"
    return product if node.name not in news and f"{product}_quant" in news else node.name
