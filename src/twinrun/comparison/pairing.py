"""Which tensor of the baseline goes with which of the candidate: by exact name, over both sides."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from twinrun.base.ordering import natural_key
from twinrun.tensors.tensor import Collection, Tensor, Unreadable

Item = Tensor | Unreadable
_TEXT_FORMATS = ("json", "jsonl")
"""In these a key is content, so a bare value does not pair with one under a key."""
_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})[^0-9/]*$")


class Pair(Struct):
    """A side is None when it is missing, or when one of `errors` took its place."""

    name: str
    stem: str
    baseline: Tensor | None = None
    candidate: Tensor | None = None
    errors: tuple[Unreadable, ...] = ()
    notes: tuple[str, ...] = ()
    reference: Tensor | None = None
    reference_problem: str | None = None
    """Why a reference that was given has no tensor for this pair."""

    @property
    def hides_names(self) -> bool:
        """A whole file could not be read, so nobody knows which rows it holds."""
        return any(not error.key for error in self.errors)

    def place_in_series(self) -> tuple[int, str] | tuple[None, None]:
        """The step, and the name with `*` in its place."""
        if number := _LAST_NUMBER.search(self.stem):
            return int(number[1]), f"{self.name[: number.start(1)]}*{self.name[number.end(1) :]}"
        return None, None


def pair_up(baseline: Collection, candidate: Collection) -> list[Pair]:
    """Every name on either side, in the order of execution if known, else in natural order."""
    left, right = _with_shared_stem(baseline, candidate)
    notes = {}
    if left.keys() != right.keys():
        _match_headings(left, right)
        notes = _unwrap_lone_tensors(left, right)
    # What an unreadable file may hold is not missing: the file's error row stands for it.
    lost_left = _unreadable_files(left) if baseline.unreadable else set()
    lost_right = _unreadable_files(right) if candidate.unreadable else set()
    ordered = []
    for name in sorted(left | right, key=natural_key):
        old, new = left.get(name), right.get(name)
        if type(old) is Tensor and type(new) is Tensor:
            pair = Pair(name, old.stem, old, new)
        else:
            pair = _incomplete_pair(name, old, new)
            if not pair.errors and pair.stem in (lost_right if old else lost_left):
                continue
        if name in notes:
            pair.notes = (notes[name],)
        ordered.append(pair)
    ordered.sort(key=lambda pair: _turn(pair.baseline or pair.candidate))
    if baseline.strings and candidate.strings:
        _note_changed_strings(ordered, baseline, candidate)
    return ordered


def add_reference(pairs: Iterable[Pair], baseline: Collection, reference: Collection) -> None:
    """Give each pair the tensor that the reference sets against its baseline's."""
    if not any(tensor.stem for tensor in baseline.tensors):  # Stored from memory, it pairs as such.
        baseline = replace(baseline, origin=None)
    found = pair_up(baseline, reference)
    # By the values, since a pairing may rename the baseline's tensors.
    twins = {id(pair.baseline.values): pair for pair in found if pair.baseline}
    for pair in pairs:
        if pair.baseline is None:
            continue
        twin = twins.get(id(pair.baseline.values))
        pair.reference = twin.candidate if twin else None
        if pair.reference is None:
            causes = (twin.errors if twin else ()) or reference.unreadable
            missing = "not in the reference. Save it there too, or leave it out with --exclude."
            pair.reference_problem = causes[0].message if causes else missing


def in_listing_order(tensors: Iterable[Tensor]) -> list[Tensor]:
    return sorted(tensors, key=lambda tensor: (_turn(tensor), natural_key(tensor.name)))


def _turn(tensor: Tensor | None) -> float:
    return math.inf if tensor is None or tensor.order is None else tensor.order


def _incomplete_pair(name: str, *sides: Item | None) -> Pair:
    stem = next(item.stem for item in sides if item)
    old, new = (item if isinstance(item, Tensor) else None for item in sides)
    return Pair(name, stem, old, new, tuple(item for item in sides if isinstance(item, Unreadable)))


def _by_name(side: Collection, stem: str | None = None) -> dict[str, Item]:
    items: list[Item] = [*side.tensors, *side.unreadable]
    if stem is not None:
        items = [replace(item, stem=stem) for item in items]
    named = {item.name: item for item in items}
    if len(named) != len(items):
        raise ValueError(f"two tensors of {side.origin} have one name")
    return named


def _with_shared_stem(
    baseline: Collection, candidate: Collection
) -> tuple[dict[str, Item], dict[str, Item]]:
    """A file given directly lends its name to the file or the arrays opposite."""
    left, right = _by_name(baseline), _by_name(candidate)
    strangers = left.keys().isdisjoint(right)
    if baseline.single_file and (candidate.single_file or (candidate.origin is None and strangers)):
        right = _by_name(candidate, _only_stem(left))
    elif candidate.single_file and baseline.origin is None and strangers:
        left = _by_name(baseline, _only_stem(right))
    return left, right


def _only_stem(items: dict[str, Item]) -> str | None:
    stems = {item.stem for item in items.values()}
    return stems.pop() if len(stems) == 1 else None


def _match_headings(left: dict[str, Item], right: dict[str, Item]) -> None:
    """A spreadsheet's column is the same column in another letter case."""
    lone = {
        (item.stem, item.key.casefold()): name for name, item in left.items() if name not in right
    }
    for name, item in list(right.items()) if lone else ():
        is_column = isinstance(item, Tensor) and item.format == "csv" and name not in left
        if is_column and (twin := lone.pop((item.stem, item.key.casefold()), None)):
            right[twin] = right.pop(name)


def _unwrap_lone_tensors(left: dict[str, Item], right: dict[str, Item]) -> dict[str, str]:
    """Give a bare tensor and the only tensor of the container opposite the baseline's name.

    Python numbers in that container leave the comparison. Returns notes about them, by row.
    """
    notes = {}
    for bare_side, other_side in ((left, right), (right, left)):
        containers: dict[str, list[Item]] = defaultdict(list)
        for item in other_side.values():
            if item.name not in bare_side:
                containers[item.stem].append(item)
        for stem, items in containers.items():
            bare = bare_side.get(stem or "value")
            if (
                not isinstance(bare, Tensor)
                or bare.key
                or bare.is_number
                or bare.format in _TEXT_FORMATS
                or bare.name in other_side
            ):
                continue
            numbers = [item.key for item in items if isinstance(item, Tensor) and item.is_number]
            tensors = [item for item in items if item.key not in numbers]
            if len(tensors) != 1:
                continue
            for item in items:
                del other_side[item.name]
            del bare_side[bare.name]
            name = bare.name if bare_side is left else tensors[0].name
            bare_side[name], other_side[name] = bare, tensors[0]
            if numbers:
                notes[name] = f"numbers opposite a bare tensor, not compared: {', '.join(numbers)}"
    return notes


def _note_changed_strings(pairs: list[Pair], baseline: Collection, candidate: Collection) -> None:
    """On the first row of each file, so that a pass is not taken to cover its text."""
    firsts = {
        (pair.baseline.path, pair.candidate.path): pair
        for pair in reversed(pairs)
        if pair.baseline and pair.candidate
    }
    for (old_path, new_path), pair in firsts.items():
        if (baseline.origin and not old_path) or (candidate.origin and not new_path):
            continue  # A joined tensor lies in no one file.
        old, new = baseline.strings.get(old_path, {}), candidate.strings.get(new_path, {})
        if keys := [key for key in old | new if old.get(key) != new.get(key)]:
            listed = ", ".join(keys[:3]) + (", ..." if keys[3:] else "")
            pair.notes += (f"text beside it differs, and is not judged: {listed}",)


def _unreadable_files(items: dict[str, Item]) -> set[str]:
    return {item.stem for item in items.values() if isinstance(item, Unreadable) and not item.key}
