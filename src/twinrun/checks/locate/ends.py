"""Pairing the inputs and the outputs of two builds."""

from collections.abc import Collection, Mapping

from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.errors import relative_error
from twinrun.checks.locate.likeness import UNLIKE
from twinrun.contract import Criteria, matches
from twinrun.tensors.dtypes import Array


def require_includes(criteria: Criteria, outputs: Collection[str]) -> None:
    """A mistyped one would leave its output out, and pass."""
    for glob in criteria.include:
        if not any(matches(name, glob) for name in outputs):
            raise TwinrunError(f"--include '{glob}' fits none of the baseline's outputs. Fix it.")


def pair_names(baseline: Mapping[str, Array], candidate: Mapping[str, Array]) -> dict[str, str]:
    """The candidate's name for each of the baseline's: the same, the most alike, or the next."""
    names = {name: name for name in baseline if name in candidate}
    ours = [name for name in baseline if name not in names]
    theirs = [name for name in candidate if name not in names]
    errors = [
        (relative_error(candidate[other], baseline[name]), name, other)
        for name in ours
        for other in theirs
    ]
    for error, name, other in sorted(errors, key=lambda each: each[0]):
        if error < UNLIKE and name in ours and other in theirs:
            names[name] = other
            ours.remove(name)
            theirs.remove(other)
    if len(ours) == len(theirs):
        names.update(zip(ours, theirs, strict=True))
    return names
