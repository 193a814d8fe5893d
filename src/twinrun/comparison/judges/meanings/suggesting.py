"""Drafting the rule that would bring a judge in."""

import glob
import json
import re
from collections.abc import Callable, Sequence

from twinrun.comparison.pairing import Pair
from twinrun.contract import matches
from twinrun.tensors.tensor import Tensor

_MOST_RULES = 3


def rule_for(judge: str, pairs: Sequence[Pair], fits: Callable[[str, Tensor], bool]) -> str | None:
    """Rules for the pairs that `fits`, or None if a few globs cannot single them out."""
    chosen = {
        pair.name: None
        for pair in pairs
        if pair.baseline and pair.candidate and fits(pair.name, pair.baseline)
    }
    others = [pair.name for pair in pairs if pair.name not in chosen]
    exact = [glob.escape(name) for name in chosen]
    for globs in ({re.sub(r"\d+", "*", name): None for name in exact}, exact):
        if 0 < len(globs) <= _MOST_RULES and not any(matches(n, g) for n in others for g in globs):
            quoted = (json.dumps(each, ensure_ascii=False) for each in globs)
            return "".join(f'[[rule]]\nmatch = {each}\njudge = "{judge}"\n' for each in quoted)
    return None
