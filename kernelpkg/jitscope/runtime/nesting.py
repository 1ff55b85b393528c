"""Lets an exported model, whose inputs are flat, be called with the nested arguments that its module takes.

torch makes an input of each leaf, be it a tensor, a number or None, and names it after its path: `extra_mask` for
`extra["mask"]`. Where the names fit they decide, so the order of a dict does not matter.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jitscope.base.trees import CONTAINERS, leaves, walk, zip_leaves
from jitscope.ir.graph import Graph, Names, Value
from jitscope.ir.types import Scalar, Tensor


def flatten_arguments(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The leaves of the arguments by input name, or None if the arguments are to be taken as they are."""
    if not graph.conventions.named_outputs:
        return None
    is_nested = any(isinstance(each, CONTAINERS) for each in (*args, *kwargs.values()))
    has_capitals = graph.meta["format"] == "torch.export" and any(key != key.lower() for key in kwargs)
    if not (is_nested or has_capitals) or not all(map(_takes_one_leaf, graph.inputs)):
        return None
    if not any(hasattr(leaf, "dtype") for leaf in leaves((*args, *kwargs.values()))):
        return None  # they are lists that stand for arrays
    unfilled = {value.name: value for value in graph.inputs}
    if len(args) == 1 and isinstance(args[0], Mapping) and args[0].keys() == unfilled.keys():
        return None  # the call lacks a **, and the error says so
    found: dict[str, Any] = {}
    for keyword, item in (*((None, each) for each in args), *kwargs.items()):
        matched = _by_position(item, unfilled) if keyword is None else _by_keyword(keyword, item, unfilled)
        if matched is None:
            return None
        for name, leaf in matched.items():
            found[unfilled.pop(name).name] = leaf
    return found


def _takes_one_leaf(value: Value) -> bool:
    """Whether an input is an array, a number, or a literal such as None that the model was exported with."""
    return isinstance(value.type, Tensor | Scalar) or any(user.op == "expect" for user in value.users())


def _is_whole(item: Any, value: Value | None) -> bool:
    """Whether an argument fills one input: it is a leaf, or a list of numbers that stands for an array."""
    if value is None or isinstance(item, dict):
        return False
    if not isinstance(item, CONTAINERS):
        return True
    return isinstance(value.type, Tensor) and all(isinstance(leaf, int | float | complex) for leaf in leaves(item))


def _named_leaves(prefix: str, item: Any) -> dict[str, Any]:
    """An argument's leaves, under the names that torch gives them. A name that is taken gets a number."""
    names = Names()
    paths = ((path.replace("]", "").lower(), leaf) for path, leaf in zip_leaves(prefix, item, spell=str))
    return {names.claim(re.sub(r"[^a-z0-9]", "_", path)).replace(".", "_"): leaf for path, leaf in paths}


def _by_position(item: Any, unfilled: Mapping[str, Value]) -> dict[str, Any] | None:
    """An argument's leaves fill the next inputs. Their order decides unless their paths end those inputs' names."""
    first = next(iter(unfilled.values()), None)
    paths = _named_leaves("", item)
    if first is not None and paths and _is_whole(item, first):
        return {first.name: item}
    names = list(unfilled)[: len(paths)]
    if len(names) < len(paths):
        return None
    for prefix in (names[0].removesuffix(path) for path in paths):
        if {prefix + path for path in paths} == set(names):
            return {prefix + path: leaf for path, leaf in paths.items()}
    return dict(zip(names, paths.values(), strict=True))


def _by_keyword(keyword: str, item: Any, unfilled: Mapping[str, Value]) -> dict[str, Any] | None:
    """An argument's leaves fill the inputs of their names. Sequences may also fill those that begin with `keyword`."""
    if _is_whole(item, unfilled.get(keyword)):
        return {keyword: item}
    named = _named_leaves(keyword, item)
    if named.keys() <= unfilled.keys():
        return named
    names = [name for name in unfilled if name.startswith(keyword)]
    if len(names) != len(named) or not isinstance(item, CONTAINERS) or any(isinstance(x, dict) for x in walk(item)):
        return None
    return dict(zip(names, named.values(), strict=True))
