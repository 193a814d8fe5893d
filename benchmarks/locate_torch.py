"""`locate` between torch builds: planted bugs, time and memory.

python -m benchmarks.locate_torch pairs [SEED...]     small models with known bugs
python -m benchmarks.locate_torch hub [MODEL...]      encoder, cnn, vit, decoder
python -m benchmarks.locate_torch cost                SmolLM2-135M, fp32 against bf16
"""

import argparse
import copy
import random
import runpy
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

import twinrun
from benchmarks import locate_pairs
from benchmarks.locate_hub import MODELS, SENTENCE, data, picture
from benchmarks.measuring import TWINRUN, interleaved_costs, run_process

PRECISIONS = ("fp32", "bf16", "fp16", "int8")


def count(tally, name, report, guilty):
    """`guilty` has, by the name of each planted bug, a test of a fault's place."""
    faults = [(each.place, each.layer.status) for each in report.locate.faults]
    results = {}
    for bug, is_guilty in guilty.items():
        statuses = {status for place, status in faults if is_guilty(place)}
        results[bug] = "named" if "blamed" in statuses else "doubtful" if statuses else "missed"
    for place, status in faults:
        if status == "blamed" and not any(is_guilty(place) for is_guilty in guilty.values()):
            results[place.tensor] = "wrong layer" if guilty else "false blame"
    results = results or {"harmless": "cleared" if report.passed else "undecided"}
    tally.update(results.values())
    print(f"{name:32}", ", ".join(f"{what}: {how}" for what, how in results.items()), flush=True)


def pairs(folder, seeds):
    tally = Counter()
    for seed in map(int, seeds or (31, 32)):
        for pair in (each for each in locate_pairs.PAIRS if each.kind == "torch"):
            guilty = locate_pairs.write_pair(folder, pair, seed).get("guilty")
            baseline, candidate = (
                runpy.run_path(str(folder / pair.name / f"{side}.py"))
                for side in ("baseline", "candidate")
            )
            np.savez(folder / "sample.npz", **baseline["sample"](0))
            model = candidate["build"]()
            report = twinrun.locate(
                torch.compile(model) if "compile" in pair.steps else model,
                baseline=baseline["build"](),
                inputs=folder / "sample.npz",
            )

            def is_guilty(place, guilty=guilty):
                return place.module == guilty["module"] and place.line in guilty["lines"]

            count(tally, f"{seed} {pair.name}", report, {"bug": is_guilty} if guilty else {})
    print(dict(tally))


class HubModel(nn.Module):
    def __init__(self, kind, dtype=torch.float32):
        super().__init__()
        self.model = AutoModel.from_pretrained(MODELS[kind], dtype=dtype)
        self.model.config.use_cache = False
        self.eval()

    def forward(self, x):
        return self.model(x.to(self.model.dtype) if x.is_floating_point() else x).last_hidden_state


class Int8Conv(nn.Module):
    """int8 weights with a scale for each channel. torch's dynamic int8 leaves convolutions out."""

    def __init__(self, conv):
        super().__init__()
        self.conv, self.weight, weight = conv, conv.weight, conv.weight.detach()
        self.register_buffer("scale", weight.abs().amax((1, 2, 3), True).clamp_min(1e-12) / 127)
        self.register_buffer("codes", (weight / self.scale).round().to(torch.int8))

    def forward(self, x):
        return self.conv._conv_forward(x, self.codes * self.scale, self.conv.bias)


def in_precision(model, precision):
    if precision == "int8":
        for name, conv in layers(model, nn.Conv2d):
            model.set_submodule(name, Int8Conv(conv))
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    rates = {name: each for name, each in model.named_buffers() if "inv_freq" in name}
    model.to(dtype)
    for name, each in rates.items():  # As from_pretrained leaves them.
        setattr(model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2], each)
    return model


def layers(model, kinds, having=lambda module: True):
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, kinds) and "pooler" not in name and having(module)
    ]


def weighted(model):
    return layers(model, (nn.Linear, nn.Conv2d))


def norms(model):
    return layers(model, nn.Module, lambda module: "Norm" in type(module).__name__)


def activations(model):
    words = ("GELU", "SiLU", "ReLU")
    return layers(model, nn.Module, lambda module: any(w in type(module).__name__ for w in words))


def lose_shard(module):
    module.weight[: len(module.weight) // 8] = 0


def swap_halves(module):
    module.weight.copy_(module.weight.roll(len(module.weight) // 2, 0))


def drop_gain(module):
    module.weight.fill_(1)


def other_activation(module):
    module.forward = nn.functional.elu


def rescale_attention(module):
    module.scaling *= 1.5


def flip_causality(module):
    module.is_causal = not module.is_causal


def reflect_padding(module):
    module.padding_mode = "reflect"


def has(name):
    return lambda model: layers(model, nn.Module, lambda module: hasattr(module, name))


BUGS = {
    lose_shard: weighted,
    swap_halves: weighted,
    drop_gain: norms,
    other_activation: activations,
    rescale_attention: has("scaling"),
    flip_causality: has("is_causal"),
    reflect_padding: lambda model: layers(model, nn.Conv2d, lambda conv: conv.padding == (1, 1)),
}


def sample_of(kind):
    if kind in ("cnn", "vit"):
        return picture(data.astronaut())
    return AutoTokenizer.from_pretrained(MODELS[kind])(SENTENCE, return_tensors="np").input_ids


def plant(model, bugs, chooser):
    """Each bug in a module of its own."""
    planted = {}
    for bug in bugs:
        free = [each for each in BUGS[bug](model) if each[0] not in planted]
        name, module = chooser.choice(free)
        with torch.no_grad():
            bug(module)
        planted[name] = bug.__name__
    return {bug: lambda place, name=name: place.module == name for name, bug in planted.items()}


def hub(folder, kinds, seed):
    tally = Counter()
    for kind in kinds or MODELS:
        np.savez(folder / "sample.npz", x=sample_of(kind))
        baseline = HubModel(kind)
        suited = [bug for bug, modules in BUGS.items() if modules(baseline)]
        for precision in PRECISIONS:
            chooser = random.Random(f"{seed} {kind} {precision}")
            for bugs in ([], suited[::2], suited[1::2]):
                candidate = copy.deepcopy(baseline)
                guilty = plant(candidate, bugs, chooser)
                candidate = in_precision(candidate, precision)
                report = twinrun.locate(candidate, baseline=baseline, inputs=folder / "sample.npz")
                count(tally, f"{kind} {precision}", report, guilty)
    print(dict(tally))


BUILDS = f"""\
import sys
import numpy, torch, transformers

class Model(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            "{MODELS["decoder"]}", dtype=dtype
        )

    def forward(self, x):
        return self.model(x, use_cache=False).logits

fp32, bf16 = Model(torch.float32).eval(), Model(torch.bfloat16).eval()
if __name__ == "__main__":
    with torch.no_grad():
        for model in (fp32, bf16):
            model(torch.from_numpy(numpy.load(sys.argv[1])))
"""


def cost(folder, runs):
    (script := folder / "builds.py").write_text(BUILDS)
    for samples in (1, 8):
        (folder / str(samples)).mkdir()
        for number in range(samples):
            np.save(folder / str(samples) / f"{number}.npy", sample_of("decoder") + number)
    locate = [*TWINRUN, "locate", f"python:{script}:bf16", "--baseline", f"python:{script}:fp32"]
    commands = {
        "load and run both": [sys.executable, script, folder / "1" / "0.npy"],
        "locate": [*locate, "--inputs", folder / "1"],
    }
    costs = interleaved_costs(commands, runs)
    costs["locate, 8 samples"] = run_process([*locate, "--inputs", folder / "8"])
    costs["locate, --max-memory 0"] = run_process([*commands["locate"], "--max-memory", "0"])
    plain = costs["load and run both"]
    for name, each in costs.items():
        print(
            f"{name:24} wall {each.wall:6.1f} s ({each.wall / plain.wall:.2f}x)  "
            f"CPU {each.cpu:6.1f} s ({each.cpu / plain.cpu:.2f}x)  peak {each.peak_mib:,.0f} MiB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["pairs", "hub", "cost"], help="default: all")
    parser.add_argument("chosen", nargs="*", help="seeds, or kinds of model")
    parser.add_argument("--seed", type=int, default=31, help="chooses the layer of each hub bug")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        if args.part in (None, "pairs"):
            pairs(Path(folder), args.chosen)
        if args.part in (None, "hub"):
            hub(Path(folder), args.chosen, args.seed)
        if args.part in (None, "cost"):
            cost(Path(folder), args.runs)


if __name__ == "__main__":
    main()
