"""The trials of one of an engine's checks: a summary, then what failed."""

from collections.abc import Iterator, Sequence

from twinrun.render.blocks import Block, Fact, Facts, More
from twinrun.render.wording.detections import detection_blocks, largest_by_output, one_way_crossings
from twinrun.render.wording.meanings import meaning_summary
from twinrun.render.wording.phrases import counted, figure, listed
from twinrun.render.wording.rows import reasons
from twinrun.report.document import Report, amend
from twinrun.report.engine import Frame, Trial
from twinrun.report.rows import Row


def only_not_finite(trials: Sequence[Trial]) -> bool:
    """The two sides agree, and what fails is a NaN or an infinity in their detections."""
    faulty = any(image.fault for trial in trials for image in trial.detections)
    return faulty and all(trial.exact_equal for trial in trials)


def trials_summary(trials: Sequence[Trial]) -> str:
    def having(verdict: str | None) -> int:
        return sum(trial.verdict == verdict for trial in trials)

    if only_not_finite(trials):
        return "identical, but not finite"
    if having("fail") == len(trials) > 1:
        return "all differ"
    noisy = sum(trial.verdict == "inconclusive" and bool(trial.failing) for trial in trials)
    troubles = [
        f"{count:,} {one if count == 1 else several}"
        for count, one, several in (
            (having("fail"), "differs", "differ"),
            (having("error"), "could not be compared", "could not be compared"),
            (noisy, "differs like the noise", "differ like the noise"),
            (having("inconclusive") - noisy, "cannot be decided", "cannot be decided"),
        )
        if count
    ]
    if troubles:
        return ", ".join(troubles)
    identical = all(trial.exact_equal for trial in trials)
    if having(None) == len(trials):
        return f"not judged; {'identical' if identical else max_abs_text(trials)}"
    images = [image for trial in trials for image in trial.detections if image.verdict]
    objects = sum(len(image.objects) for image in images)
    if identical:
        return f"identical, with {counted(objects, 'object')}" if images else "identical"
    if images:
        same = f"the same {counted(objects, 'object')}" if objects else "no confident object"
        return same + one_way_crossings(images)
    if forks := sum(trial.fork for trial in trials):
        return f"within limits, but {counted(forks, 'answer changes', 'answers change')} in wording"
    return f"within limits; {max_abs_text(trials)}"


def max_abs_text(trials: Sequence[Trial]) -> str:
    largest = largest_by_output(trial.max_abs for trial in trials)
    shown = sorted(largest, key=largest.__getitem__, reverse=True)
    figures = listed([f"{name} {figure(largest[name])}" for name in shown], 3)
    return f"max_abs {figures}" if largest else "other shapes"


def rows_of(report: Report, trials: Sequence[Trial]) -> list[tuple[str, Row]]:
    """Each output of these trials, with its row."""
    outputs = {f"{trial.name}:{output}": output for trial in trials for output in trial.max_abs}
    return [(outputs[row.name], row) for row in report.rows if row.name in outputs]


def trial_details(
    report: Report,
    trials: Sequence[Trial],
    sides: tuple[str, str] = ("baseline", "candidate"),
    most: int = 3,
) -> Iterator[Block]:
    """The objects, and the first `most` rows in trouble. `sides` name what was compared."""
    images = [image for trial in trials for image in trial.detections]
    if not all(image.exact_equal for image in images):
        yield from detection_blocks([amend(i, name=_short(i.name)) for i in images], 3 * most)
    every_row = [amend(row, name=_short(row.name)) for _, row in rows_of(report, trials)]
    rows = [row for row in every_row if row.verdict not in ("pass", None)]
    if rows:
        yield Facts([Fact(r.name, _reasons(report, r, sides), r.status) for r in rows[:most]])
    if len(rows) > most:
        yield More(f"and {counted(len(rows) - most, 'more row')}", elsewhere=True)
    if not all(trial.exact_equal for trial in trials):
        yield from meaning_summary(every_row)


def failing_shapes(trials: Sequence[Trial], frames: Sequence[Frame]) -> tuple[str, str, str] | None:
    """Where shapes alone tell what fails from what holds: what varies, and its sizes in each."""
    shapes = {frame.index: frame.shapes for frame in frames}
    failing, holding = (
        [shapes[trial.frame] for trial in trials if trial.verdict == verdict]
        for verdict in ("fail", "pass")
    )
    if not (failing and holding):
        return None
    for name, shape in failing[0].items():
        for axis in range(len(shape)):
            bad, good = (
                {each.get(name, ())[axis : axis + 1] for each in group}
                for group in (failing, holding)
            )
            if bad.isdisjoint(good) and () not in bad | good:
                sizes = (listed([str(size) for (size,) in sorted(each)], 8) for each in (bad, good))
                return f"axis {axis} of '{name}'", next(sizes), next(sizes)
    return None


def _short(name: str) -> str:
    """Without the check's name, where the section has just said it."""
    return name if name.startswith("batch_") else name.partition("/")[2]


def _reasons(report: Report, row: Row, sides: tuple[str, str]) -> Sequence[Block]:
    if (worst := row.worst) is None or row.rmse is None or row.meaning:
        return reasons(report, row)
    place = f" at {list(worst.index)}" if worst.index else ""
    values = f"{sides[0]} {worst.baseline_text}, {sides[1]} {worst.candidate_text}"
    return [*reasons(report, amend(row, worst=None)), f"worst{place}: {values}"]
