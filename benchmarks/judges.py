"""Where the judges' defaults lie between honest and broken builds, and what judging costs.

python -m benchmarks.judges [defaults | logits | detections]... [--keep FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import twinrun
from benchmarks.measuring import TWINRUN, interleaved_costs, print_table
from twinrun.report.meanings import Similarities, TokenFigures

VOCABULARY, POSITIONS_A_BLOCK, BLOCKS = 131_072, 64, 128


def figures_of(report):
    figures = [row.meaning.figures for row in report.rows]
    if isinstance(figures[0], Similarities):
        return f"{Similarities.pooled(figures).least:.5f}"
    pooled = TokenFigures.pooled(figures)
    margin = pooled.widest.margin if pooled.widest else 0
    widest = "past the top 5" if margin is None else f"{margin:.2f}"
    return f"{pooled.mean_kl:.2g} / {pooled.max_kl:.2g} / {widest}"


def error_ratio(report):
    """The candidate's error against the reference, in units of the baseline's."""

    def error(figures):
        if isinstance(figures[0], Similarities):
            return 1 - Similarities.pooled(figures).least
        return TokenFigures.pooled(figures).mean_kl

    meanings = [row.meaning for row in report.rows]
    return error([each.figures for each in meanings]) / error([each.yardstick for each in meanings])


def defaults(folder):
    """Each build against float32; and against bfloat16, with float32 as the reference."""
    from benchmarks.judges_models import MODELS, PRECISIONS, save_builds

    save_builds(folder)
    for model, (_, faults) in MODELS.items():
        for truth in sorted((folder / model / "float32").iterdir()):
            rows, half = [], folder / model / "bfloat16" / truth.name
            for build in (*PRECISIONS, *faults):
                candidate = folder / model / build / truth.name
                report = twinrun.compare(truth, candidate, judge=truth.stem)
                measured = twinrun.compare(half, candidate, judge=truth.stem, reference=truth)
                by_reference = f"{measured.verdict}, {error_ratio(measured):.2f}x"
                rows.append([build, figures_of(report), report.verdict, by_reference])
            print_table([f"{model}, {truth.stem}", "figures", "defaults", "--reference"], rows)


def logits(folder):
    """A tensor of 4 GiB a side, judged as logits and element by element."""
    random = np.random.default_rng(0)
    block = 3 * random.standard_normal((POSITIONS_A_BLOCK, VOCABULARY), np.float32)
    paths = [folder / "old.npy", folder / "new.npy"]
    for path, values in zip(paths, (block, block.astype("f2").astype("f4")), strict=True):
        header = {"descr": "<f4", "fortran_order": False}
        with path.open("wb") as file:
            shape = (BLOCKS * POSITIONS_A_BLOCK, VOCABULARY)
            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
            for _ in range(BLOCKS):
                file.write(values)
    compare = (*TWINRUN, "compare", *paths)
    commands = {
        "--atol 1": (*compare, "--atol", 1),
        "--judge logits": (*compare, "--judge", "logits"),
    }
    print_costs("4 GiB of logits", interleaved_costs(commands, runs=3))
    for path in paths:
        path.unlink()


def detections(folder):
    """Eight images whose confident boxes come back in another order, one in fifty far away."""
    contract = folder / "objects.toml"
    names = 'boxes = "boxes"\nscores = "scores"\nclasses = "classes"\n'
    contract.write_text(f'[detections]\nbox_format = "xyxy"\n{names}')
    random, commands = np.random.default_rng(0), {}
    for count in (450, 4500):
        corners = random.uniform(0, 2000, (8, count, 2))
        boxes = np.concatenate([corners, corners + random.uniform(20, 80, corners.shape)], -1)
        scores, classes = random.uniform(0.6, 1, (8, count)), random.integers(0, 80, (8, count))
        paths = [folder / f"{side}_{count}.npz" for side in ("old", "new")]
        np.savez(paths[0], boxes=boxes, scores=scores, classes=classes)
        boxes[:, : count // 50] += 500
        outputs = {"boxes": boxes + 0.1, "scores": scores, "classes": classes}
        np.savez(paths[1], **{name: values[:, ::-1] for name, values in outputs.items()})
        commands[f"{count:,} boxes"] = (*TWINRUN, "compare", *paths, "--contract", contract)
    print_costs("Detections", interleaved_costs(commands, runs=3, expect=1))


def print_costs(title, costs):
    first = next(iter(costs.values()))
    rows = [
        (
            name,
            f"{c.wall:.2f} s",
            f"{c.cpu:.2f} s",
            f"{c.cpu / first.cpu:.1f}x",
            f"{c.peak_mib:.0f} MiB",
        )
        for name, c in costs.items()
    ]
    print_table([title, "wall", "CPU", "CPU ratio", "peak memory"], rows)


def main():
    parts = {part.__name__: part for part in (defaults, logits, detections)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--keep", type=Path, help="a folder in which the builds' outputs stay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or parts:
            parts[name](options.keep or Path(scratch))


if __name__ == "__main__":
    main()
