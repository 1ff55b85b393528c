"""What `jit.compare` costs, in plain runs of both sides and in memory. It downloads distilgpt2 and SmolLM2-135M.

    uv run python benchmarks/comparing.py [time] [long] [large] [scale]

`long` and `large` give the peak of the whole process, so each runs in a process of its own.
"""

import copy
import itertools
import os
import resource
import statistics
import subprocess
import sys
import time
from unittest import mock

os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")

import torch
import transformers

import jitscope as jit
from jitscope.checks.blame import locate

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GIGABYTE = 1e9


def pretrained(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False).eval()


def tokens(count):
    return {"input_ids": torch.randint(1000, (1, count), generator=torch.Generator().manual_seed(0))}


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def times():
    print(
        "| model | tokens | second side | both sides, plain | no edge values | of that, causes | default | its trials |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in ("distilbert/distilgpt2", SMOL):
        model = pretrained(name)
        for count, second in itertools.product((16, 64), ("a copy", "a scaled weight", "bfloat16")):
            print(f"| {name} | {count} | {second} | {cost(model, count, second)} |", flush=True)


def cost(model, count, second):
    other, inputs = copy.deepcopy(model).to(torch.bfloat16 if second == "bfloat16" else torch.float32), tokens(count)
    if second == "a scaled weight":
        [each for each in other.parameters() if each.ndim == 2][12].data *= 1.1
    with torch.no_grad():
        plain = statistics.median(timed(lambda: (model(**inputs), other(**inputs)))[1] for _ in range(5))
    quick, causes = min(with_causes(lambda: jit.compare(model, other, inputs, edge_values=False)) for _ in range(2))
    finding, whole = timed(lambda: jit.compare(model, other, inputs))
    assert (finding.cause is not None and finding.cause.kind == "weight") == (second == "a scaled weight")
    return f"{plain:.2f} s | {quick / plain:.1f}× | {causes / quick:.0%} | {whole / plain:.1f}× | {len(finding.tried)}"


def with_causes(call):
    """The seconds of a comparison, and those that went into trying causes and into the run with the cause undone."""
    spent = []

    def timing(function):
        def wrapped(*arguments):
            result, seconds = timed(lambda: function(*arguments))
            spent.append(seconds)
            return result

        return wrapped

    with mock.patch.multiple(locate, explain=timing(locate.explain), error_with=timing(locate.error_with)):
        return timed(call)[1], sum(spent)


def peak(title, count, **sizes):
    """Of placing a fault in a Llama with random weights."""
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **sizes)).eval()
    other = copy.deepcopy(model)
    other.model.layers[7].mlp.up_proj.weight.data *= 1.1
    weights = 2 * sum(each.nbytes for each in model.parameters()) / GIGABYTE
    finding, seconds = timed(lambda: jit.compare(model, other, tokens(count), edge_values=False))
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / GIGABYTE
    print(f"{title}: a peak of {most:.2f} GB with {weights:.2f} GB of weights, {seconds:.0f} s. {finding.headline}")


def scale():
    """A fault that is smaller in the outputs than bfloat16's rounding."""
    model = pretrained(SMOL)
    inputs = dict(
        transformers.AutoTokenizer.from_pretrained(SMOL)("The capital of France is a city", return_tensors="pt")
    )
    narrow = copy.deepcopy(model).to(torch.bfloat16)
    faulty = copy.deepcopy(narrow)
    faulty.model.layers[12].self_attn.scaling *= 1.1
    for title, a, b in (("sound", model, narrow), ("float32", model, faulty), ("bfloat16", narrow, faulty)):
        print(f"{title}: {jit.compare(a, b, inputs, edge_values=False).headline}")


PARTS = {
    "time": times,
    "long": lambda: peak(
        "2,048 tokens", 2048, hidden_size=512, intermediate_size=1408, num_hidden_layers=12, num_attention_heads=8
    ),
    "large": lambda: peak(
        "A billion weights", 512, hidden_size=2048, intermediate_size=5632, num_hidden_layers=17, num_attention_heads=32
    ),
    "scale": scale,
}

if __name__ == "__main__":
    if len(chosen := sys.argv[1:] or list(PARTS)) == 1:
        PARTS[chosen[0]]()
    else:
        for part in chosen:
            subprocess.run([sys.executable, __file__, part], check=True)
