"""Plants faults in torch models before they are exported, and measures how well `jit.compare` places them."""

import copy
import io
import logging
import warnings

import numpy as np
import onnx
import pytest

from jitscope.diffing.modules import module_name
from support.torch_models import build, nn, torch

MODELS = ("bert", "gpt2", "llama", "vit", "resnet")
NEAR = 8


def export(module, inputs, dynamo, **options):
    pytest.importorskip("onnxscript", reason="torch's ONNX exporter needs it")
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            if dynamo:
                return torch.onnx.export(module, inputs, dynamo=True, verbose=False, **options).model_proto
            file = io.BytesIO()
            torch.onnx.export(module, inputs, file, dynamo=False, **options)
            return onnx.load_from_string(file.getvalue())
    finally:
        logging.disable(logging.NOTSET)


def trained_like(name):
    """Fresh weights are small, with biases of 0 and norms of 1, which hides most faults and folds most ops away."""
    model, inputs = build(name)
    with torch.no_grad():
        for key, weight in model.named_parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
            elif weight.ndim == 2 and not any(word in key for word in ("embed", "wte", "wpe")):
                weight.normal_(0, 0.15)
    return model, inputs


def _pick(model, rng, fits):
    found = [(name, each) for name, each in model.named_modules() if fits(name, each)]
    return found[rng.integers(len(found))]


def weight(model, rng):
    name, module = _pick(model, rng, lambda _, x: type(x).__name__ in ("Linear", "Conv1D", "Conv2d"))
    module.weight = nn.Parameter(module.weight.detach() * rng.choice([1.05, 1.5, -1.0]))
    return name


def activation(model, rng):
    name, module = _pick(model, rng, lambda _, x: any(word in type(x).__name__ for word in ("GELU", "SiLU", "ReLU")))
    module.forward = [nn.functional.elu, nn.functional.softplus, torch.tanh][rng.integers(3)]
    return name


def epsilon(model, rng):
    name, module = _pick(model, rng, lambda _, x: "Norm" in type(x).__name__)
    setattr(module, "eps" if hasattr(module, "eps") else "variance_epsilon", rng.choice([1e-2, 1e-1]).item())
    return name


def scale(model, rng):
    """That of an attention's scores, or in a network without one, of a module's result."""
    if not any(hasattr(each, "scaling") for each in model.modules()):
        name, module = _pick(model, rng, lambda _, x: isinstance(x, nn.Conv2d))
        forward = module.forward
        module.forward = lambda x: forward(x) * 1.25
        return name
    name, module = _pick(model, rng, lambda _, x: hasattr(x, "scaling"))
    module.scaling *= rng.choice([0.5, 2.0]).item()
    return name


KINDS = (weight, activation, epsilon, scale)


def faulty_export(name, kind, dynamo, seed):
    model, inputs = trained_like(name)
    faulty = copy.deepcopy(model)
    module = kind(faulty, np.random.default_rng([seed, KINDS.index(kind)]))
    return model, export(faulty, inputs, dynamo), inputs, module


def is_placed(finding, module):
    """The finding names the module, blames at most 8 of torch's ops, and shows a node within 8 ops of the module."""
    if finding.ok or not finding.is_narrowed or module not in map(module_name, finding.before):
        return False
    nodes = [node for node in finding.diff.before.body if node.inputs]
    shown = nodes.index(finding.debug("before").node)
    distance = min(abs(at - shown) for at, node in enumerate(nodes) if module_name(node) == module)
    return module in str(finding) and len(finding.before) <= NEAR and distance <= NEAR
