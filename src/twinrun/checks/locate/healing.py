"""Dropping pairs that only look wrong.

Two builds may reach one result by different routes: a scale applied earlier, a bias folded in. The
tensors on the way differ, and so does the later layer where the routes meet again. A real fault
is never undone in that way.
"""

from collections.abc import Container

from twinrun.checks.locate.families import family
from twinrun.checks.locate.likeness import can_end_layer
from twinrun.checks.locate.pairing import PairedLayers
from twinrun.checks.locate.recording import Recording
from twinrun.checks.locate.scoring import Cuts, Partner, Score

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


def _clears(new: Score, old: Score) -> bool:
    """The error itself must fall. Taking in a coarser op would only hide it."""
    return new.harmless and new.error < old.error / 2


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
        if _clears(trial.score(key, cuts.partners[key]), layers.scores[key]):
            return trial
    return None


def _fused(layers: PairedLayers, key: str) -> Cuts | None:
    """With one side's end moved later, since the other has fused the next op into this one."""
    if key in layers.fixed:
        return None
    readers = _readers(layers, key)
    spoiled = [reader for reader in readers if layers.scores[reader].suspect]
    before = sum(layers.scores[reader].error for reader in spoiled)
    for ours, theirs in _later_pairs(layers.cuts, key, readers):
        trial = layers.cuts.without([key])
        trial.add(ours, theirs)
        if _clears(trial.score(ours, theirs), layers.scores[key]):
            return trial
        # The fused op may be at fault itself. Its readers still tell where it ends.
        if sum(trial.score(each, trial.partners[each]).error for each in spoiled) < before / 3:
            return trial
    return None


def _later_pairs(cuts: Cuts, key: str, readers: list[str]) -> list[tuple[str, Partner]]:
    """The pairs that lie a little further on than that of `key`, on one side or the other."""
    partner = cuts.partners[key]
    ours = _following(cuts.baseline, key, readers, cuts.partners)
    ends = [cuts.partners[reader].key for reader in readers]
    theirs = _following(cuts.candidate, partner.key, ends, cuts.taken)
    return [(later, partner) for later in ours] + [
        (key, partner._replace(key=later)) for later in theirs
    ]


def _following(build: Recording, key: str, ends: list[str], cuts: Container[str]) -> list[str]:
    """The unpaired tensors of the same shape between `key` and `ends`."""
    found = {
        later: None
        for end in ends
        for op in build.layer(end, cuts)[0]
        if can_end_layer(build, later := op.outputs[0])
        and later not in cuts
        and build.values.shape(later) == build.values.shape(key)
        and key in build.layer(later, cuts)[1]
    }
    return [*found][:_MOST_TRIED]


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
        for ours, theirs in _later_pairs(cuts, start, [key]):
            trial = cuts.without([start])
            moved = trial.score(ours, theirs)
            if moved.harmless and moved.error < _TWIN:
                trial.add(ours, theirs)
                if _clears(trial.score(key, cuts.partners[key]), layers.scores[key]):
                    return trial
    return None
