"""How often locate names a planted bug in an ONNX build, beside Polygraphy, and what it costs.

python -m benchmarks.locate [pairs] [hub] [float] [cost] [--seed N] [--keep FOLDER]
"""

import argparse
import logging
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import CompareFunc
from polygraphy.comparator.struct import IterationResult
from polygraphy.logger import G_LOGGER

import twinrun
from benchmarks import locate_hub, locate_pairs
from benchmarks.measuring import TWINRUN, interleaved_costs, print_table, run_process
from twinrun.cli.rendering import render

OUTCOMES = ("named", "wrong layer", "missed", "cleared", "undecided", "false blame")
RUN_BOTH = """
import sys, numpy, onnxruntime
for path in sys.argv[2:]:
    onnxruntime.InferenceSession(path).run(None, {"x": numpy.load(sys.argv[1])})
"""


def outcome(blamed, guilty, *, passed):
    """`blamed` holds a node and a tensor for each layer that was named. All must be guilty."""
    if not guilty:
        return "false blame" if blamed else "cleared" if passed else "undecided"
    right = [node in guilty["nodes"] or tensor in guilty["tensors"] for node, tensor in blamed]
    return "missed" if not blamed else "named" if all(right) else "wrong layer"


def by_twinrun(baseline, candidate, inputs, guilty):
    report = twinrun.locate(candidate, baseline=baseline, inputs=inputs)
    places = [fault.place for fault in report.locate.faults if fault.layer.status == "blamed"]
    result = outcome([(each.node, each.tensor) for each in places], guilty, passed=report.passed)
    if result not in ("named", "cleared"):
        print(f"{result}: {candidate}, {guilty}", render(report, "text"), sep="\n", file=sys.stderr)
    return result


def all_tensors(path, feed):
    """What `polygraphy run --onnx-outputs mark all` compares, in the graph's order."""
    model = onnx.load(path, load_external_data=False)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    marked = path.with_name("marked.onnx")
    marked.write_bytes(model.SerializeToString())
    with OnnxrtRunner(SessionFromOnnx(str(marked))) as runner:
        return dict(runner.infer(feed))


def by_polygraphy(expected, candidate, feed, guilty):
    """Its first failing tensor, at its default tolerances, among those with equal names."""
    compare = CompareFunc.simple()
    for name, actual in all_tensors(candidate, feed).items():
        if name in expected and actual.size:
            sides = (IterationResult({name: each}) for each in (expected[name], actual))
            if not all(compare(*sides).values()):
                return outcome([(None, name)], guilty, passed=False)
    return outcome([], guilty, passed=True)


def print_counts(counts):
    rows = [(*name, *(count[each] for each in OUTCOMES)) for name, count in counts.items()]
    print_table(("Builds", "Tool", *map(str.capitalize, OUTCOMES)), rows)


def pairs(folder, seed):
    counts = defaultdict(Counter)
    for each in (seed, seed + 1):
        for pair in (pair for pair in locate_pairs.PAIRS if pair.kind != "torch"):
            guilty = locate_pairs.write_pair(folder / f"pairs_{each}", pair, each).get("guilty")
            home = folder / f"pairs_{each}" / pair.name
            baseline, candidate = next(home.glob("baseline.*")), home / "candidate.onnx"
            group = f"small, {baseline.suffix} against .onnx"
            result = by_twinrun(baseline, candidate, home / "inputs", guilty)
            counts[group, "twinrun"][result] += 1
            if pair.kind == "onnx":
                feed = dict(np.load(home / "inputs" / "sample_0.npz"))
                result = by_polygraphy(all_tensors(baseline, feed), candidate, feed, guilty)
                counts[group, "Polygraphy"][result] += 1
    print_counts(counts)


def built(folder, kind):
    if not (folder / kind / "fp32.onnx").exists():
        locate_hub.write_builds(folder / kind, kind)
    return folder / kind


def hub(folder, seed):
    for kind, model in locate_hub.MODELS.items():
        home, counts = built(folder, kind), defaultdict(Counter)
        baseline, sample = home / "baseline.onnx", home / "sample.npy"
        feed = {"x": np.load(sample)}
        expected = all_tensors(baseline, feed)
        for _, candidate, guilty in locate_hub.candidates(home, seed):
            counts[model, "twinrun"][by_twinrun(baseline, candidate, sample, guilty)] += 1
            counts[model, "Polygraphy"][by_polygraphy(expected, candidate, feed, guilty)] += 1
        print_counts(counts)


def keep_in_float(folder, seed):
    """What quantising again with locate's list gains, beside the layers with most own error."""
    home, rows = built(folder, "cnn"), []
    baseline, sample, candidate = home / "baseline.onnx", home / "sample.npy", home / "again.onnx"

    def quantised(excluded, **options):
        locate_hub.to_int8(baseline, candidate, np.load(sample), excluded, per_channel=per_channel)
        return twinrun.locate(candidate, baseline=baseline, inputs=sample, **options)

    for per_channel in (False, True):
        report = quantised([], sensitivity=True)
        error, costliest = report.locate.output_error, report.locate.costliest
        named = {node for each in costliest for node in each.nodes}
        losing = sorted(report.layers, key=lambda layer: -layer.own_error)[: len(named)]
        by_own = [layer.baseline_name.removesuffix("_output_0") for layer in losing]
        after = (quantised(nodes).locate.output_error for nodes in ([*named], by_own))
        errors = (f"{each:.2f}" for each in (error, error * costliest[-1].share_left, *after))
        rows.append(("per channel" if per_channel else "per tensor", len(named), *errors))
    print_table(("ResNet-50", "Nodes", "Before", "Estimate", "After", "After, by own error"), rows)


def cost(folder, seed):
    home, rows = built(folder, "decoder"), []
    baseline, sample = home / "baseline.onnx", home / "sample.npy"
    for precision in locate_hub.PRECISIONS:
        candidate = home / f"{precision}.onnx"
        commands = {
            "plain": [sys.executable, "-c", RUN_BOTH, sample, baseline, candidate],
            "locate": [*TWINRUN, "locate", candidate, "--baseline", baseline, "--inputs", sample],
        }
        plain, locate = interleaved_costs(commands, runs=1).values()
        times = f"{plain.cpu:.1f}", f"{locate.cpu:.1f}", f"{locate.cpu / plain.cpu:.1f}x"
        rows.append((precision, *times, f"{locate.peak_mib:.0f}"))
    print_table(("SmolLM2", "Load and run both, CPU s", "locate", "Ratio", "Peak MiB"), rows)

    home, rows = built(folder, "vit"), []
    (many := home / "samples").mkdir(exist_ok=True)
    for number in range(8):
        np.save(many / f"{number}.npy", np.roll(np.load(home / "sample.npy"), seed + number, -1))
    command = [*TWINRUN, "locate", home / "fp16.onnx", "--baseline", home / "baseline.onnx"]
    for count, budget in [(2, "2GB"), (8, "2GB"), (8, "10MB")]:
        options = "--inputs", many, "--frames", f"0-{count - 1}", "--max-memory", budget
        rows.append((count, budget, f"{run_process([*command, *options]).peak_mib:.0f}"))
    print_table(("DINOv2 samples", "--max-memory", "Peak MiB"), rows)


def main():
    parts = {"pairs": pairs, "hub": hub, "float": keep_in_float, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seed", type=int, default=31, help="the rule has seen 0 to 2, 11 and 21")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exported models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts:
            parts[part](arguments.keep or Path(scratch), arguments.seed)


if __name__ == "__main__":
    main()
