"""What the checks of an engine found. Every `verdict` here is derived from the fields beside it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from twinrun.report.detections import FrameDetections, detections_verdict
from twinrun.report.verdict import Verdict, gravest

Shape = tuple[int, ...]
ShapePattern = tuple[int | None, ...]
"""None stands for an axis of any size."""
BatchCause = Literal["batch_size", "slot", "padding", "neighbours", "swapped_slots", "chance"]


class Profile(NamedTuple):
    """The smallest, the best and the largest shape that an engine was built for."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Shape) -> bool:
        sizes = zip(self.min, shape, self.max, strict=True)
        return len(shape) == len(self.min) and all(low <= size <= high for low, size, high in sizes)


class Frame(Struct, kw_only=True):
    """One sample of the inputs. `path` and `source_time` are enough to read its picture again."""

    index: int
    name: str
    path: str
    file_sha256: str | None = None
    """Of the image or video, so that boxes are never drawn on another picture."""
    source_time: float | None = None
    input_sha256: str
    picture_size: tuple[int, int] | None = None
    """Height and width before preprocessing. None for a tensor file."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Of its inputs."""


class Port(Struct, kw_only=True):
    """An input or output: as the engine declares it, and as first seen in a request or response."""

    name: str
    declared_dtype: str | None = None
    declared_shape: ShapePattern | None = None
    profile: Profile | None = None
    dtype: str | None = None
    shape: Shape | None = None


class Overflow(Struct, frozen=True, kw_only=True):
    """A node whose result does not fit the float16 that the graph declares for it."""

    node: str
    op: str
    sample: str


class Engine(Struct, kw_only=True):
    name: str
    runtime: str | None = None
    """None when the engine could not be opened."""
    precision: str | None = None
    min_batch: int | None = None
    max_batch: int | None = None
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    """The runtime's settings, such as those of an ONNX Runtime provider."""
    widened: bool = False
    """It declares float16 arithmetic, which the runtime does in float32."""
    overflow: Overflow | None = None
    """What the widening hid."""


class Expected(Struct, frozen=True, kw_only=True):
    """What the user states about the candidate."""

    precision: str | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    shapes: dict[str, ShapePattern] = field(default_factory=dict)


class Trial(Struct, kw_only=True):
    """One sample's outputs, made in two ways and compared."""

    name: str
    """The report's rows for it are named `NAME:OUTPUT`."""
    frame: int
    verdict: Verdict | None = None
    """None when no value was judged."""
    rows_verdict: Verdict | None = None
    exact_equal: bool
    max_abs: dict[str, float | None]
    """By output. None where there is no finite figure."""
    failing: list[str] = field(default_factory=list)
    """The outputs that break the contract."""
    detections: list[FrameDetections] = field(default_factory=list)
    within_noise: bool = False
    """The difference is like that between two runs of one input, so it proves nothing."""
    holds_frame: int | None = None
    """In a batch: the other sample whose result came back in this slot."""
    fork: bool = False
    """A language model's two answers are not the same text."""

    def __post_init__(self) -> None:
        verdicts = [self.rows_verdict, *(image.verdict for image in self.detections)]
        self.verdict = gravest(verdicts) if any(verdicts) else None
        if self.verdict == "fail" and self.within_noise:
            self.verdict = "inconclusive"

    @property
    def largest(self) -> float | None:
        figures = [figure for figure in self.max_abs.values() if figure is not None]
        return max(figures) if any(figures) or (figures and self.exact_equal) else None


def _trials_verdicts(trials: Sequence[Trial]) -> list[Verdict | None]:
    images = [image for trial in trials for image in trial.detections]
    blind = detections_verdict(images) == "inconclusive"
    return [*(trial.verdict for trial in trials), "inconclusive" if blind else None]


class _Check(Struct, kw_only=True):
    verdict: Verdict | None = None
    """None when nothing was judged."""
    finished: bool = True
    """False when one of the report's `errors` cut the check short."""

    def __post_init__(self) -> None:
        verdicts: list[Verdict | None] = [*self._verdicts(), None if self.finished else "error"]
        self.verdict = gravest(verdicts) if any(verdicts) else None

    def _verdicts(self) -> Sequence[Verdict | None]:
        raise NotImplementedError


class SignatureCheck(_Check, kw_only=True):
    responses: int = 0
    faults: list[str] = field(default_factory=list)
    unconfirmed: list[str] = field(default_factory=list)
    """What the user expects and the engine does not reveal."""
    precision_unknown: bool = False
    """One was expected. An unconfirmed profile still bounds the requests; this checks nothing."""

    def _verdicts(self) -> Sequence[Verdict | None]:
        held: Verdict = "inconclusive" if self.precision_unknown else "pass"
        return ["fail" if self.faults else held if self.responses else None]


class RepeatCheck(_Check, kw_only=True):
    trials: list[Trial] = field(default_factory=list)

    def _verdicts(self) -> Sequence[Verdict | None]:
        return _trials_verdicts(self.trials)


class BaselineCheck(RepeatCheck, kw_only=True):
    baseline_repeat: Trial | None = None
    """The baseline against itself, on the first sample that failed."""


class Batch(Struct, kw_only=True):
    size: int
    frames: list[int]
    """The sample in each slot."""
    slots: list[Trial] = field(default_factory=list)
    """Each slot against its sample alone."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    finite: bool | None = None
    faults: list[str] = field(default_factory=list)
    """Outputs whose shape does not follow the batch."""
    not_run: str | None = None
    padded: bool = False
    """Its samples differ in length."""


class Dependence(Struct, frozen=True, kw_only=True):
    """What a sample's result was shown to depend on, and by how much it moved."""

    cause: BatchCause
    size: int
    frame: int
    max_abs: float | None


class BatchCheck(_Check, kw_only=True):
    batches: list[Batch] = field(default_factory=list)
    depends_on: list[Dependence] = field(default_factory=list)
    unbatched: list[str] = field(default_factory=list)
    """Outputs without a batch axis, which no slot can be held to."""
    left_out: list[int] = field(default_factory=list)
    """The samples whose shapes kept them from sharing a batch with the others."""
    whole_requests: bool = False
    """Each sample is a request of its own, which cannot be put beside another."""

    @property
    def trials(self) -> list[Trial]:
        return [slot for batch in self.batches for slot in batch.slots]

    @property
    def only_copies(self) -> bool:
        """No batch held two distinct inputs, so no slot could be seen to affect another."""
        larger = [batch for batch in self.batches if batch.size > 1]
        return bool(larger) and all(len(set(batch.frames)) == 1 for batch in larger)

    def _verdicts(self) -> Sequence[Verdict | None]:
        verdicts = _trials_verdicts(self.trials)
        if all(batch.size == 1 for batch in self.batches):  # That is only another repeat.
            verdicts = [verdict for verdict in verdicts if verdict != "pass"]
        if self.only_copies and "pass" in verdicts:
            verdicts.append("inconclusive")
        for batch in self.batches:
            if batch.faults:
                verdicts.append("fail")
            elif not batch.slots:
                verdicts.append("error" if batch.not_run else "inconclusive")
        return verdicts


class Checks(Struct, kw_only=True):
    signature: SignatureCheck = field(default_factory=SignatureCheck)
    repeat: RepeatCheck = field(default_factory=RepeatCheck)
    baseline: BaselineCheck = field(default_factory=BaselineCheck)
    """Old against new. Empty without a baseline."""
    batch: BatchCheck = field(default_factory=BatchCheck)

    def by_name(self) -> dict[str, SignatureCheck | RepeatCheck | BatchCheck]:
        return {name: getattr(self, name) for name in self.__struct_fields__}


class EngineFindings(Struct, kw_only=True):
    candidate: Engine
    baseline: Engine | None = None
    reference: Engine | None = None
    language_model: bool = False
    """The samples are prompts, and a batch is that many requests at once."""
    expected: Expected = field(default_factory=Expected)
    inputs: str
    preprocessing: str | None = None
    frames: list[Frame] = field(default_factory=list)
    checks: Checks = field(default_factory=Checks)
    saved: str | None = None
    """The folder that holds the outputs."""
    next_command: list[str] | None = None
    """`locate`, to find the layer at fault; or else `engine`, on only what failed."""

    @property
    def verdict(self) -> Verdict:
        return gravest(check.verdict for check in self.checks.by_name().values())

    @property
    def noun(self) -> str:
        """What its inputs are called."""
        return "frame" if any(each.source_time is not None for each in self.frames) else "sample"

    @property
    def trials(self) -> list[Trial]:
        return [*self.checks.repeat.trials, *self.checks.baseline.trials, *self.checks.batch.trials]
