"""Comparing paired outputs as detections, image by image."""

from collections.abc import Iterator

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges.detections.grouping import Group
from twinrun.comparison.judges.detections.matching import assign
from twinrun.comparison.judges.detections.outcomes import outcomes
from twinrun.comparison.judges.detections.outputs import (
    DetectorOutputs,
    ImageOutputs,
    check_softmax,
    predictions,
    unusable_values,
)
from twinrun.contract.detections import DetectionRule
from twinrun.report.detections import FrameDetections
from twinrun.tensors.dtypes import Array


def compare_group(
    group: Group, rule: DetectionRule, sides: tuple[str, str] = ("baseline", "candidate")
) -> list[FrameDetections]:
    name = group.name or "image"
    try:
        if fault := _one_sided(group):
            return [FrameDetections(name=name, fault=fault)]
        old, new = (_outputs(group, side, rule) for side in sides)
        if fault := _unlike(old, new, rule):
            return [FrameDetections(name=name, fault=fault)]
        images = zip(_image_names(group.name, old), old, new, strict=True)
        return [_compare_image(*image, rule) for image in images]
    except UnreadableError as error:
        return [FrameDetections(name=name, error=str(error))]


def _one_sided(group: Group) -> str | None:
    for output, pair in group.pairs.items():
        if not pair.errors and (pair.baseline is None or pair.candidate is None):
            side = "baseline" if pair.baseline is None else "candidate"
            return f"the {side} has no '{output}'"
    return None


def _outputs(group: Group, side: str, rule: DetectionRule) -> DetectorOutputs:
    tensors = {}
    for output in rule.outputs:
        if output not in group.pairs:
            raise UnreadableError(
                f"neither side has '{output}'. If these are not detections, --exclude them."
            )
        tensor = getattr(group.pairs[output], side)
        if tensor is None:
            raise UnreadableError(f"the {side}'s '{output}' is unreadable")
        tensors[output] = tensor
    try:
        return DetectorOutputs(tensors, rule)
    except UnreadableError as error:
        raise UnreadableError(f"in the {side}, {error}") from None


def _unlike(old: DetectorOutputs, new: DetectorOutputs, rule: DetectionRule) -> str | None:
    """Only the number of rows may differ."""
    counts = {"images": (old.images, new.images)}
    if rule.packed is not None:
        counts["columns"] = (old.columns[rule.packed], new.columns[rule.packed])
    if old.mask_size and new.mask_size:
        counts["mask height"], counts["mask width"] = zip(old.mask_size, new.mask_size, strict=True)
    if rule.logits is not None:
        counts["classes"] = (old.columns[rule.logits], new.columns[rule.logits])
    for what, (before, after) in counts.items():
        if before != after:
            return f"{what}: {before:,} in the baseline, {after:,} in the candidate"
    if old.images == 0:
        raise UnreadableError("the outputs hold no image")
    return None


def _image_names(group: str, outputs: DetectorOutputs) -> Iterator[str]:
    for index in range(outputs.images):
        if group and outputs.images == 1:
            yield group
        else:
            yield f"{group or 'image'}[{index}]"


def _compare_image(
    name: str, before: ImageOutputs, after: ImageOutputs, rule: DetectionRule
) -> FrameDetections:
    max_abs = {
        output: _max_abs(each, after.tables[output]) for output, each in before.tables.items()
    }
    if rule.masks is not None and before.masks and after.masks:
        max_abs[rule.masks] = 0.0 if before.masks.digest == after.masks.digest else None
    for side, image in (("candidate", after), ("baseline", before)):
        if fault := unusable_values(image, rule):
            return FrameDetections(name=name, max_abs=max_abs, fault=f"the {side}'s {fault}")
    old, new = predictions(before, rule, check=True), predictions(after, rule)
    exact_equal = all(difference == 0 for difference in max_abs.values())
    only_reordered = not (exact_equal or rule.masks) and _same_rows(before, after)
    if not (exact_equal or only_reordered):
        check_softmax(before, rule)
    if exact_equal:
        rows = columns = np.arange(len(old.scores))
    else:
        rows, columns = assign(old, new, rule)
    return FrameDetections(
        name=name,
        objects=outcomes(old, new, rows, columns, rule),
        exact_equal=exact_equal,
        max_abs=max_abs,
        rows_moved=int(np.count_nonzero(rows != columns)),
        only_reordered=only_reordered,
        gate=rule.gate,
    )


def _max_abs(before: Array, after: Array) -> float | None:
    if before.shape != after.shape:
        return None
    differing = before != after  # Equal infinities have no difference to take.
    largest = float(np.abs(after[differing] - before[differing]).max(initial=0))
    return largest if np.isfinite(largest) else None


def _same_rows(before: ImageOutputs, after: ImageOutputs) -> bool:
    def sorted_rows(image: ImageOutputs) -> Array:
        table = np.hstack(list(image.tables.values()))
        return np.sort(table.view(f"V{table.itemsize * table.shape[1]}"), axis=0)

    return np.array_equal(sorted_rows(before), sorted_rows(after))
