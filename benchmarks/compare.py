"""Speed and memory of `twinrun compare`, as whole processes on a warm cache.

    python -m benchmarks.compare [chunks] [libraries] [layouts] [rules]

EARLIER_TWINRUN may name the program of another install, to be timed side by side.
"""

import compileall
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import twinrun
from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, interleaved_costs, median_cost, print_table, run_process

# Without -P, this folder's bisect.py would shadow the standard library's.
RIVALS = (sys.executable, "-P", Path(__file__).with_name("rivals.py"))
# Without these, page faults make the rivals several times slower than they need be.
KIND_TO_MALLOC = os.environ | {
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}
LAYOUTS = {
    "transposed": (lambda values: values.reshape(8192, -1).T, 2),
    "channels-last": (lambda values: values.reshape(1, -1, 512, 128).permute(0, 3, 1, 2), 1.5),
}


def two_cats(old, new):
    return ["sh", "-c", f"cat {old} > /dev/null & cat {new} > /dev/null; wait"]


def print_costs(costs):
    print_table(
        ["Work", "Seconds", "Cores busy", "Peak MiB"],
        [
            [name, f"{cost.wall:.2f}", f"{cost.cpu / cost.wall:.1f}", f"{cost.peak_mib:.0f}"]
            for name, cost in costs.items()
        ],
    )


def chunks(folder):
    """The reference size and ten times that, beside the rivals and beside the bare costs."""
    write_runs(folder)
    os.sync()
    arguments = ["compare", "--contract", "contract.toml"]
    compare = [*TWINRUN, *arguments]
    commands = {
        "twinrun": [*compare, "base", "near"],
        "a torch script": [*RIVALS, "script", "base", "near"],
        "twinrun, ten times the size": [*compare, "large/base", "large/near"],
        "two cats, ten times the size": two_cats("large/base/*/*", "large/near/*/*"),
        "twinrun --json": [*compare, "base", "near", "--json", "report.json"],
        "twinrun --relative-l2": [*TWINRUN, "compare", "base", "near", "--relative-l2", "0.1"],
        "twinrun, one small file": [*TWINRUN, "compare", "base/latent_00.pt", "same/latent_00.pt"],
        "Python importing Click and msgspec": [sys.executable, "-c", "import click, msgspec"],
        "two cats": two_cats("base/*", "near/*"),
    }
    if earlier := os.environ.get("EARLIER_TWINRUN"):
        commands["the earlier program"] = [earlier, *arguments, "base", "near"]
    costs = interleaved_costs(commands, runs=21, cwd=folder, env=KIND_TO_MALLOC)
    print_costs(costs)
    ours, script, large, cats, *_ = (cost.wall for cost in costs.values())
    peak = max(cost.peak_mib for name, cost in costs.items() if name.startswith("twinrun"))
    yield "faster than the torch script", f"{script / ours:.1f}x", "at least 20x"
    yield "ten times the size, beside two cats", f"{large / cats:.2f}x", "at most 2x"
    yield "peak memory", f"{peak:.0f} MiB", "under 60 MiB"
    if earlier:
        ratio = ours / costs["the earlier program"].wall
        yield "beside the earlier program", f"{ratio:.2f}x", "at most 1x"


def libraries(folder):
    """Each runs once, as Polygraphy takes a minute."""
    if not (folder / "base").exists():
        write_runs(folder)
    ours = [*TWINRUN, "compare", "base", "near", "--contract", "contract.toml"]
    costs = {"twinrun": median_cost(ours, cwd=folder)}
    for name in ("torch.testing.assert_close", "numpy.testing.assert_allclose", "Polygraphy"):
        costs[name] = run_process([*RIVALS, name, "base", "near"], cwd=folder, env=KIND_TO_MALLOC)
    print_costs(costs)
    return ()


def layouts(folder):
    """One tensor of 256 MiB a side that differs everywhere, stored in order and out of order."""
    import torch

    old = torch.rand(64 << 20, generator=torch.Generator().manual_seed(0))
    compare = [*TWINRUN, "compare", "--atol", "2"]
    for name, (view, target) in LAYOUTS.items():
        for side, values in (("old", view(old)), ("new", view(old + 1))):
            torch.save(values, folder / f"{side}_view.pt")
            torch.save(values.contiguous(), folder / f"{side}.pt")
        os.sync()
        commands = {
            "contiguous": [*compare, "old.pt", "new.pt"],
            f"{name}, both sides": [*compare, "old_view.pt", "new_view.pt"],
            f"{name}, one side": [*compare, "old.pt", "new_view.pt"],
        }
        costs = interleaved_costs(commands, runs=21, cwd=folder)
        print_costs(costs)
        plain = costs.pop("contiguous")
        for label, cost in costs.items():
            yield (
                f"{label}, beside contiguous",
                f"{cost.wall / plain.wall:.2f}x",
                f"at most {target}x",
            )


def write_many_rules(folder):
    """4,000 small tensors of unlike noise, and the contract that calibrate writes for them."""
    random = np.random.default_rng(0)
    parts = ("q", "k", "v", "o", "up", "gate", "down", "norm")
    names = [f"layers.{layer}.{part}" for layer in range(500) for part in parts]
    scales = 10 ** random.uniform(-7, -3, len(names))
    signal = random.standard_normal((len(names), 1024))
    for run in range(4):
        noisy = signal + scales[:, None] * random.standard_normal(signal.shape)
        save_file(dict(zip(names, noisy, strict=True)), folder / f"many{run}.safetensors")
    runs = [f"many{run}.safetensors" for run in range(4)]
    run_process([*TWINRUN, "calibrate", *runs, "-o", "many.toml"], cwd=folder)
    return (folder / "many.toml").read_text().count("[[rule]]")


def rules(folder):
    count = write_many_rules(folder)
    compare = [*TWINRUN, "compare", "many0.safetensors", "many1.safetensors"]
    commands = {"many": [*compare, "--contract", "many.toml"], "one": [*compare, "--relative-l2=1"]}
    many, one = (cost.wall for cost in interleaved_costs(commands, runs=21, cwd=folder).values())
    yield f"4,000 tensors, {count:,} rules beside one", f"{many / one:.2f}x", "at most 1.3x"


def main(names):
    parts = {part.__name__: part for part in (chunks, libraries, layouts, rules)}
    compileall.compile_dir(Path(twinrun.__file__).parent, quiet=1)  # As an install does.
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for name in names or parts for row in parts[name](Path(scratch))]
    print_table(["Measure", "Measured", "Target"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
