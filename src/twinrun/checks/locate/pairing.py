"""Cutting two recordings into layers, in one walk along the baseline.

Each paired tensor takes the candidate's value, so the walk never drifts from the candidate, and a
true partner agrees within rounding however deep it lies and whatever went wrong before it. Where
nothing agrees, the likeliest partner is taken on suspicion, for `healing` to confirm or drop.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from twinrun.checks.locate.errors import relative_error, widened
from twinrun.checks.locate.families import family
from twinrun.checks.locate.likeness import Likeness, layer_ends
from twinrun.checks.locate.recording import OpRole, Recording, ReplayError
from twinrun.checks.locate.scoring import HARMLESS, Cuts, Partner, Score
from twinrun.tensors.dtypes import Array


@dataclass
class PairedLayers:
    cuts: Cuts
    scores: dict[str, Score]
    """By the baseline's tensor that ends each layer."""
    fixed: set[str]
    """Inputs and outputs, whose pairing is not in doubt."""
    baseline_tensors: int
    candidate_tensors: int


def pair_layers(
    baseline: Recording, candidate: Recording, inputs: dict[str, str], outputs: dict[str, str]
) -> PairedLayers:
    """`inputs` and `outputs` give the candidate's key for each of the baseline's."""
    walk = _Walk(baseline, candidate, inputs, outputs)
    walk.run()
    return PairedLayers(
        walk.cuts,
        walk.scores,
        {*inputs, *outputs},
        len({*walk.ends, *outputs}),
        len({*walk.likeness.candidate_ends, *outputs.values()}),
    )


class _Walk:
    def __init__(
        self,
        baseline: Recording,
        candidate: Recording,
        inputs: dict[str, str],
        outputs: dict[str, str],
    ) -> None:
        self._baseline, self._candidate, self._outputs = baseline, candidate, outputs
        self._needed = {op for key in outputs for op in baseline.layer(key, ())[0]}
        self.ends = [key for key in layer_ends(baseline) if baseline.writer[key] in self._needed]
        self.likeness = Likeness(baseline, candidate, self.ends)
        self.cuts = Cuts(
            baseline, candidate, {key: Partner(other) for key, other in inputs.items()}
        )
        self.scores: dict[str, Score] = {}
        self._spoken_for = {partner.key for partner in self.likeness.proposed.values()}
        self._candidate_ends = set(self.likeness.candidate_ends)
        self._reserved = set(outputs.values())

    def run(self) -> None:
        ops = [op for op in self._baseline.ops if op in self._needed]
        last_read = {key: op for op in ops for key in op.inputs}
        ends = set(self.ends)
        changed: dict[str, Array] = {}
        for key in self.cuts.partners:
            self._force(key, changed)
        for op in ops:
            # The layer that holds such an op is found unchecked when it is scored anew.
            failed = True
            with suppress(ReplayError):
                changed |= self.cuts.run_op(op, changed)
                failed = False
            for key in op.outputs:
                if key in self._outputs:
                    self._take(key, Partner(self._outputs[key]), None)
                elif key in ends and failed:
                    self._take_proposed(key)
                elif key in ends:
                    self._pair(key, changed[key] if key in changed else self._baseline.values[key])
                if key in self.cuts.partners:
                    self._force(key, changed)
            for key in (*op.inputs, *op.outputs):
                if last_read.get(key, op) is op:
                    changed.pop(key, None)
        for key in self._outputs.keys() - self.scores.keys():  # An input or a weight, passed on.
            self._take(key, Partner(self._outputs[key]), None)

    def _force(self, key: str, changed: dict[str, Array]) -> None:
        if (value := self.cuts.forced(key)) is None:
            changed.pop(key, None)
        else:
            changed[key] = value

    def _take(self, key: str, partner: Partner, score: Score | None) -> None:
        self.scores[key] = score or self.cuts.score(key, partner)
        self.cuts.add(key, partner)

    def _take_proposed(self, key: str) -> None:
        if (partner := self.likeness.proposed.get(key)) and self._is_free(partner.key):
            self._take(key, partner, None)

    def _is_free(self, key: str) -> bool:
        return key not in self.cuts.taken and key not in self._reserved

    def _pair(self, key: str, expected: Array) -> None:
        proposed = self.likeness.proposed.get(key)
        if proposed and not self._is_free(proposed.key):
            proposed = None
        tried: dict[Partner, Score] = {}

        def agrees(partner: Partner | None) -> bool:
            if partner and partner not in tried:
                tried[partner] = self.cuts.score(key, partner, expected)
                if tried[partner].harmless:
                    self._take(key, partner, tried[partner])
            return key in self.scores

        if proposed and proposed.key == self.likeness.named.get(key) and agrees(proposed):
            return
        if agrees(self.likeness.nearest(key, expected, self._is_free)):
            return
        suspect = proposed or self._counterpart(key)
        if (
            suspect
            and not agrees(suspect)
            and not self._reordered(expected, suspect, tried[suspect])
        ):
            self._take(key, suspect, tried[suspect])

    def _counterpart(self, key: str) -> Partner | None:
        """The same kind of op on the same inputs: all that is left to go by after a large fault."""
        op, candidate = self._baseline.writer[key], self._candidate
        starts = self._baseline.activations.intersection(self.cuts.starts(key))
        sources = {self.cuts.partners[start].key for start in starts}
        waiting, seen = list(sources), set()
        found: list[str] = []
        while waiting:
            for reader in candidate.readers[waiting.pop()]:
                if reader in seen:
                    continue
                seen.add(reader)
                if reader.role is OpRole.MOVE or family(reader) == "quantize":
                    waiting += reader.outputs
                elif family(reader) == family(op):
                    found += reader.outputs[:1]
        fitting = [
            other
            for other in found
            if other in self._candidate_ends
            and candidate.values.shape(other) == self._baseline.values.shape(key)
            and self._is_free(other)
            and other not in self._spoken_for
            and candidate.activations.intersection(candidate.layer(other, self.cuts.taken)[1])
            <= sources
        ]
        return Partner(fitting[0]) if len(fitting) == 1 else None

    def _reordered(self, expected: Array, partner: Partner, score: Score) -> bool:
        """The same values in another order are another layout. Its readers will judge it."""
        if not 0.1 < score.error < np.inf:
            return False
        ours, theirs = (
            np.sort(widened(each)) for each in (partner.read(self._candidate), expected)
        )
        return relative_error(ours, theirs) <= min(HARMLESS * score.rounding, score.error / 30)
