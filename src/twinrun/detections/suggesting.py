"""Recognising outputs that look like detections, and drafting the table that would judge them."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from twinrun.detections.grouping import group_outputs
from twinrun.dtypes import Array
from twinrun.errors import UnreadableError
from twinrun.pairing import Pair

_PAIRS_LOOKED_AT = 16
_ELEMENTS_READ = 1 << 16
_BOX_WORDS = re.compile(r"box|det|roi", re.IGNORECASE)


def suggest_table(pairs: Sequence[Pair]) -> str | None:
    """A [detections] table for these outputs, or None. Reads the start of a few tensors."""
    boxes = (pair for pair in pairs if _shape(pair)[-1:] == (4,) and len(_shape(pair)) in (2, 3))
    try:
        for pair in islice(boxes, _PAIRS_LOOKED_AT):
            if table := _table_for(pair, pairs):
                return "[detections]\n" + "".join(
                    f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
                    for key, value in table.items()
                )
    except UnreadableError:
        pass  # The comparison reports it.
    return None


def _shape(pair: Pair) -> tuple[int, ...]:
    return pair.baseline.shape if pair.baseline and pair.candidate else ()


def _table_for(boxes: Pair, pairs: Sequence[Pair]) -> dict[str, str] | None:
    name, corners = _output_name(boxes), _first_rows(boxes, 4)
    if corners.size == 0 or not (_BOX_WORDS.search(name) or _look_like_boxes(corners)):
        return None
    rows = _shape(boxes)[:-1]
    roles: dict[str, str] = {}
    for other in _siblings(boxes, pairs):
        if _shape(other) in (rows, (*rows, 1)):
            values = _first_rows(other, 1)
            is_class = bool(np.all(values == np.round(values)))
            roles.setdefault("classes" if is_class else "scores", _output_name(other))
        elif _shape(other)[:-1] == rows and _shape(other)[-1] > 1:
            logits = _first_rows(other, _shape(other)[-1])
            roles.setdefault("logits", _output_name(other))
            roles.setdefault("activation", _activation(logits))
    for keys in (("scores", "classes"), ("logits", "activation")):
        if all(key in roles for key in keys):
            named = {key: roles[key] for key in keys}
            return {"boxes": name, "box_format": _box_format(corners), **named}
    return None


def _siblings(boxes: Pair, pairs: Sequence[Pair]) -> Iterator[Pair]:
    """The pairs that a table would group with these boxes."""
    rows = _shape(boxes)[:-1]
    for other in pairs:
        if other is boxes or _shape(other)[: len(rows)] != rows:
            continue
        names = [_output_name(boxes), _output_name(other)]
        if names[0] != names[1] and group_outputs([boxes, other], names):
            yield other


def _output_name(pair: Pair) -> str:
    """The last part of the row's name that is more than a number, without its own number."""
    parts = [re.sub(r"^\d+[_-]|[_-]\d+$", "", part) for part in re.split(r"[/:.]", pair.name)]
    if pair.baseline and pair.baseline.key:
        return pair.baseline.key.rpartition(".")[2]
    return next((part for part in reversed(parts) if not part.isdigit()), pair.name)


def _first_rows(pair: Pair, columns: int) -> Array:
    assert pair.baseline
    count = min(pair.baseline.size, max(_ELEMENTS_READ // columns, 1) * columns)
    blocks = [
        block.astype(np.float64) for block in pair.baseline.values.blocks(0, count, count or 1)
    ]
    return np.concatenate([np.empty(0), *blocks]).reshape(-1, columns)


def _look_like_boxes(boxes: Array) -> bool:
    """In every format the last two numbers are positive, as those of weights are not."""
    return len(boxes) >= 8 and bool(np.mean(boxes[:, 2:] >= 0) > 0.95)


def _box_format(boxes: Array) -> str:
    boxes = boxes[np.isfinite(boxes).all(axis=1)]
    first, second = boxes[:, :2], boxes[:, 2:]
    if np.count_nonzero(second < first) <= 0.02 * first.size:
        return "xyxy"
    # Read as centres, boxes given by their corner would often hang far outside the image.
    outside = np.count_nonzero(first < 0.3 * second)
    return "xywh" if outside > 0.1 * first.size else "cxcywh"


def _activation(logits: Array) -> str:
    """Under softmax, most rows choose the last class, which is the background."""
    return "softmax" if np.mean(logits.argmax(axis=1) == logits.shape[1] - 1) > 0.5 else "sigmoid"
