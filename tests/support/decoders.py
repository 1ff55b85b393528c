"""Exports generating models of transformers with the ports that Optimum gives them, and plants faults of decoding."""

import copy
import warnings

import numpy as np
import onnx
from onnx import helper

from support.architectures import DEVELOPED, enliven, transformers
from support.exports import export
from support.torch_models import nn, torch

_LAST = ("c_proj", "o_proj", "out_proj", "o")
PROMPT = {"input_ids": torch.tensor([[5, 17, 40, 8, 33]]), "attention_mask": torch.ones(1, 5, dtype=torch.int64)}


def tiny(name):
    options = DEVELOPED[name][2] | {"decoder_start_token_id": 1}
    options |= {key: 2 for key in ("n_layer", "num_hidden_layers") if key in options}
    head = {"GPT2": "LMHeadModel"}.get(
        name, "ForCausalLM" if DEVELOPED[name][1] == "text" else "ForConditionalGeneration"
    )
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        model = getattr(transformers, name + head)(getattr(transformers, f"{name}Config")(**options))
    enliven(model)
    return model.eval()


def layers_of(model):
    """The modules of self-attention in the decoder, by their paths."""
    ends = (".attn", ".self_attn", ".SelfAttention")
    return {path: x for path, x in model.named_modules() if path.endswith(ends) and "encoder." not in path}


class Step(nn.Module):
    """One step with its cache as flat tensors. The `fault` is of the model's `layer`, where it is of one."""

    def __init__(self, model, fault=None, layer=1, prompt_length=5):
        super().__init__()
        self.model, self.fault, self.layer, self.prompt_length = model, fault, layer, prompt_length
        self.has_encoder = model.config.is_encoder_decoder

    def forward(self, input_ids, mask, third, *past):
        width, fault = 4 if self.has_encoder else 2, self.fault
        cache = transformers.DynamicCache()
        for at in range(0, len(past), width):
            layer = transformers.cache_utils.DynamicLayer()
            layer.lazy_initialization(*past[at : at + 2])
            layer.keys, layer.values = past[at : at + 2]
            cache.layers.append(layer)
        held = past[0].shape[2] if past else 0
        hook = self._plant(list(layers_of(self.model).values())[self.layer], held)
        if fault == "positions":  # as if the cache were empty
            if self.has_encoder:
                cache.get_seq_length = lambda *_, **__: 0 * held
            else:
                third = third - third[:, :1]
        if self.has_encoder:
            crossing = transformers.DynamicCache([past[at + 2 : at + 4] for at in range(0, len(past), 4)] or None)
            both = transformers.EncoderDecoderCache(cache, crossing)
            masks = {} if self.model.config.model_type == "whisper" else {"attention_mask": mask}
            result = self.model(
                decoder_input_ids=input_ids, encoder_outputs=(third,), past_key_values=both, use_cache=True, **masks
            )
        else:
            result = self.model(
                input_ids, attention_mask=mask, position_ids=third, past_key_values=cache, use_cache=True
            )
        if hook is not None:
            hook.remove()
        present = []
        for at, layer in enumerate(cache.layers):
            own = [layer.keys, layer.values]
            if fault == "stale" and at == self.layer and past:  # from the second step on, it repeats the last values
                repeated = torch.cat([own[1][:, :, :-1], own[1][:, :, -2:-1]], 2)
                own[1] = torch.where(torch.as_tensor(held) > 0, repeated, own[1])
            if fault == "short" and at == self.layer and past:
                own = list(past[width * at : width * at + 2])
            present += [*own, crossing.layers[at].keys, crossing.layers[at].values] if self.has_encoder else own
        return result.logits, *present

    def _plant(self, attention, held):
        is_late = torch.as_tensor(held) >= self.prompt_length + 19

        def late(module, args):
            return (args[0] * torch.where(is_late, 1.2, 1.0),)

        def short(module, args, kwargs):  # once there is a past, the newest token does not see itself
            name = "mask" if "mask" in kwargs else "attention_mask"
            mask = kwargs[name]
            is_hidden = (torch.arange(mask.shape[-1]) == mask.shape[-1] - 1) & (torch.as_tensor(held) > 0)
            hidden = mask & ~is_hidden if mask.dtype == torch.bool else mask.masked_fill(is_hidden, -1e30)
            return args, kwargs | {name: hidden}

        if self.fault == "late":
            return next(x for name, x in attention.named_children() if name in _LAST).register_forward_pre_hook(late)
        return attention.register_forward_pre_hook(short, with_kwargs=True) if self.fault == "mask" else None


def exported(model, fault=None, *, with_past=True, encoded=None, **options):
    """An ONNX model of one step. That of an encoder-decoder model is its decoder, which reads `encoded`."""
    model = copy.copy(model)
    ids = torch.tensor([[3, 4, 5], [6, 7, 8]])
    has_encoder = model.config.is_encoder_decoder
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        if has_encoder:
            encoded = encoded.repeat(2, 1, 1)[:2]
            mask, third = torch.ones(encoded.shape[:2], dtype=torch.int64), encoded
            past = Step(model)(ids, mask, third)[1:]
        else:
            past = Step(model)(ids, torch.ones_like(ids), torch.arange(3).repeat(2, 1))[1:]
            mask, third = torch.ones(2, 5, dtype=torch.int64), torch.arange(3, 5).repeat(2, 1)
    parts = (
        [f"{side}.{x}" for side in ("decoder", "encoder") for x in ("key", "value")]
        if has_encoder
        else ["key", "value"]
    )
    keys = [f"{at // len(parts)}.{parts[at % len(parts)]}" for at in range(len(past))]
    own = ["encoder_attention_mask", "encoder_hidden_states"] if has_encoder else ["attention_mask", "position_ids"]
    inputs = ["input_ids", *own] + ([f"past_key_values.{key}" for key in keys] if with_past else [])
    outputs = ["logits", *(f"present.{key}" for key in keys)]
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch_size", 1: "total_sequence_length"}
    axes |= {name: {0: "batch_size", 1: "encoder_sequence_length"} for name in own if "encoder" in name}
    for key in keys:
        for name, length in ((f"past_key_values.{key}", "past"), (f"present.{key}", "total")):
            axes[name] = {0: "batch_size", 2: f"{'encoder' if 'encoder' in key else length}_sequence_length"}
    if not with_past and not has_encoder:
        mask = mask[:, :2]
    arguments = (ids[:, :2], mask, third, *(past if with_past else ()))
    axes = {name: each for name, each in axes.items() if name in inputs + outputs}
    step = Step(model, fault, **options).eval()
    return export(step, arguments, False, input_names=inputs, output_names=outputs, dynamic_axes=axes)


def merged(first, later):
    """Optimum's merged decoder. With `use_cache_branch`, the encoder's part of `present` is a dummy."""
    inputs = {value.name: value for proto in (first, later) for value in proto.graph.input}
    names, branches = [value.name for value in first.graph.output], []
    for prefix, proto in (("later", later), ("first", first)):
        graph = onnx.compose.add_prefix_graph(proto.graph, f"{prefix}:", rename_nodes=False, rename_inputs=False)
        if proto is later:
            dummy = onnx.numpy_helper.from_array(np.zeros((0, 1, 1, 1), np.float32))
            for value in (each for each in graph.output if "encoder" in each.name):
                value.CopyFrom(helper.make_tensor_value_info(f"{value.name}:dummy", onnx.TensorProto.FLOAT, None))
                graph.node.append(helper.make_node("Constant", [], [value.name], value=dummy))
        branches.append(helper.make_graph(graph.node, prefix, [], graph.output, graph.initializer))
    choice = helper.make_node("If", ["use_cache_branch"], names, then_branch=branches[0], else_branch=branches[1])
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    graph = helper.make_graph([choice], "merged", [*inputs.values(), flag], first.graph.output)
    return helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)
