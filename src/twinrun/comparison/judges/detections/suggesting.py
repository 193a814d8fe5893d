"""Recognising outputs that look like detections, and drafting the table that would judge them."""

import json
import re
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

import numpy as np

from twinrun.comparison.judges.detections.grouping import group_outputs
from twinrun.comparison.judges.detections.outputs import leading_shares
from twinrun.comparison.judges.meanings.streaming import leading_rows
from twinrun.comparison.pairing import Pair
from twinrun.tensors.dtypes import Array

_PAIRS_LOOKED_AT = 16
_ELEMENTS_READ = 1 << 16
_LARGEST_HEAD = 1 << 23
_BOX_WORDS = re.compile(r"box|det|roi", re.IGNORECASE)


def suggest_table(pairs: Sequence[Pair]) -> str | None:
    """A [detections] table for these outputs, or None. Reads the start of a few tensors."""
    boxes = (pair for pair in pairs if _shape(pair)[-1:] == (4,) and len(_shape(pair)) in (2, 3))
    heads = (pair for pair in pairs if len(_shape(pair)) == 3 and max(_shape(pair)[1:]) >= 100)
    tables = chain(
        (_table_for(pair, pairs) for pair in islice(boxes, _PAIRS_LOOKED_AT)),
        (_packed_table(pair, pairs) for pair in islice(heads, _PAIRS_LOOKED_AT)),
    )
    if (table := next(filter(None, tables), None)) is None:
        return None
    lines = (f"{key} = {json.dumps(table[key], ensure_ascii=False)}\n" for key in table)
    return "[detections]\n" + "".join(lines)


def _packed_table(head: Pair, pairs: Sequence[Pair]) -> dict[str, str] | None:
    """Boxes in pixels, then scores in [0, 1], then perhaps the coefficients of masks."""
    images, first, second = _shape(head)
    if not (images and 5 <= min(first, second) <= 1300 and first * second <= _LARGEST_HEAD):
        return None
    table = _first_rows(head, first * second)[0].reshape(first, second)
    table = table.T if first < second else table
    planes = (p for p in pairs if len(_shape(p)) == 4 and p.stem == head.stem)
    masks = next((p for p in planes if _shape(p)[1] < table.shape[1] - 4), None)
    boxes, rest = table[:, :4], table[:, 4 : -_shape(masks)[1] if masks else None]
    if not (_look_like_boxes(boxes) and boxes.max() > 16 and rest.size):
        return None
    if _are_rows(rest):
        layout = "rows"
    elif rest.min() >= 0 and rest.max() <= 1:
        layout = "yolov8" if first < second else "yolov5"
    else:
        return None
    names = [re.split(r"[:/]", pair.name)[-1] for pair in (head, masks) if pair]
    if not head.baseline or not head.baseline.key:
        names[0] = re.sub(r"[_.-]?\d+$", "", names[0]) or names[0]  # One file an image.
    return {"packed": names[0], "packed_format": layout} | ({"masks": names[1]} if masks else {})


def _are_rows(rest: Array) -> bool:
    """A score and a class number, for no more rows than a top-k keeps."""
    if rest.shape[1] != 2 or len(rest) > 1000:
        return False
    return bool(rest.min() >= 0 and rest[:, 0].max() <= 1 and not np.any(rest[:, 1] % 1))


def _shape(pair: Pair) -> tuple[int, ...]:
    """Empty for a pair that cannot be a detector's output."""
    if not (pair.baseline and pair.candidate) or "complex" in pair.baseline.dtype:
        return ()
    return pair.baseline.shape


def _table_for(boxes: Pair, pairs: Sequence[Pair]) -> dict[str, str] | None:
    corners = _first_rows(boxes, 4)
    if corners.size == 0 or not (_BOX_WORDS.search(boxes.name) or _look_like_boxes(corners)):
        return None
    rows = _shape(boxes)[:-1]
    roles = {"boxes": boxes}
    siblings = (p for p in pairs if _shape(p)[: len(rows)] == rows and _are_siblings(boxes, p))
    for other in islice(siblings, _PAIRS_LOOKED_AT):
        if _shape(other) in (rows, (*rows, 1)):
            values = _first_rows(other, 1)
            roles.setdefault("classes" if np.all(values == np.round(values)) else "scores", other)
        elif _shape(other)[:-1] == rows and _shape(other)[-1] > 1:
            roles.setdefault("logits", other)
    for keys in (("scores", "classes"), ("logits",)):
        if not all(key in roles for key in keys):
            continue
        chosen = [boxes, *(roles[key] for key in keys)]
        names = _output_names(chosen)
        if all(names) and len(set(names)) == len(names) and group_outputs(chosen, names):
            table = {"boxes": names[0], "box_format": _box_format(corners)}
            table.update(zip(keys, names[1:], strict=True))
            if "logits" in table:
                table |= _activation(_first_rows(chosen[1], _shape(chosen[1])[-1]))
            return table
    return None


def _are_siblings(first: Pair, second: Pair) -> bool:
    """Names that differ in one part; and, for separate files, in no number."""
    parts = [re.split(r"[/:.]", pair.name) for pair in (first, second)]
    numbers = [re.findall(r"\d+", pair.name) for pair in (first, second)]
    differences = sum(a != b for a, b in zip_longest(*parts))
    return differences == 1 and (numbers[0] == numbers[1] or first.stem == second.stem)


def _output_names(pairs: Sequence[Pair]) -> list[str]:
    """The ends of their keys; for separate files, the words in which their names differ."""
    if len({pair.stem for pair in pairs}) == 1:
        return [re.split(r"[:.]", pair.name)[-1] for pair in pairs]
    words = [re.split(r"([/:._-])", pair.name) for pair in pairs]
    for end in (0, -1):
        while all(words) and len({each[end] for each in words}) == 1:
            for each in words:
                del each[end]
    return ["".join(each) for each in words]


def _first_rows(pair: Pair, columns: int) -> Array:
    assert pair.baseline
    return next(leading_rows(pair.baseline, columns, _ELEMENTS_READ), np.empty((0, columns)))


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


def _activation(logits: Array) -> dict[str, str]:
    """Under softmax, most rows choose the background."""
    leads = leading_shares(logits)
    if leads["last"] > 0.5:
        return {"activation": "softmax"}
    if leads["first"] > 0.5 and np.median(logits[:, 0]) > 0:
        return {"activation": "softmax", "background": "first"}
    return {"activation": "sigmoid"}
