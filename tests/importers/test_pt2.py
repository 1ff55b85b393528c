"""Our own reader of `.pt2` archives gives what torch computes, and evaluates nothing."""

import io
import itertools
import json
import os
import warnings
import zipfile

import numpy as np
import pytest

import jitscope as jit
from jitscope.importers.support import op_support
from support.asserts import assert_close
from support.torch_models import nn, torch

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)
Dim = torch.export.Dim


def archive(program):
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def edited(content, change):
    """`change` gets the members by their names under the root, with JSON parsed."""
    with zipfile.ZipFile(io.BytesIO(content)) as old:
        members = {name.partition("/")[2]: old.read(name) for name in old.namelist()}
    members |= {name: json.loads(text) for name, text in members.items() if name.endswith(".json")}
    change(members)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name, member in members.items():
            new.writestr(f"archive/{name}", member if isinstance(member, bytes) else json.dumps(member))
    return file.getvalue()


def graph_in(members):
    return members["models/model.json"]["graph_module"]["graph"]


def flat(result):
    from jitscope.dialects.aten.tensors import to_numpy

    return [to_numpy(each) for each in torch.utils._pytree.tree_leaves(result)]


def results(graph, *inputs):
    found = jit.SimpleExecutor(graph)(*inputs)
    return [found] if len(graph.outputs) == 1 else list(found)


class Weights(nn.Module):
    """Tied, strided, offset, empty, narrow, unsaved and plain weights."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.GELU("tanh"))
        self.tied = nn.Linear(3, 3)
        self.tied.weight = self.block[0].weight
        whole = torch.arange(24.0).reshape(4, 6)
        for name, each in {"whole": whole, "turned": whole.T[:3], "part": whole[1:, 1::2]}.items():
            self.register_buffer(name, each)
        self.register_buffer("narrow", torch.tensor([0.5, -3, 7]).bfloat16(), persistent=False)
        self.register_buffer("none", torch.zeros(0, 3))
        self.plain, self.scalar = torch.tensor([True, False, True]), torch.tensor(3)

    def forward(self, x):
        y = self.tied(self.block(x)) @ self.part * self.narrow
        return torch.cat([y, self.none]).masked_fill(self.plain, -torch.inf) * self.scalar, x @ self.turned


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(3, 3)

    def forward(self, x):
        return self.function(self.layer, x)


def control_flow(layer, x):
    from torch._higher_order_ops import map, while_loop

    turns, grown = while_loop(lambda n, y: y.sum() < 100, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x))
    with torch.no_grad():
        x = x + 1
    return turns, map(lambda row: row.cumsum(0), grown), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def arguments(layer, x):
    picked = x[:, torch.tensor([2, 0])].contiguous(memory_format=torch.contiguous_format)
    count = (x > 0).sum().item()
    return {
        "lists": (x.split(4)[0], *x.unbind(1), x.topk(2).indices, picked, x.clamp(max=torch.inf)),
        "sizes": [torch.arange(count), torch.zeros(x.shape[0], dtype=torch.int16), x.div(2, rounding_mode="floor")],
        "complex": (x * (1 + 2j)).abs(),
    }


def autocast(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x)
        z = torch.einsum("ij,kj->ik", y, x)
        with torch.autocast("cpu", enabled=False):
            exact = x @ x.T
        return y, z, exact, torch.cat([y, x]), nn.functional.mse_loss(y, x), nn.functional.layer_norm(y, (3,))


@pytest.mark.parametrize(
    ("function", "decomposed"), [*itertools.product([None, control_flow, arguments], [False, True]), (autocast, False)]
)
def test_a_file_gives_the_graph_of_the_live_program_and_torchs_results(function, decomposed):
    torch.manual_seed(0)
    module = Weights() if function is None else Calls(function)
    program = torch.export.export(module, (torch.tensor(X),))
    if decomposed:
        program = program.run_decompositions()
    live, graph = jit.load(program), jit.load(archive(program))

    def described(graph):
        return [(node.op, node.scope, node.source, [each.type for each in node.outputs]) for node in graph.nodes()]

    assert described(graph) == described(live)
    assert [node.name for node in graph.body if node.outputs] == [node.name for node in live.body if node.outputs]
    assert not op_support(graph).opaque
    for got, want in zip(results(graph, X), flat(module(torch.tensor(X))), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got.astype(float), want.astype(float), 1e-2 if got.itemsize == 2 else 1e-4, 1e-5)


def test_tied_weights_are_one_constant():
    graph = jit.load(archive(torch.export.export(Weights().eval(), (torch.tensor(X),))))
    assert len({node.inputs[1] for node in graph.nodes() if node.op == "aten::linear"}) == 1


class Sized(nn.Module):
    def forward(self, x, extra, z):
        if x.shape[1] % 2 == 0:
            x = x + 1
        return x.sum(1) + extra["Y"][::2], z * 2


@pytest.mark.parametrize("route", [lambda program: program, archive], ids=["live", "file"])
def test_sizes_that_torch_refuses_are_refused(route):
    def inputs(rows, columns, twice, odd):
        return torch.ones(rows, columns), {"Y": torch.ones(twice)}, torch.ones(odd)

    rows, other = Dim("rows", min=3, max=9), Dim("other")
    shapes = {0: rows, 1: Dim.AUTO}, {"Y": {0: 2 * rows}}, {0: 2 * other + 1}
    program = torch.export.export(Sized(), inputs(4, 6, 8, 7), dynamic_shapes=shapes)
    graph, reference = jit.load(route(program)), program.module()
    for each in (graph, jit.optimize(graph)):
        for sizes in [(3, 4, 6, 5), (9, 8, 18, 9)]:
            assert_close(results(each, *flat(inputs(*sizes))), flat(reference(*inputs(*sizes))))
        for sizes in [(2, 6, 4, 7), (10, 6, 20, 7), (4, 5, 8, 7), (4, 6, 7, 7)]:
            with pytest.raises((AssertionError, RuntimeError)):
                reference(*inputs(*sizes))
            with pytest.raises(jit.Error, match=r"exported for inputs with .*shape"):
                results(each, *flat(inputs(*sizes)))
        with pytest.raises(jit.Error, match=r"z.shape\[0\] % 2 == 1"):
            results(each, *flat(inputs(4, 6, 8, 6)))


@pytest.fixture(scope="module")
def linear():
    return archive(torch.export.export(nn.Linear(3, 2), (torch.tensor(X),), dynamic_shapes=({0: Dim("n")},)))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def pickled(path):
    torch.save(MakesFolder(path), file := io.BytesIO())
    return file.getvalue()


def test_nothing_in_an_archive_is_evaluated(linear, tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    code = f"__import__('os').mkdir({str(mark)!r})"
    (tmp_path / "named_by_the_file.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)

    def change(members):
        program, graph = members["models/model.json"], graph_in(members)
        members["data/sample_inputs/model.pt"] = pickled(mark)
        members["data/aotinductor/model/model.wrapper.so"] = b"no library"
        program["guards_code"] = [code, f"L['input'].size()[0] == {code}"]
        graph["tensor_values"]["linear"]["sizes"][0]["as_expr"]["expr_str"] = code
        context = {"default_factory_module": "named_by_the_file", "default_factory_name": "x", "dict_context": []}
        spec = {"type": "collections.defaultdict", "context": context, "children_spec": []}
        program["graph_module"]["module_call_graph"][0]["signature"]["in_spec"] = json.dumps([1, spec])
        graph["nodes"][0]["name"] = f"{code}; linear"

    (path := tmp_path / "model.onnx").write_bytes(edited(linear, change))
    assert_close(results(jit.optimize(path), X), results(jit.load(linear), X))
    assert not mark.exists()


@pytest.mark.parametrize("target", ["torch.os.mkdir", "torch.ops.load_library", "torch.ops.aten.from_file.default"])
def test_a_target_is_never_any_function(linear, tmp_path, target):
    mark = tmp_path / "made"

    def change(members):
        given = {"filename": {"as_string": str(mark)}, "shared": {"as_bool": True}, "size": {"as_int": 2}}
        graph_in(members)["nodes"][0] |= {"target": target, "inputs": [{"name": k, "arg": v} for k, v in given.items()]}

    with warnings.catch_warnings(action="ignore"):
        graph = jit.load(edited(linear, change))
    with pytest.raises(jit.Error, match="nothing here can run"):
        results(jit.optimize(graph), X)
    assert not mark.exists()


def test_a_pickled_weight_is_absent(linear, tmp_path):
    def change(members):
        payload = members["data/weights/model_weights_config.json"]["config"]["bias"]
        payload["use_pickle"] = True
        members[f"data/weights/{payload['path_name']}"] = pickled(tmp_path / "ran")

    with pytest.warns(UserWarning, match="bias is a pickle"):
        graph = jit.load(edited(linear, change))
    assert str(graph.node("bias").output.type) == "f32[2]"
    with pytest.raises(jit.Error, match=r"bias is a pickle.*trust=True"):
        results(graph, X)
    assert not (tmp_path / "ran").exists()


def test_an_older_archive_opens_without_its_pickled_weights(linear, tmp_path):
    with zipfile.ZipFile(io.BytesIO(linear)) as new, zipfile.ZipFile(tmp_path / "old.pt2", "w") as old:
        old.writestr("serialized_exported_program.json", new.read("archive/models/model.json"))
        old.writestr("serialized_state_dict.pt", pickled(tmp_path / "ran"))
    with pytest.warns(UserWarning, match="without 2 weights"):
        assert "aten::linear" in str(jit.load(tmp_path / "old.pt2"))
    assert not (tmp_path / "ran").exists()


def weight_in(members):
    return members["data/weights/model_weights_config.json"]["config"]["weight"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: weight_in(m)["tensor_meta"].update(storage_offset={"as_int": 1}), "weight does not lie within"),
        (lambda m: weight_in(m)["tensor_meta"]["sizes"][0].update(as_int=1), r"weight is f32\[1,3\]"),
        (lambda m: m["models/model.json"]["schema_version"].update(major=9), "version 9"),
        (lambda m: m.pop("models/model.json"), "holds no graph"),
        (lambda m: m.update({"models/model.json": b"{"}), "malformed"),
        (lambda m: graph_in(m).update(nodes=[]), "nothing defines the value 'linear'"),
        (lambda m: graph_in(m).update(inputs=3), "malformed"),
    ],
)
def test_a_malformed_archive_is_refused_with_the_cause(linear, change, words):
    with pytest.raises(jit.Error, match=words):
        jit.load(edited(linear, change))


def test_a_damaged_weight_is_refused(linear):
    with zipfile.ZipFile(io.BytesIO(linear)) as members:
        weight = members.read("archive/data/weights/weight_0")
    with pytest.raises(jit.Error, match="damaged"):
        jit.load(linear.replace(weight, bytes(len(weight))))
