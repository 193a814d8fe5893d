"""Dropping pairs that only look wrong.

Two builds may reach one result by different routes: a scale applied earlier, a bias folded in. The
tensors on the way differ, and so does the later layer where the routes meet again. A real fault
is never undone in that way.
"""

from collections.abc import Iterator

from twinrun.checks.locate.errors import is_float, relative_error
from twinrun.checks.locate.families import family
from twinrun.checks.locate.pairing import PairedLayers
from twinrun.checks.locate.recording import OpRole
from twinrun.checks.locate.scoring import Cuts, Partner

_REACH = 6
"""How many layers apart two routes may part and meet."""
_MOST_TRIED = 3
_TWIN = 0.2
"""The error within which a tensor may have been taken for its neighbour."""


def heal(layers: PairedLayers) -> None:
    cleared: set[str] = set()
    while key := next(
        (key for key, score in layers.scores.items() if score.suspect and key not in cleared), None
    ):
        cleared.add(key)
        trials = (repair(layers, key) for repair in (_undone_at, _fused, _unread, _shifted))
        if cuts := next(filter(None, trials), None):
            _adopt(layers, cuts)


def _adopt(layers: PairedLayers, cuts: Cuts) -> None:
    old = layers.cuts
    moved = {key for key, _ in old.partners.items() ^ cuts.partners.items()}
    scores = {
        key: cuts.score(key, partner)
        if key in moved or moved.intersection([*old.starts(key), *cuts.starts(key)])
        else layers.scores[key]
        for key, partner in cuts.partners.items()
        if key in layers.scores or key in moved
    }
    order = sorted(scores, key=cuts.baseline.written_at)
    layers.cuts, layers.scores = cuts, {key: scores[key] for key in order}


def _undone_at(layers: PairedLayers, key: str) -> Cuts | None:
    """Without earlier suspects and the pairs after them, if this layer then agrees."""
    cuts = layers.cuts
    starts_of: dict[str, list[str]] = {}
    front = [key]
    for _ in range(_REACH):
        starts_of |= {each: cuts.starts(each) for each in front}
        found = (start for each in front for start in starts_of[each])
        front = [*dict.fromkeys(s for s in found if s not in starts_of and s not in layers.fixed)]
    earlier = [each for each in starts_of if each != key and layers.scores[each].suspect]
    groups = [[each] for each in earlier[:_MOST_TRIED]] + [earlier] * (len(earlier) > 1)
    for group in groups:
        dropped = set(group)
        for _ in range(_REACH):
            dropped |= {each for each, starts in starts_of.items() if dropped.intersection(starts)}
        trial = cuts.without([*dropped - {key}])
        score = trial.score(key, cuts.partners[key])
        if score.harmless and score.error < layers.scores[key].error / 2:
            return trial
    return None


def _fused(layers: PairedLayers, key: str) -> Cuts | None:
    """With the partner given to a later tensor, whose op the candidate has fused into this one."""
    cuts, baseline = layers.cuts, layers.cuts.baseline
    if key in layers.fixed:
        return None
    readers = _readers(layers, key)
    later = {
        op.outputs[0]: None
        for reader in readers
        for op in baseline.layer(reader, cuts.partners)[0]
        if op.role is OpRole.COMPUTE
        and op.outputs[0] != reader
        and baseline.values.size(op.outputs[0]) == baseline.values.size(key)
        and key in cuts.starts(op.outputs[0])
    }
    spoiled = [reader for reader in readers if layers.scores[reader].suspect]
    for other in [*later][:_REACH]:
        trial = cuts.without([key])
        trial.add(other, cuts.partners[key])
        if trial.score(other, cuts.partners[key]).harmless:
            return trial
        # The fused op may be at fault itself. Its readers still tell where it ends.
        if spoiled and all(trial.score(each, cuts.partners[each]).harmless for each in spoiled):
            return trial
    return None


def _readers(layers: PairedLayers, key: str) -> list[str]:
    return [each for each in layers.scores if key in layers.cuts.starts(each)]


def _unread(layers: PairedLayers, key: str) -> Cuts | None:
    """Without this pair, if the layers that read it then agree better."""
    cuts = layers.cuts
    if key in layers.fixed:
        return None
    readers = _readers(layers, key)
    trial = cuts.without([key])
    scores = [trial.score(each, cuts.partners[each]) for each in readers]
    if not readers or not all(score.harmless for score in scores):
        return None
    better = sum(s.error for s in scores) < 0.7 * sum(layers.scores[each].error for each in readers)
    # Softmax ignores a constant added to a row, and builds use that freedom.
    ignored = all(family(cuts.baseline.writer[each]) == "softmax" for each in readers)
    return trial if better or ignored else None


def _shifted(layers: PairedLayers, key: str) -> Cuts | None:
    """With a start moved to its near twin, such as from before a small bias to after it."""
    cuts = layers.cuts
    for start in cuts.starts(key):
        if start in layers.fixed or cuts.partners[start].key == start:
            continue
        for ours, theirs in _twins(cuts, key, start):
            trial = cuts.without([start])
            if trial.score(ours, theirs).harmless:
                trial.add(ours, theirs)
                score = trial.score(key, cuts.partners[key])
                if score.harmless and score.error < layers.scores[key].error / 10:
                    return trial
    return None


def _twins(cuts: Cuts, key: str, start: str) -> Iterator[tuple[str, Partner]]:
    """The pairs one op further on than `start`, on either side."""
    partner = cuts.partners[start]
    sides = [
        (cuts.baseline, start, key, cuts.partners),
        (cuts.candidate, partner.key, cuts.partners[key].key, cuts.taken),
    ]
    for build, first, end, known in sides:
        for op in build.layer(end, known)[0]:
            twin = op.outputs[0]
            if (
                first in op.inputs
                and twin != end
                and twin in build.values
                and twin not in build.hidden
                and is_float(build.values.dtype(twin))
                and relative_error(build.values[twin], build.values[first]) < _TWIN
            ):
                yield (
                    (twin, partner)
                    if build is cuts.baseline
                    else (start, Partner(twin, partner.axes))
                )
