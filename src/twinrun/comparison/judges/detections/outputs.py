"""Turning a detector's tensors into boxes, scores and classes, one image at a time."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges.detections.matching import Predictions
from twinrun.contract.detections import DetectionRule
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

Image = dict[str, Array]
"""Each output of one image by name, as rows by columns, in float64."""
_FARTHEST_EDGE = float(np.finfo(np.float32).max)


def output_names(rule: DetectionRule) -> list[str]:
    named = (rule.boxes, rule.logits, rule.scores, rule.classes)
    return [name for name in named if name is not None]


class DetectorOutputs:
    """One side's tensors, whose shapes agree with each other. Raises UnreadableError if not."""

    def __init__(self, tensors: Mapping[str, Tensor], rule: DetectionRule) -> None:
        self._tensors = tensors
        boxes = tensors[rule.boxes]
        shape = (0, 4) if boxes.shape == (0,) else boxes.shape
        if len(shape) < 2 or shape[-1] != 4:
            raise UnreadableError(
                f"boxes '{rule.boxes}' have shape {list(shape)}, not [rows, 4] or "
                "[images, rows, 4]. Check the names in [detections]."
            )
        self.images, self._rows = math.prod(shape[:-2]), shape[-2]
        self.columns = {
            name: 4 if name == rule.boxes else _columns(name, tensor, shape[:-1], rule)
            for name, tensor in tensors.items()
        }

    def __iter__(self) -> Iterator[Image]:
        readers = [self._read(name) for name in self._tensors]
        for arrays in zip(*readers, strict=True):
            yield dict(zip(self._tensors, arrays, strict=True))

    def _read(self, name: str) -> Iterator[Array]:
        tensor, shape = self._tensors[name], (self._rows, self.columns[name])
        if tensor.size == 0:
            yield from (np.empty(shape) for _ in range(self.images))
        else:
            for block in tensor.values.blocks(0, tensor.size, math.prod(shape)):
                yield block.astype(np.float64).reshape(shape)
        tensor.values.verify()


def _columns(name: str, tensor: Tensor, rows: tuple[int, ...], rule: DetectionRule) -> int:
    if name == rule.logits:
        least = 2 if rule.activation == "softmax" else 1
        if tensor.shape[:-1] == rows and tensor.shape[-1] >= least:
            return tensor.shape[-1]
    elif tensor.shape in (rows, (*rows, 1)):
        return 1
    wanted = [*map(str, rows), *(["classes"] if name == rule.logits else [])]
    raise UnreadableError(
        f"'{name}' has shape {list(tensor.shape)}, but the boxes call for [{', '.join(wanted)}]. "
        "Check the names in [detections]."
    )


def unusable_values(image: Image, rule: DetectionRule) -> str | None:
    """Words for the first output that is not finite. A logit of -inf is a mask, and is fine."""
    for name, values in image.items():
        bad = ~np.isfinite(values)
        if name == rule.logits and bad.any():
            bad &= ~np.isneginf(values)
        if count := np.count_nonzero(bad):
            kind = "NaN" if np.isnan(values).any() else "infinite"
            return f"'{name}' is {kind} at {count:,} of {values.size:,} elements"
    return None


def predictions(image: Image, rule: DetectionRule) -> Predictions:
    corners = _corners(image[rule.boxes], rule.box_format)
    if rule.logits is None:
        scores, classes = (image[name][:, 0] for name in output_names(rule)[1:])
        if np.any(classes % 1):
            raise UnreadableError(
                f"classes '{rule.classes}' are not whole numbers. Check the names in [detections]."
            )
        return Predictions(corners, scores, classes)
    probabilities = _probabilities(image[rule.logits], rule)
    return Predictions(
        corners, probabilities.max(axis=1), probabilities.argmax(axis=1), probabilities
    )


def check_reading(image: Image, found: Predictions, rule: DetectionRule) -> None:
    """Refuse a table under which the baseline makes no sense, for its verdict would make none."""
    if rule.logits is not None:
        logits = image[rule.logits]
        if logits.size >= 32 and 0 <= logits.min() < logits.max() <= 1:
            raise UnreadableError(
                f"'{rule.logits}' lies within [0, 1], like probabilities, and a second "
                f"{rule.activation} would hide their changes. Give logits, or scores and classes."
            )
    confident = found.corners[found.scores >= rule.min_score]
    inverted = np.any(confident[:, 2:] < confident[:, :2], axis=1)
    if 2 * np.count_nonzero(inverted) > len(confident):
        raise UnreadableError(
            f"read as {rule.box_format}, most confident boxes in '{rule.boxes}' have a negative "
            "width or height. Check box_format in [detections]."
        )


def _corners(boxes: Array, box_format: str) -> Array:
    boxes = boxes.clip(-_FARTHEST_EDGE, _FARTHEST_EDGE)  # So that areas stay finite.
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, first + second]) if box_format == "xywh" else boxes


def _probabilities(logits: Array, rule: DetectionRule) -> Array:
    if rule.activation == "sigmoid":
        return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
    logits = np.maximum(logits, -1e30)  # A row that is masked throughout must not give NaN.
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))[:, :-1]
