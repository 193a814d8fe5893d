"""What gave no row: made into rows on request, and otherwise compared as bytes and named."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import splitext

from msgspec.structs import replace

from twinrun.base.errors import UnreadableError, first_of
from twinrun.base.ordering import natural_key
from twinrun.comparison.judges.text import BYTES, differences
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria, matches
from twinrun.report.evidence import SkippedItem
from twinrun.sources import with_rows_of
from twinrun.tensors.tensor import Collection, Skipped, Tensor, row_name

_MOST_NAMED = 3


def with_text_rows(run: Collection, criteria: Criteria) -> Collection:
    """The run with the rows of the text that is given directly, named for a judge, or all wanted.

    Applying it twice changes nothing.
    """
    contract = criteria.contract

    def is_wanted(item: Skipped) -> bool:
        return not is_excluded(item.name, criteria)

    def is_named(item: Skipped, judge: str, least: str = "") -> bool:
        """`least` is a glob too wide to name a file."""
        stem = splitext(item.stem)[0]
        globs = [rule.match for rule in contract.rules if rule.judge == judge]
        fitting = (glob for glob in globs if matches(stem, glob.partition(":")[0]))
        return is_wanted(item) and any(glob != least for glob in fitting)

    if "generations" in contract.judges:
        run = with_rows_of(run, lambda item: is_named(item, "generations"), "generations")
    if run.single_file:
        run = with_rows_of(run, lambda item: True)
    elif contract.judges:
        run = with_rows_of(run, lambda item: any(is_named(item, j, "*") for j in contract.judges))
    if not contract.all_files:
        return run
    run = with_rows_of(run, is_wanted)
    rows = {
        (item.path, item.key): replace(
            item.content, stem=item.stem, key=item.key, path=item.path, format=BYTES, edition=2
        )
        for item in run.skipped
        if item.content and is_wanted(item)
    }
    return replace(
        run,
        tensors=[*run.tensors, *rows.values()],
        skipped=[item for item in run.skipped if (item.path, item.key) not in rows],
        not_compared=[path for path in run.not_compared if (path, "") not in rows],
    )


def is_excluded(name: str, criteria: Criteria) -> bool:
    """A file is left out by its name, with or without the suffix."""
    names = name, splitext(name)[0]
    return any(matches(each, glob) for each in names for glob in criteria.exclude)


def skipped_items(
    baseline: Collection, candidate: Collection, pairs: Sequence[Pair], criteria: Criteria
) -> list[SkippedItem]:
    """Each file, stream and string beside the rows, and whether it differs."""
    if not any(run.skipped or run.strings for run in (baseline, candidate)):
        return []
    # Files given directly, and those that a map renames, go by the name of their rows.
    old, new = (
        _by_name(run, _stems(pairs, side)) for side, run in enumerate((baseline, candidate))
    )
    items = [_compared(name, old.get(name), new.get(name), criteria) for name in old | new]
    items += _strings(baseline, candidate, pairs)
    return sorted(items, key=lambda item: natural_key(item.name))


def _stems(pairs: Sequence[Pair], side: int) -> dict[str | None, str]:
    tensors = (((pair.baseline, pair.candidate)[side], pair.stem) for pair in pairs)
    return {path: stem for tensor, stem in tensors if tensor for path in _paths(tensor)}


def _paths(tensor: Tensor) -> list[str | None]:
    """A row that a map joined lies in the files of its parts."""
    parts = () if tensor.path else getattr(tensor.values, "parts", ())
    return [path for part in parts for path in _paths(part)] or [tensor.path]


def _by_name(run: Collection, stems: dict[str | None, str]) -> dict[str, Skipped]:
    named: dict[str, Skipped] = {}
    for item in run.skipped:
        name = row_name(stems.get(item.path, item.stem), item.key) if item.key else item.name
        named[item.name if name in named else name] = item
    return named


def _compared(
    name: str, old: Skipped | None, new: Skipped | None, criteria: Criteria
) -> SkippedItem:
    if old is None or new is None:
        side, item = ("baseline", old) if old else ("candidate", new)
        assert item
        return SkippedItem(name, f"{item.reason}; only in the {side}", True)
    if old.text != new.text:
        return SkippedItem(name, f"{old.reason}; {old.text} became {new.text}", True)
    if old.content is None or new.content is None or is_excluded(name, criteria):
        return SkippedItem(name, old.reason, None)
    if old.content.shape != new.content.shape:
        return SkippedItem(name, old.reason, True)
    try:
        return SkippedItem(name, old.reason, differences(old.content, new.content)[0] > 0)
    except UnreadableError as error:
        return SkippedItem(name, str(error), None)


def _strings(
    baseline: Collection, candidate: Collection, pairs: Sequence[Pair]
) -> Iterator[SkippedItem]:
    # A map may give several files one name, and each of them counts.
    texts: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, run in enumerate((baseline, candidate)):
        for path, stem in _stems(pairs, side).items() if run.strings else ():
            for key, text in run.strings.get(path, {}).items():
                texts[row_name(stem, key)][side].add(text)
    for name, (old, new) in texts.items():
        yield SkippedItem(name, "it is a string beside the tensors", old != new, is_string=True)


def unjudged_caveats(items: Sequence[SkippedItem], criteria: Criteria) -> Iterator[str]:
    """For the first line: what differs, or may, and was neither judged nor left out."""
    counted = [
        item
        for item in items
        if (item.differs or not item.is_string) and not is_excluded(item.name, criteria)
    ]
    for differs, one, several in (
        (True, "differs but was not judged", "differ but were not judged"),
        (None, "was not compared", "were not compared"),
    ):
        # Logs always differ, so they go last.
        names = sorted((item.name for item in counted if item.differs is differs), key=_is_log)
        if names:
            yield f"{first_of(names, _MOST_NAMED)} {several if names[1:] else one}"


def _is_log(name: str) -> bool:
    return name.endswith((".log", ".err"))
