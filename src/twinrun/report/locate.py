"""Which layers of two different builds are to blame."""

from typing import Literal

from msgspec import Struct, field

from twinrun.report.trace import Divergence
from twinrun.report.verdict import Verdict

LayerStatus = Literal["identical", "rounding", "unchecked", "doubtful", "blamed"]
BuildSide = Literal["baseline", "candidate"]
LocateOutcome = Literal[
    "identical",
    "rounding",
    "blamed",
    "doubtful",
    "too_little_paired",
    "unchecked",
    "hidden_by_recording",
    "baseline_varies",
]


class Layer(Struct, frozen=True):
    """The ops between paired tensors. Errors are relative L2, and None where not finite."""

    name: str
    baseline_name: str
    own_error: float | None
    """Against the baseline's ops, run on the candidate's own inputs."""
    accumulated_error: float | None
    status: LayerStatus
    precision: str
    """The coarsest type in the layer."""
    module: str | None = None


class LayerOp(Struct, frozen=True):
    op: str
    node: str | None
    module: str | None
    file: str | None
    line: int | None
    attributes: dict[str, str]
    unmatched: bool = False
    """The other build's layer has no such op."""


class AttributeChange(Struct, frozen=True):
    name: str
    baseline: str
    candidate: str


class WeightChange(Struct, frozen=True):
    baseline: str
    candidate: str | None
    """None when the candidate's layer has no weight of that size."""
    error: float | None = None
    transposed: bool = False
    """The two agree once one is transposed."""


class OutOfRange(Struct, frozen=True):
    dtype: str
    limit: float
    """The largest value that the type, or the quantised range, holds."""
    needed: float | None
    """The largest value that it had to hold, where that is known."""


class Fault(Struct, kw_only=True):
    """A layer that is blamed, or doubtful."""

    layer: Layer
    place: Divergence
    rounding_error: float
    """The own error that rounding in this layer explains."""
    ops: list[LayerOp]
    baseline_ops: list[LayerOp]
    attributes: list[AttributeChange] = field(default_factory=list)
    weights: list[WeightChange] = field(default_factory=list)
    overflow: OutOfRange | None = None
    rounded_to: str | None = None
    """For the cause `precision`, the type whose rounding the error matches."""
    repeats: int = 0
    """Later layers that show the same mistake."""
    samples: list[str] = field(default_factory=list)
    """The first few that show it."""
    sample_count: int = 0
    saved: list[str] = field(default_factory=list)
    """The files that `--save` wrote."""


class LayerCost(Struct, frozen=True, kw_only=True):
    """What one layer's rounding costs at the output."""

    name: str
    precision: str
    own_error: float
    output_error: float | None
    """With this layer's error alone."""
    share_left: float | None
    """The share of the output's error that stays without this layer's, and those before it."""
    nodes: list[str]
    """The baseline's nodes that have to stay in float to save it."""


class LocateFindings(Struct, kw_only=True):
    outcome: LocateOutcome
    samples: int
    sample: str
    """The worst one, which `layers` and the counts describe."""
    output_error: float | None
    """The largest over outputs and samples."""
    paired: int
    baseline_tensors: int
    candidate_tensors: int
    """Those that could have paired."""
    faults: list[Fault] = field(default_factory=list)
    """The blamed before the doubtful, each in order of execution."""
    more_faults: int = 0
    """Those past the ones listed."""
    clean_samples: list[str] = field(default_factory=list)
    """The first few with no fault."""
    smallest_visible: dict[str, float] = field(default_factory=dict)
    """By precision, the own error below which a typical layer passes."""
    costliest: list[LayerCost] = field(default_factory=list)
    """On the worst sample, where `--sensitivity` was given or rounding alone broke the limits."""
    recording_changed: dict[BuildSide, float | None] = field(default_factory=dict)
    """How far recording moved a side's output. A side that stayed bit-identical is absent."""
    varying_op: LayerOp | None = None
    """The first op that gave another result on a second run."""
    optimised: bool = False
    """The layers are those of the graph after ONNX Runtime's own rewrites."""
    unseen: list[str] = field(default_factory=list)
    """The parts that could not be looked into."""
    gaps: list[str] = field(default_factory=list)
    """What is missing altogether, and so forbids a pass."""
    next_command: list[str] | None = None
    """The command that goes on from this outcome."""

    @property
    def verdict(self) -> Verdict:
        if self.outcome in ("identical", "rounding"):
            return "pass"
        return "fail" if self.outcome == "blamed" else "inconclusive"
