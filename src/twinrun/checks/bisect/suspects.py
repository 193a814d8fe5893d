"""The controls that the first launches point to, the likeliest first."""

from collections.abc import Sequence

from twinrun.checks.bisect.history import Controls
from twinrun.launching.controls.receipts import Receipt, saw_the_job
from twinrun.launching.launch import Launch
from twinrun.launching.stage import StageResult
from twinrun.probe.clues import UNORDERED
from twinrun.probe.startup import SHUFFLE

MOST_SUSPECTS = 2
"""Each wrong one costs two launches, of which the proof of the cure gets about one back."""
_ROUNDING = 1e-4
"""A relative L2 distance that another order of additions explains, and other samples hardly do."""


def choose_suspects(bare: StageResult, candidates: Controls, own: Controls) -> Controls:
    """`own` are the user's candidates, which are a better guess than a cause with no evidence."""
    receipts = bare.receipts
    if not saw_the_job(receipts):
        return ()
    seen = {clue for receipt in receipts for clue in (*receipt.clues, *receipt.uses)}
    samples = {
        "seed": len(set(map(_generators, bare.launches))) > 1,
        "entropy": "entropy" in seen,
    }
    arithmetic = {
        "cudnn-benchmark-off": _any_flag(receipts, "cudnn.benchmark", "True"),
        "triton-tuning-off": "triton-tuning" in seen,
        "single-thread": "joblib-threads" in seen,
        "deterministic-algorithms": not seen.isdisjoint(("cuda", "torch-threads"))
        and _any_flag(receipts, "deterministic_algorithms", "False"),
    }
    listings = {"listing-order": any(SHUFFLE in receipt.sites for receipt in receipts)}
    # Neither a set's order nor ONNX Runtime's generator leaves a sign.
    unseen = {"hash-seed": not own and not any("PYTHONHASHSEED" in r.environment for r in receipts)}
    runtime = {"seed": not own and any("onnxruntime" in (r.imported or ()) for r in receipts)}
    if any(UNORDERED.keys() & receipt.sites.keys() for receipt in receipts):
        order: tuple[dict[str, bool], ...] = samples, listings  # A guess is then hardly worth it.
    elif _is_rounding(bare):
        order = arithmetic, listings, unseen, samples
    else:
        order = samples, listings, runtime | unseen, arithmetic
    named = [name for group in order for name, fits in group.items() if fits]
    return tuple(name for name in dict.fromkeys(named) if name in candidates)[:MOST_SUSPECTS]


def _generators(launch: Launch) -> frozenset[tuple[str, str]]:
    """`random` seeds itself anew in a forked process, whether or not that draws from it."""
    return frozenset(
        state for each in launch.receipts if not each.forked for state in each.generators.items()
    )


def _any_flag(receipts: Sequence[Receipt], flag: str, value: str) -> bool:
    return any(receipt.flags.get(f"torch.{flag}") == value for receipt in receipts)


def _is_rounding(bare: StageResult) -> bool:
    rows = [row for row in bare.comparison.rows if row.verdict == "fail"]
    return all(row.relative_l2 is not None and row.relative_l2 < _ROUNDING for row in rows)
