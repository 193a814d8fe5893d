"""Logits, judged by the distribution that each position gives over the last axis."""

import re
from collections.abc import Sequence

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges import Context
from twinrun.comparison.judges.drafts import Draft, measured_drafts
from twinrun.comparison.judges.logits.divergence import kl_of_rows
from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.streaming import index_of, is_float, leading_rows, map_rows
from twinrun.comparison.judges.meanings.suggesting import rule_for
from twinrun.comparison.judges.meanings.tokens import TokenJudge, tie_margin
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution, Rule
from twinrun.report.meanings import Meaning, Position, TokenFigures
from twinrun.report.rows import Row
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_MASKED = -1e4
"""What -inf becomes, below its position's leader, so that every figure stays finite."""
_FLOAT32_RESOLVES = 1e-4
"""A KL worked out in float32 is good to about 1e-6, so tighter limits need float64."""
_NAMED = re.compile(r"logit|log_?prob|lm_head", re.IGNORECASE)
_LEAST_VOCABULARY = 30_000


class LogitsJudge(TokenJudge):
    name = "logits"

    def drafts(self, pairs: Sequence[Pair], context: Context) -> list[Draft]:
        """-inf and -65504 are one mask in two types."""
        return list(measured_drafts(pairs, context, forgiven=("dtype", "infinity")))

    def measure(self, old: Tensor, new: Tensor, rule: Rule, limits: Limits) -> TokenFigures:
        for tensor in (old, new):
            if not is_float(tensor) or not tensor.shape or tensor.shape[-1] < 2:
                raise self.refusal(tensor, "floats with two or more classes on the last axis")
            _refuse_probabilities(tensor)
        tightest = min(limits.get("mean_kl_max", 1), limits.get("kl_max", 1)) if limits else 0
        narrow = tightest >= _FLOAT32_RESOLVES and "float64" not in (old.dtype, new.dtype)
        dtype, margin = np.float32 if narrow else np.float64, tie_margin(rule, limits)

        def measure(before: Array, after: Array, first: int) -> TokenFigures:
            sides = before.astype(dtype, copy=False), after.astype(dtype, copy=False)
            return _measure_block(*sides, margin, first, old.shape[:-1])

        return map_rows(old, new, old.shape[-1], measure, TokenFigures.pooled)

    def doubt(self, figures: TokenFigures) -> str | None:
        return None if figures.positions else "no position has a distribution to judge"

    def caution(self, baseline: Tensor, row: Row, meaning: Meaning) -> Caution | None:
        """Over the width of a map of scores, a class that rises everywhere is a harmless shift."""
        shape = baseline.shape
        if len(shape) < 4 or shape[-1] > _LEAST_VOCABULARY:
            return None
        return Caution(
            "the last axis was taken for the classes",
            f"{row.name} has shape {list(shape)}, and was judged as {shape[-1]:,} classes. "
            "If they lie on another axis, move it last with a [[map]]'s permute",
        )

    def suggest(self, pairs: Sequence[Pair]) -> str | None:
        def fits(name: str, tensor: Tensor) -> bool:
            if not is_float(tensor) or not 0 < len(tensor.shape) < 4 or "weight" in name:
                return False
            if _NAMED.search(name):
                return tensor.shape[-1] > 1
            return len(tensor.shape) > 1 and tensor.shape[-1] >= _LEAST_VOCABULARY

        return rule_for(self.name, pairs, fits)


def _refuse_probabilities(tensor: Tensor) -> None:
    """By the first block that is not constant, since padding may come first."""
    for rows in leading_rows(tensor, tensor.shape[-1], 4096):
        if rows.min() != rows.max():
            in_range = rows.min() >= 0 and rows.max() <= 1
            if in_range and (rows.size >= 32 or np.allclose(rows.sum(axis=1), 1, atol=0.01)):
                raise UnreadableError(
                    f"{tensor.path or 'the tensor'} lies within [0, 1], like probabilities, and a "
                    "second softmax would hide their changes. Give logits or log-probabilities."
                )
            return


def _measure_block(
    before: Array, after: Array, tie: float, first: int, shape: tuple[int, ...]
) -> TokenFigures:
    rows = np.arange(len(before))
    old_leaders, new_leaders = before.argmax(axis=1), after.argmax(axis=1)
    old_peaks, new_peaks = before[rows, old_leaders], after[rows, new_leaders]
    gaps = np.maximum(old_peaks - before[rows, new_leaders], new_peaks - after[rows, old_leaders])
    kl, remasked = kl_of_rows(before, after, old_peaks, new_peaks), 0
    may_be_padding = (before[:, 0] == old_peaks) & (before[:, -1] == old_peaks)
    if not np.isfinite(kl).all() or may_be_padding.any():
        # Padding has no distribution, and would thin out the mean. Nor has an overflow, which
        # is harmless only where both sides are the same.
        padding = (before.min(axis=1) == old_peaks) & (after.min(axis=1) == new_peaks)
        padding &= np.maximum(old_peaks, new_peaks) < np.inf
        alive = np.isfinite(old_peaks) & np.isfinite(new_peaks)
        rows, dead = np.flatnonzero(alive & ~padding), ~(alive | padding)
        unlike = ~np.isclose(before[dead], after[dead], 0, 0, equal_nan=True).all(axis=1)
        old, new = before[rows] - old_peaks[rows, None], after[rows] - new_peaks[rows, None]
        one_sided = np.isneginf(np.minimum(old, new)) & (np.maximum(old, new) > _MASKED / 10)
        remasked = int(np.count_nonzero(unlike) + np.count_nonzero(one_sided))
        if not len(rows):
            return TokenFigures(remasked=remasked)
        zeros = np.zeros(len(rows), old.dtype)
        kl = kl_of_rows(np.maximum(old, _MASKED), np.maximum(new, _MASKED), zeros, zeros)
        old_leaders, new_leaders, gaps = old_leaders[rows], new_leaders[rows], gaps[rows]
    margins = np.minimum(gaps, -_MASKED)
    flips = np.flatnonzero(old_leaders != new_leaders)
    changed = int(np.count_nonzero(margins > tie)) if len(flips) else 0

    def position(at: int) -> Position:
        leaders = int(old_leaders[at]), int(new_leaders[at])
        return Position(
            index_of(first + rows[at], shape), float(kl[at]), *leaders, float(margins[at])
        )

    return TokenFigures(
        positions=len(rows),
        mean_kl=float(kl.sum(dtype=np.float64)) / len(rows),
        changed=changed,
        ties=len(flips) - changed,
        worst=position(int(kl.argmax())),
        widest=position(flips[margins[flips].argmax()]) if len(flips) else None,
        remasked=remasked,
    )


JUDGE = LogitsJudge()
