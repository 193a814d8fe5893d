"""Which pairs `include` and `exclude` leave, and the globs and rules that fit none."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from posixpath import splitext

from twinrun.base.errors import TwinrunError
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution, Criteria, matches, may_match_inside


def selected_pairs(pairs: list[Pair], criteria: Criteria) -> list[Pair]:
    """Apply `include` and `exclude`. Rules and includes must fit a row, or a typo would pass."""
    unseen = dict(enumerate(criteria.contract.rules))
    for pair in takewhile(lambda _: unseen, pairs):
        for index in criteria.contract.rules_fitting(pair.name):
            unseen.pop(index, None)
    for index, rule in unseen.items():
        if not any(_fits(pair, rule.match) for pair in pairs):
            raise TwinrunError(
                f"rule {index + 1} of the contract (match = '{rule.match}') fits no row. Rows are "
                f"named like {_examples(pairs)}. Fix the pattern, or remove the rule."
            )
    for glob in criteria.include:
        if not any(_fits(pair, glob) for pair in pairs):
            raise TwinrunError(
                f"--include '{glob}' fits no row. Rows are named like {_examples(pairs)}."
            )
    selected = [pair for pair in pairs if is_selected(pair, criteria)]
    if not selected:
        raise TwinrunError("--exclude leaves nothing to compare. Exclude fewer rows.")
    return selected


def is_selected(pair: Pair, criteria: Criteria) -> bool:
    """An unreadable file is selected if any row that it may hold would be."""
    included = not criteria.include or any(_fits(pair, glob) for glob in criteria.include)
    return included and not any(_covers(pair, glob) for glob in criteria.exclude)


def _fits(pair: Pair, glob: str) -> bool:
    return matches(pair.name, glob) or (pair.hides_names and may_match_inside(pair.name, glob))


def _covers(pair: Pair, glob: str) -> bool:
    """`*.0` may be meant for keys, so it does not excuse an unreadable `ckpt.0` and its rows."""
    if pair.hides_names and not (pair.baseline or pair.candidate):
        return glob == pair.name or (glob.endswith("*") and matches(pair.name, glob))
    return matches(pair.name, glob)


def _examples(pairs: list[Pair]) -> str:
    return ", ".join(dict.fromkeys(f"'{pairs[i].name}'" for i in (0, len(pairs) // 2, -1)))


def idle_globs(
    pairs: Sequence[Pair], others: Sequence[str], criteria: Criteria
) -> Iterator[Caution]:
    """Excludes and rules that do nothing. `others` names what lies beside the rows."""
    names = [each for name in others for each in (name, splitext(name)[0])]
    for glob in criteria.exclude:
        if not any(_fits(pair, glob) for pair in pairs) and not any(
            matches(each, glob) for each in names
        ):
            yield Caution.of(f"--exclude '{glob}' fits no row")
    rules = criteria.contract.rules
    if len(rules) > 1 and not any(pair.hides_names for pair in pairs):
        used = {criteria.contract.rule_index(pair.name) for pair in pairs}
        for index, rule in enumerate(rules):
            if index not in used:
                idle = f"rule {index + 1} (match = '{rule.match}') judges nothing"
                yield Caution("", f"{idle}: earlier rules take its rows")
