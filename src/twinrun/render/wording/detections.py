"""Detections as people read them: the counts, the raw difference, then each changed object."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from twinrun.render.blocks import Advice, Block, Fact, Facts, More, Table
from twinrun.render.wording.phrases import counted, figure, listed
from twinrun.report.detections import (
    FAILING_OUTCOMES,
    Detection,
    FrameDetections,
    ObjectMatch,
    detections_verdict,
)

_MOST_FAILURES = 20


def detection_headline(frames: Sequence[FrameDetections]) -> str:
    images = counted(len(frames), "image")
    objects = counted(sum(len(frame.objects) for frame in frames), "object")
    failed = [frame for frame in frames if frame.verdict == "fail"]
    match detections_verdict(frames):
        case "fail":
            return f"detections differ in {len(failed):,} of {images}; first at {failed[0].name}"
        case "error":
            return "outputs could not be read as detections"
        case "inconclusive":
            return f"the tensors differ, and there is no confident object to judge in {images}"
        case "pass":
            return f"same detections: {objects} in {images}{one_way_crossings(frames)}"
        case _:
            return f"detections were not judged (gate = false): {objects} in {images}"


def one_way_crossings(frames: Sequence[FrameDetections]) -> str:
    """A clause for objects that cross min_score, which the model's users would see come or go."""
    crossed = [m for frame in frames for m in frame.objects if m.outcome == "borderline"]
    fell = sum(
        bool(m.baseline and m.candidate and m.candidate.score < m.baseline.score) for m in crossed
    )
    counts = {"fell under": fell, "rose over": len(crossed) - fell}
    ways = [f"{count:,} {way}" for way, count in counts.items() if count]
    return f", but {' and '.join(ways)} min_score in the candidate" if ways else ""


def detection_blocks(
    frames: Sequence[FrameDetections], most: int = _MOST_FAILURES
) -> Iterator[Block]:
    if compared := [frame for frame in frames if not (frame.fault or frame.error)]:
        yield Facts(
            [Fact("objects", object_counts(compared)), Fact("raw", raw_difference(compared))]
        )
    if widened := next((frame.widened for frame in frames if frame.widened), None):
        limits = ", ".join(f"{key} {figure(limit)}" for key, limit in widened.items())
        yield f"loosened by the baseline's own error against the reference: {limits}"
    if detections_verdict(frames) == "inconclusive":
        yield Advice("Choose images with objects in them, or check the [detections] table.")
    yield from change_blocks(frames, most)


def object_counts(frames: Sequence[FrameDetections]) -> str:
    """How many objects met each outcome, and how near the limits they came."""

    def total(count: str) -> int:
        return sum(getattr(frame, count) for frame in frames)

    reordered = f" ({total('reordered'):,} reordered)" if total("reordered") else ""
    counts = [f"{total('matched'):,} matched{reordered}"] + [
        f"{total(outcome):,} {outcome.replace('_', ' ')}"
        for outcome in ("borderline", *FAILING_OUTCOMES)
        if total(outcome)
    ]
    matches = [match for frame in frames for match in frame.objects]
    overlaps = [match.iou for match in matches if match.iou is not None]
    if not overlaps or all(frame.exact_equal for frame in frames):
        return ", ".join(counts)
    delta = max(match.score_delta or 0 for match in matches)
    masks = [match.mask_iou for match in matches if match.mask_iou is not None]
    least = f"least IoU {min(overlaps):.3f}" + (f", of masks {min(masks):.3f}" if masks else "")
    return f"{', '.join(counts)}; {least}, scores within {delta:.3f}"


def raw_difference(frames: Sequence[FrameDetections]) -> str:
    """The element-by-element difference, and whether the order of rows explains it."""
    differing = [frame for frame in frames if not frame.exact_equal]
    if not differing:
        return "identical"
    largest = largest_by_output(frame.max_abs for frame in differing)
    if not largest:
        return "no max_abs: the two sides have different numbers of rows"
    text = "max_abs " + ", ".join(f"{name} {figure(value)}" for name, value in largest.items())
    if all(frame.only_reordered for frame in differing):
        return f"{text}: only a reordering of the same rows"
    moved = sum(frame.rows_moved for frame in differing)
    if moved and any(f.objects for f in frames) and not any(f.changed for f in frames):
        return f"{text}: {counted(moved, 'row')} reordered, no object changed"
    return text


def largest_by_output(figures: Iterable[Mapping[str, float | None]]) -> dict[str, float]:
    largest: dict[str, float] = {}
    for by_output in figures:
        for output, difference in by_output.items():
            if difference is not None:
                largest[output] = max(difference, largest.get(output, 0))
    return largest


def change_blocks(frames: Sequence[FrameDetections], most: int = _MOST_FAILURES) -> Iterator[Block]:
    """Each image that could not be compared, and each object that changed."""
    troubles: dict[str, list[str]] = {}
    for frame in frames:
        if trouble := frame.fault or frame.error:
            troubles.setdefault(trouble, []).append(frame.name)
    for trouble, names in list(troubles.items())[:most]:
        yield f"{listed(names, 3)}: {trouble}"
    changes = [(frame, match) for frame in frames for match in frame.objects if match.failed]
    if shown := changes[: max(most - len(troubles), 0)]:
        yield Table([(frame.name, *_cells(match)) for frame, match in shown])
    if (hidden := len(troubles) + len(changes) - most) > 0:
        yield More(f"and {hidden:,} more", anchor="detections", elsewhere=True)


def _cells(match: ObjectMatch) -> Iterator[str]:
    sides = [side for side in (match.baseline, match.candidate) if side]
    # The box shown is that of the side that is confident of the object.
    seen = sides[-1] if match.outcome == "gained" else sides[0]
    yield match.outcome.replace("_", " ")
    if match.outcome == "class_changed":
        yield f"class {sides[0].class_id} -> {sides[1].class_id}"
    else:
        yield f"class {seen.class_id}"
    yield f"score {_score(match.baseline)} -> {_score(match.candidate)}"
    masks = "" if match.mask_iou is None else f", of masks {match.mask_iou:.3f}"
    yield "" if match.iou is None else f"IoU {match.iou:.3f}{masks}"
    farthest = max(map(abs, seen.box))
    form = "z.3f" if farthest < 10 else "z.0f" if farthest < 1e6 else ".3g"
    yield f"xyxy [{', '.join(format(edge, form) for edge in seen.box)}]"


def _score(side: Detection | None) -> str:
    return "none" if side is None else f"{side.score:.3f}"
