"""Applying a contract's `[[map]]` entries to one side."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from twinrun.base.errors import TwinrunError
from twinrun.base.ordering import natural_key
from twinrun.comparison.mapping.views import combine
from twinrun.comparison.pairing import Item
from twinrun.contract.maps import MapEntry, Side, name_pattern
from twinrun.tensors.tensor import Collection, Tensor, Unreadable


class _Part(NamedTuple):
    item: Item
    pattern: int
    """Which of the entry's patterns it fits."""
    texts: dict[str, str]
    """What each placeholder took."""


def apply_maps(run: Collection, entries: Sequence[MapEntry], side: Side) -> Collection:
    """Parts that are lost or do not fit give an unreadable row, which cannot pass."""
    items: list[Item] = [*run.tensors, *run.unreadable]
    files: set[str] = set()
    for entry in entries:
        if entry.side == side:
            files.update(item.stem for item in items)
            items = _apply(entry, items, files)
    return replace(
        run,
        single_file=run.single_file and len({item.stem for item in items}) <= 1,
        tensors=[item for item in items if isinstance(item, Tensor)],
        unreadable=[item for item in items if isinstance(item, Unreadable)],
    )


def fit(entry: MapEntry, name: str) -> tuple[str, int, dict[str, str]] | None:
    """The new name, the first pattern that fits, and what its placeholders took."""
    for place, pattern in enumerate(entry.patterns):
        if found := name_pattern(pattern).fullmatch(name):
            texts = found.groupdict()
            return name if entry.to is None else entry.to.format_map(texts), place, texts
    return None


def _apply(entry: MapEntry, items: Sequence[Item], files: set[str]) -> list[Item]:
    groups: dict[str, list[_Part]] = defaultdict(list)
    result: dict[str, Item] = {}
    for item in items:
        if fitted := fit(entry, item.name):
            groups[fitted[0]].append(_Part(item, *fitted[1:]))
        else:
            result[item.name] = item
    _require_every_pattern(entry, groups, items)
    expected = _expected_ranks(entry, groups, files)
    for name, parts in groups.items():
        parts.sort(key=lambda part: (part.pattern, natural_key(part.item.name)))
        if name in result or (len(parts) > 1 and entry.join is None):
            other = name if name in result else parts[1].item.name
            raise TwinrunError(
                f"the map gives {parts[0].item.name} and {other} one name, {name}. "
                "Keep what tells them apart in the new name, or match both and add join."
            )
        result[name] = _made_row(entry, name, parts, expected)
    return list(result.values())


def _require_every_pattern(
    entry: MapEntry, groups: dict[str, list[_Part]], items: Sequence[Item]
) -> None:
    used = {part.pattern for parts in groups.values() for part in parts}
    for place, pattern in enumerate(entry.patterns):
        if place not in used:
            lost = [item.message for item in items if isinstance(item, Unreadable)]
            names = dict.fromkeys(f"'{items[at].name}'" for at in (0, len(items) // 2, -1))
            advice = lost[0] if lost else "A pattern must fit a whole name."
            raise TwinrunError(
                f"the map's pattern '{pattern}' fits no row of the {entry.side}, whose rows are "
                f"named like {', '.join(names)}. {advice}"
            )


def _rank(entry: MapEntry, texts: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """The placeholders that the new name drops: they tell the parts of one row apart."""
    kept = name_pattern(entry.to or "").groupindex
    return tuple((key, text) for key, text in texts.items() if key not in kept)


_Slot = tuple[int, tuple[tuple[str, str], ...]]


def _expected_ranks(entry: MapEntry, groups: dict[str, list[_Part]], stems: set[str]) -> set[_Slot]:
    """The parts that any row has, and those of each file that fits but gave none."""
    if entry.join is None:
        return set()
    slots = {(part.pattern, _rank(entry, part.texts)) for each in groups.values() for part in each}
    for place, pattern in enumerate(entry.patterns):
        files, keys = name_pattern(pattern.partition(":")[0]), name_pattern(pattern).groupindex
        wanted = len(_rank(entry, dict.fromkeys(keys, "")))
        ranks = (_rank(entry, found.groupdict()) for found in map(files.fullmatch, stems) if found)
        slots |= {(place, rank) for rank in ranks if len(rank) == wanted and _is_numbered(rank)}
    return slots


def _is_numbered(rank: tuple[tuple[str, str], ...]) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", text) for _, text in rank)


def _made_row(entry: MapEntry, name: str, parts: Sequence[_Part], expected: set[_Slot]) -> Item:
    first = parts[0].item
    stem, key = split_name(name, first.stem)
    tensors = [part.item for part in parts if isinstance(part.item, Tensor)]
    if lost := [part.item for part in parts if isinstance(part.item, Unreadable)]:
        return replace(lost[0], stem=stem, key=key)
    try:
        if entry.join is not None:
            _require_all_parts(entry, parts, expected)
        tensor = combine(tensors, entry.join, entry.permute)
    except ValueError as error:
        message = f"the map cannot make it: {error}. Check the {entry.side}'s files and the map."
        return Unreadable(stem, key, first.path, message)
    one_file = all(part.path == first.path for part in tensors)
    return replace(tensor, stem=stem, key=key, path=first.path if one_file else None)


def _require_all_parts(entry: MapEntry, parts: Sequence[_Part], expected: set[_Slot]) -> None:
    slots = {(part.pattern, _rank(entry, part.texts)) for part in parts}
    if unused := set(range(len(entry.patterns))) - {place for place, _ in slots}:
        raise ValueError(f"no part fits '{entry.patterns[min(unused)]}'")
    numbers: dict[str, set[int]] = defaultdict(set)
    for key, text in (each for _, rank in slots if _is_numbered(rank) for each in rank):
        numbers[key].add(int(text))
    for key, seen in numbers.items():
        # A count vouches for a later start, as in a pipeline's second stage. So does the shape,
        # for shards that are numbered from 1.
        start = min(seen) if entry.count else min(*seen, isinstance(entry.join, int))
        if gap := set(range(start, start + len(seen))) - seen:
            raise ValueError(f"the part with {key} = {min(gap)} is missing")
    if entry.count not in (None, len(parts)):
        raise ValueError(f"count is {entry.count}, but it has {len(parts)} parts")
    if entry.count is None and (absent := expected - slots):
        rank = ", ".join(f"{key} = {text}" for key, text in min(absent)[1])
        raise ValueError(f"the part with {rank} is missing")


def split_name(name: str, old_stem: str) -> tuple[str, str]:
    """A row's name as its file and its key. Either may hold a colon of its own."""
    if not old_stem:
        return "", name
    if name.startswith(f"{old_stem}:"):
        stem, key = old_stem, name[len(old_stem) + 1 :]
    else:
        stem, _, key = name.partition(":")
    return (stem, key) if stem and key else (name, "")
