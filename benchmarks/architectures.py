"""How well `jit.compare` finds, places and explains faults in many architectures of transformers.

    uv run python benchmarks/architectures.py [--held-out] [--models Bert Llama] [--forms copy port] [--verbose]

Each kind of fault is planted in one module of each model, and the faulty model is brought into each form.
"""

import argparse
import collections
import contextlib
import copy
import os
import sys
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", TRANSFORMERS_VERBOSITY="error")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import onnxruntime
from torch._decomp import core_aten_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

import jitscope as jit
from support import architectures, exports
from support.ports import PORTS
from support.torch_models import torch

FORMS = ("copy", "bfloat16", "export", "flat", "port")


def in_form(model, inputs, name, form):
    """The second side and its executor, or None if the model has no such form."""
    if form == "port":
        return (PORTS[name](model), None) if name in PORTS else None
    if form == "flat":  # ATen's core ops in one function, with no modules and no names
        with torch.no_grad(), contextlib.suppress(Exception):  # a model that cannot be traced
            flat = make_fx(model, core_aten_decompositions(), "fake", _allow_non_fake_inputs=True)(*inputs)
            torch.testing.assert_close(flat(*inputs), model(*inputs), rtol=1e-3, atol=1e-3)
            return flat, None
        return None
    if form != "export":
        return copy.deepcopy(model).to(torch.bfloat16 if form == "bfloat16" else torch.float32), None
    for dynamo in (False, True):
        with contextlib.suppress(Exception):  # an exporter that cannot do it, or writes a malformed model
            exported = exports.export(model, inputs, dynamo)
            onnxruntime.InferenceSession(exported.SerializeToString())
            return exported, "onnxruntime"
    return None


def measure(name, form, kinds, seed, verbose):
    model, inputs = architectures.build(name, seed)
    counts = collections.Counter()
    if (sound := in_form(model, inputs, name, form)) is None:
        return counts
    finding = jit.compare(model, sound[0], inputs, executor=(None, sound[1]))
    is_alarm = not finding.ok and (finding.cause is None or finding.cause.kind != "rounding")
    counts.update(sound=1, alarms=int(is_alarm))
    if verbose and is_alarm:
        print(f"\n{name}, {form}, sound: {finding}", file=sys.stderr)
    for kind in kinds:
        if (planted := architectures.plant(model, inputs, kind, seed)) is None:
            continue
        if form == "port" and kind.is_hook:
            continue
        if (made := in_form(planted[0], inputs, name, form)) is None:
            continue
        second, executor = made
        finding = jit.compare(model, second, inputs, executor=(None, executor), edge_values=False)
        is_placed = architectures.is_placed(finding, planted[1])
        is_true = finding.cause is not None and finding.cause.kind in kind.causes
        passed = finding.verdict != "differ" or finding.cause.kind == "rounding"
        counts.update(
            faults=1,
            passed=int(passed),
            placed=int(is_placed),
            misplaced=int(not passed and not is_placed and finding.is_narrowed),
            explained=int(is_placed and is_true and finding.cause.is_confirmed),
            wrong=int(not passed and not is_true and finding.cause.is_confirmed),
        )
        if verbose and not (is_placed and is_true and finding.cause.is_confirmed and not finding.later):
            what = "placed" if is_placed else "NOT PLACED"
            print(f"\n{name}, {form}, {kind.name} in {planted[1]}, {what}: {finding}", file=sys.stderr)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--held-out", action="store_true", help="the models and faults that were chosen last")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=FORMS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print each miss")
    options = parser.parse_args()
    torch.set_num_threads(1)
    every = architectures.KINDS + architectures.HELD_OUT_KINDS
    plan = dict.fromkeys(architectures.DEVELOPED, architectures.KINDS)
    if options.held_out:
        plan = dict.fromkeys(plan, architectures.HELD_OUT_KINDS) | dict.fromkeys(architectures.HELD_OUT, every)
    print("| form | faults | passed | placed | misplaced | true cause | wrong cause | alarms |")
    print("|---" * 8 + "|")
    for form in options.forms:
        total = collections.Counter()
        for name in options.models or plan:
            total += (counts := measure(name, form, plan[name], options.seed, options.verbose))
            if options.verbose:
                print(f"= {name}, {form}: {dict(counts)}", file=sys.stderr)
        figures = [total[key] for key in ("faults", "passed", "placed", "misplaced", "explained", "wrong")]
        print(f"| {form} | {' | '.join(map(str, figures))} | {total['alarms']} of {total['sound']} |", flush=True)


if __name__ == "__main__":
    main()
