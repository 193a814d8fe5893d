"""Pictures for the HTML page, made from the files that a report names."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from twinrun.base.errors import TwinrunError
from twinrun.render.pictures.encoding import photograph
from twinrun.render.pictures.frames import find_layout
from twinrun.render.pictures.originals import Originals
from twinrun.render.pictures.tensors import picture_row
from twinrun.report.document import Report
from twinrun.report.engine import Frame
from twinrun.report.pictures import FramePair, Pictures, RowPictures
from twinrun.report.ranking import worst_first, worst_images
from twinrun.report.rows import Row

_MOST_ROWS = 4
_MOST_BYTES = 3_000_000
"""Of frames, which grow by a third as text. The page must stay small enough to attach."""


def make_pictures(report: Report) -> Pictures:
    """Never raises for a file that is gone or changed: the page says so in the picture's place."""
    pictures, originals = Pictures(), Originals(report.working_directory)
    lacking = []

    def draw(row: Row) -> RowPictures:
        return picture_row(row, report.contract.rule_at(row.rule), *originals.tensors(row))

    with ThreadPoolExecutor(_MOST_ROWS) as pool:
        drawings = [pool.submit(draw, row) for row in _chosen_rows(report)]
    for drawing in drawings:
        try:
            pictures.rows.append(drawing.result())
        except TwinrunError as error:
            lacking.append(str(error))
    _drop_surplus_frames(pictures.rows)
    for frames in _inputs_by_file(report):
        try:
            _add_inputs(pictures, frames, originals)
        except TwinrunError as error:
            lacking.append(str(error))
    pictures.lacking = list(dict.fromkeys(lacking))
    return pictures


def _chosen_rows(report: Report) -> list[Row]:
    """The worst row, the worst that may be an image, the first to fail, then one of each series."""
    differing = [row for row in report.rows if _can_be_pictured(row)]
    ranked = worst_first(differing)
    failing = [row for row in ranked if row.verdict == "fail"]
    worst_of_series: dict[str, Row] = {}
    for row in failing or ranked:
        worst_of_series.setdefault(row.series or row.name, row)
    wanted = [
        *ranked[:1],
        *islice(filter(find_layout, ranked), 1),
        *[row for row in differing if row.verdict == "fail"][:1],
        *worst_of_series.values(),
    ]
    return list({row.name: row for row in wanted}.values())[:_MOST_ROWS]


def _can_be_pictured(row: Row) -> bool:
    on_disk = row.baseline_path and row.candidate_path and not row.estimate
    # Rows of a detector that were judged as objects differ wildly, and harmlessly, in their order.
    return bool(row.differing and on_disk and not row.judged_as_objects) and (row.elements or 0) > 1


def _drop_surplus_frames(rows: Sequence[RowPictures]) -> None:
    """Every row's worst frame comes before any row's second."""

    def size(frame: FramePair) -> int:
        parts = (frame.baseline, frame.candidate, frame.difference.picture)
        return sum(len(part.data) for part in parts)

    total = sum(size(frame) for row in rows for frame in row.frames)
    while total > _MOST_BYTES:
        fullest = max(reversed(rows), key=lambda row: len(row.frames))
        total -= size(fullest.frames.pop())


def _inputs_by_file(report: Report) -> list[list[Frame]]:
    by_file = defaultdict(list)
    for _, frame in worst_images(report):
        if frame and frame.picture_size:
            by_file[frame.path].append(frame)
    return [sorted(frames, key=lambda frame: frame.index) for frames in by_file.values()]


def _add_inputs(pictures: Pictures, frames: Sequence[Frame], originals: Originals) -> None:
    from twinrun.runners.inputs import read_pictures

    path = originals.locate(frames[0].path, frames[0].file_sha256)
    decoded = read_pictures(str(path), [frame.source_time for frame in frames])
    for frame, pixels in zip(frames, decoded, strict=False):
        pictures.inputs[frame.index] = photograph([pixels])[0]
