"""Polygraphy's saved outputs and inputs: JSON around base64 npy or torch files."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Refused, Text, damaged, rekeyed
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.strict_json import parse_json
from twinrun.sources.formats.table import UNMISTAKABLE
from twinrun.sources.nests import join_keys
from twinrun.sources.storage.decoded import Base64
from twinrun.sources.storage.records import MemoryRecord, Part, Record
from twinrun.sources.storage.source import Source

_PAYLOAD = re.compile(rb'"(?:array|tensor)":\s{0,8}(?="(?:k05VTVBZ|UEsD))')
_WINDOW = 4096
_OVERLAP = 32


def read(file: InputFile) -> list[Entry]:
    source = file.source
    entries: list[Entry] = []
    for key, node in _outputs(parse_json(_without_payloads(source))):
        try:
            with Source(_payload(source.record, node)) as payload:
                inner = replace(file, source=payload, suffix=".npy", hints=file.hints.under(key))
                known = next((f for f in UNMISTAKABLE if f.claims(payload.head, "")), None)
                found = known.read(inner) if known else []
            found = [entry for entry in found if not isinstance(entry, Text)]
            if len(found) != 1:
                raise damaged("its data is neither one NumPy array nor one torch tensor")
            entries.append(rekeyed(found[0], key))
        except Refusal as refusal:
            entries.append(Refused(key, str(refusal)))
        limits.TENSORS.check(len(entries))
    return entries


def _without_payloads(source: Source) -> bytes:
    """The JSON with `[start, stop]` in place of each base64 string, which stays in the file."""
    kept = bytearray()
    position = 0
    while position < source.size:
        window = source.read(position, min(_WINDOW, source.size - position))
        if found := _PAYLOAD.search(window):
            start = position + found.end() + 1
            stop = _closing_quote(source, start)
            kept += window[: found.end()] + b"[%d, %d]" % (start, stop)
            position = stop + 1
        else:
            step = len(window) - _OVERLAP if len(window) == _WINDOW else len(window)
            kept += window[:step]
            position += step
        limits.HEADER_BYTES.check(len(kept))
    return bytes(kept)


def _closing_quote(source: Source, position: int) -> int:
    size = _WINDOW
    while window := source.read(position, min(size, source.size - position)):
        if (at := window.find(b'"')) >= 0:
            return position + at
        position, size = position + len(window), min(2 * size, limits.MIB)
    raise damaged("it is cut short in the middle of an array")


def _outputs(document: Any) -> Iterator[tuple[str, Any]]:
    """Runners are named by position: their own names hold the time at which they started."""
    runners = _runners(document)
    several_iterations = any(len(iterations) > 1 for iterations in runners)
    for position, iterations in enumerate(runners):
        for index, outputs in enumerate(iterations):
            if not isinstance(outputs, dict):
                raise _unknown_layout()
            prefix = join_keys(
                str(index) if several_iterations else "", str(position) if runners[1:] else ""
            )
            for name, node in outputs.items():
                yield join_keys(prefix, name), node


def _runners(document: Any) -> list[list[Any]]:
    match document:
        case {"lst": list(runs)} if _is_a(document, "RunResults"):
            return [_iterations(run) for run in runs]
        case {"lst": _}:  # Accuracy results, which hold verdicts.
            return []
        case list():  # The feeds of `--save-inputs`.
            return [[_iteration(iteration) for iteration in document]]
    return [[{"": document} if _is_a(document, "ndarray", "Tensor") else _iteration(document)]]


def _is_a(node: Any, *names: str) -> bool:
    return isinstance(node, dict) and any(
        node.get("polygraphy_class") == name or f"__polygraphy_encoded_{name}" in node
        for name in names
    )


def _iterations(run: Any) -> list[Any]:
    match run:
        case [str(), list(iterations)]:
            return [_iteration(iteration) for iteration in iterations]
    raise _unknown_layout()


def _iteration(node: Any) -> Any:
    return node.get("outputs") if _is_a(node, "IterationResult") else node


def _payload(file: Record, node: Any) -> Record:
    match node:
        case {"values": values}:
            return _payload(file, values)
        case {"array": [int(start), int(stop)]} | {"tensor": [int(start), int(stop)]} if (
            0 <= start < stop
        ):
            return Base64(Part(file, start, stop - start))
        case {"array": str(text)}:  # Old versions wrote each byte as a character.
            return MemoryRecord(file.name, text.encode("latin-1", "replace"))
    raise Refusal("it is not an array as Polygraphy saves one. Save it as a NumPy array.")


def _unknown_layout() -> Refusal:
    return damaged("it is not laid out as Polygraphy's outputs or inputs are")
