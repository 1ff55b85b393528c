"""`compare(generate=32)` on a pretrained model and its exports: where each planted fault is placed, and what it costs.

python benchmarks/decoding.py distilbert/distilgpt2 [sound positions stale short mask late]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import numpy as np
import onnx
import onnxruntime

import jitscope as jit
from support.decoders import exported, layers_of, merged, torch, transformers

STEPS, LAYER = 32, 3
TEXT = "translate English to German: The old lighthouse keeper climbed the stairs every night, and"
FAULTS = ("sound", "positions", "stale", "short", "mask", "late")


def load(name):
    is_pair = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_pair else transformers.AutoModelForCausalLM
    prompt = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt", return_token_type_ids=False)
    return kind.from_pretrained(name, dtype=torch.float32).eval(), prompt


def write(model, prompt, fault, path):
    if model.config.is_encoder_decoder:
        encoded = model.get_encoder()(**prompt)[0].detach()
        later = exported(model, fault, encoded=encoded, layer=LAYER, prompt_length=1)
        proto = merged(exported(model, encoded=encoded, with_past=False), later)
    else:
        proto = exported(model, fault, layer=LAYER, prompt_length=prompt["input_ids"].shape[1])
    onnx.save(proto, path)


def plain_seconds(model, prompt, path):
    """Greedy decoding in transformers and in onnxruntime, and apart from that, opening the latter's session."""
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(path)
    opened = time.perf_counter()
    model.generate(**prompt, max_new_tokens=STEPS, min_new_tokens=STEPS, do_sample=False)
    ids, length = prompt["input_ids"].numpy(), 0
    cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[3:]}
    for _ in range(STEPS):
        positions, length = length + np.arange(ids.shape[1])[None], length + ids.shape[1]
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64), "position_ids": positions}
        logits, *present = session.run(None, feeds | cache)
        ids, cache = logits[:, -1:].argmax(-1), dict(zip(cache, present, strict=True))
    return time.perf_counter() - opened, opened - start


def main(name, *faults):
    model, prompt = load(name)
    print(f"{name}; faults of one layer are in {list(layers_of(model))[LAYER]}")
    for fault in faults or FAULTS:
        with tempfile.TemporaryDirectory() as folder:
            write(model, prompt, fault, path := f"{folder}/decoder.onnx")
            start = time.perf_counter()
            found = jit.compare(model, path, prompt, generate=STEPS, executor=(None, "onnxruntime"))
            seconds = time.perf_counter() - start
            print(f"{fault:10} {seconds:5.1f} s at a load of {os.getloadavg()[0]:.1f}  {found.headline}", flush=True)
            if fault == "sound" and not model.config.is_encoder_decoder:
                decoding, opening = plain_seconds(model, prompt, path)
                print(f"{'plain':10} {decoding:5.1f} s on both sides, and {opening:.1f} s to open the session")


if __name__ == "__main__":
    main(*sys.argv[1:])
