"""Turning a detector's tensors into boxes, scores and classes, one image at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges.detections import packed
from twinrun.comparison.judges.detections.masks import InstanceMasks, read_masks
from twinrun.comparison.judges.detections.matching import Predictions, corners_of
from twinrun.contract.detections import DetectionRule
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_FEWEST_ROWS_TO_TELL = 10
_MANY_BOXES = 20


class ImageOutputs(NamedTuple):
    tables: dict[str, Array]
    """Each output by name, as rows by columns, in float64."""
    masks: InstanceMasks | None
    coefficients: int
    """How many of a packed output's last columns combine the prototypes of masks."""


class DetectorOutputs:
    """One side's tensors, whose shapes agree with each other. Raises UnreadableError if not."""

    def __init__(self, tensors: Mapping[str, Tensor], rule: DetectionRule) -> None:
        name, *others = rule.tables
        self._tensors = {name: tensors[name] for name in rule.tables}
        self._masks = None if rule.masks is None else tensors[rule.masks]
        stored = shape = tensors[name].shape
        if shape == (0,):
            shape = (0, 6 if rule.packed else 4)
        if rule.packed is None and (len(shape) < 2 or shape[-1] != 4):
            raise UnreadableError(
                f"boxes '{name}' have shape {list(shape)}, not [rows, 4] or "
                "[images, rows, 4]. Check the names in [detections]."
            )
        if len(shape) < 2:
            packed.check_columns(shape, 0, rule)
        self._transposed = packed.is_transposed(shape, rule)
        if self._transposed:
            shape = (*shape[:-2], shape[-1], shape[-2])
        self.images, self._rows = math.prod(shape[:-2]), shape[-2]
        self.columns = {name: shape[-1]}
        self.columns |= {each: _columns(each, tensors[each], shape[:-1], rule) for each in others}
        self._coefficients = _coefficients(self._masks, shape, rule) if self._masks else 0
        self.mask_size = self._masks.shape[-2:] if self._masks and self._masks.size else None
        if rule.packed is not None:
            packed.check_columns(stored, shape[-1] - self._coefficients, rule)

    def __iter__(self) -> Iterator[ImageOutputs]:
        prototypes = bool(self._coefficients)
        masks: Iterator[InstanceMasks | None] = repeat(None, self.images)
        if self._masks:
            masks = read_masks(self._masks, self.images, prototypes)
        readers = zip(*map(self._read, self._tensors), strict=True)
        for arrays, of_image in zip(readers, masks, strict=True):
            tables = dict(zip(self._tensors, arrays, strict=True))
            yield ImageOutputs(tables, of_image, self._coefficients)

    def _read(self, name: str) -> Iterator[Array]:
        tensor, shape = self._tensors[name], (self._rows, self.columns[name])
        if tensor.size == 0:
            yield from (np.empty(shape) for _ in range(self.images))
        else:
            for block in tensor.values.blocks(0, tensor.size, math.prod(shape)):
                table = block.reshape(shape, order="F" if self._transposed else "C")
                yield table.astype(np.float64, order="C")
        tensor.values.verify()


def _columns(name: str, tensor: Tensor, rows: tuple[int, ...], rule: DetectionRule) -> int:
    if name == rule.logits:
        least = 2 if rule.activation == "softmax" else 1
        if tensor.shape[:-1] == rows and tensor.shape[-1] >= least:
            return tensor.shape[-1]
    elif tensor.shape in (rows, (*rows, 1)):
        return 1
    raise _misfit(name, tensor, [*rows, *(["classes"] if name == rule.logits else [])])


def _coefficients(masks: Tensor, table: tuple[int, ...], rule: DetectionRule) -> int:
    """The number of prototypes, or 0 where each row has a mask of its own."""
    rows, leading = table[:-1], masks.shape[:-2]
    one_each = leading in (rows, (*rows, 1)) or masks.size == math.prod(rows) == 0
    if one_each and (rule.packed_format != "rows" or table[-1] == 6):
        return 0
    if rule.packed is not None and leading and leading[:-1] == rows[:-1]:
        return leading[-1]
    raise _misfit(str(rule.masks), masks, [*rows, "height", "width"])


def _misfit(name: str, tensor: Tensor, wanted: list[int | str]) -> UnreadableError:
    return UnreadableError(
        f"'{name}' has shape {list(tensor.shape)}, but the boxes call for "
        f"[{', '.join(map(str, wanted))}]. Check the names in [detections]."
    )


def unusable_values(image: ImageOutputs, rule: DetectionRule) -> str | None:
    """Words for the first output that is not finite. A logit of -inf is a mask, and is fine."""
    for name, values in image.tables.items():
        bad = ~np.isfinite(values)
        if name == rule.logits and bad.any():
            bad &= ~np.isneginf(values)
        if count := np.count_nonzero(bad):
            kind = "NaN" if np.isnan(values).any() else "infinite"
            return f"'{name}' is {kind} at {count:,} of {values.size:,} elements"
    if image.masks and image.masks.not_finite:
        return f"'{rule.masks}' is not finite at {image.masks.not_finite:,} elements"
    return None


def predictions(image: ImageOutputs, rule: DetectionRule, *, check: bool = False) -> Predictions:
    """`check` refuses a table under which the values make no sense, as its verdict would not."""
    first, *others = image.tables.values()
    head, coefficients = np.hsplit(first, [first.shape[1] - image.coefficients])
    if rule.packed is not None:
        if check:
            packed.check_scores(head, rule)
        found = packed.unpacked(head, rule)
    elif rule.logits is None:
        found = Predictions(corners_of(head, rule.box_format), others[0][:, 0], others[1][:, 0])
    else:
        if check:
            _check_logits(others[0], rule)
        shares = _probabilities(others[0], rule)
        corners = corners_of(head, rule.box_format)
        found = Predictions(corners, shares.max(axis=1), shares.argmax(axis=1), shares)
    if np.any(found.classes % 1):
        where = f"in '{rule.packed}'" if rule.packed else f"'{rule.classes}'"
        raise UnreadableError(
            f"classes {where} are not whole numbers. Check the names in [detections]."
        )
    if check:
        _check_boxes(head, found, rule)
    hidden = packed.suppressed(found, rule)
    return replace(found, suppressed=hidden, masks=image.masks, coefficients=coefficients)


def _check_logits(logits: Array, rule: DetectionRule) -> None:
    if logits.size >= 32 and 0 <= logits.min() < logits.max() <= 1:
        raise UnreadableError(
            f"'{rule.logits}' lies within [0, 1], like probabilities, and a second "
            f"{rule.activation} would hide their changes. Give logits, or scores and classes."
        )
    if rule.activation != "softmax" or len(logits) < _FEWEST_ROWS_TO_TELL:
        return
    leads = leading_shares(logits)
    stated, other = ("first", "last") if rule.background == "first" else ("last", "first")
    if leads[other] > 0.75:
        raise UnreadableError(
            f"the {other} class of '{rule.logits}' leads in {leads[other]:.0%} of the rows, as a "
            f'background does, but the table takes the {stated} for it. Set background = "{other}" '
            "in [detections]; if those rows are objects, give scores and classes."
        )


def check_softmax(image: ImageOutputs, rule: DetectionRule) -> None:
    """Under softmax, a sigmoid head could lose every object and not change."""
    if (
        rule.activation != "softmax"
        or len(logits := image.tables[str(rule.logits)]) < _FEWEST_ROWS_TO_TELL
    ):
        return
    background = leading_shares(logits)[rule.background or "last"]
    if background < 0.5 and np.mean(logits.max(axis=1) < -3) > 0.5:
        raise UnreadableError(
            f"most rows of '{rule.logits}' are far below 0 throughout, and no background class "
            'leads in them. Set activation = "sigmoid" in [detections].'
        )


def leading_shares(logits: Array) -> dict[str, float]:
    """The share of rows in which the first class leads, and the last."""
    peaks = logits.max(axis=1)
    ends = {"first": logits[:, 0], "last": logits[:, -1]}
    varied = peaks > logits.min(axis=1)  # Padding has no leader.
    return {end: float(np.mean(varied & (column == peaks))) for end, column in ends.items()}


def _check_boxes(stored: Array, found: Predictions, rule: DetectionRule) -> None:
    if rule.box_format in ("cxcywh", "xywh"):
        # Corners that are read as sizes give larger boxes, which forgive more.
        boxes = stored[(stored[:, 2:] > 0).all(axis=1)]
        if (boxes[:, 2:] > boxes[:, :2]).all() and len(np.unique(boxes, axis=0)) >= _MANY_BOXES:
            raise UnreadableError(
                f"every box in '{rule.boxes}' ends in larger numbers than it starts with, as "
                'corners do. Set box_format = "xyxy" in [detections].'
            )
    confident = found.corners[found.scores >= rule.min_score]
    inverted = np.any(confident[:, 2:] < confident[:, :2], axis=1)
    if 2 * np.count_nonzero(inverted) > len(confident):
        key = "box_format" if rule.packed is None else "packed_format"
        raise UnreadableError(
            f"read as {getattr(rule, key)}, most confident boxes in '{rule.tables[0]}' have a "
            f"negative width or height. Check {key} in [detections]."
        )


def _probabilities(logits: Array, rule: DetectionRule) -> Array:
    if rule.activation == "sigmoid":
        return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
    logits = np.maximum(logits, -1e30)  # A row that is masked throughout must not give NaN.
    shares: Array = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    if rule.background != "first":
        return shares[:, :-1]
    shares[:, 0] = 0  # The other classes keep their numbers.
    return shares
