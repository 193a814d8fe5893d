"""Where two launches diverge."""

from typing import Literal

from msgspec import Struct, field

from twinrun.report.stages import NextCommand
from twinrun.report.verdict import Verdict

Cause = Literal[
    "race",
    "random",
    "outside_input",
    "uninitialised",
    "control_flow",
    "tuning",
    "batch_order",
    # Between two builds:
    "operation",
    "weights",
    "overflow",
    "precision",
]
TraceOutcome = Literal[
    "repeatable",
    "found",
    "vanished",
    "no_torch",
    "outside_torch",
    "not_traced",
    "launch_failed",
    "undecided",
]


class SourceLine(Struct, frozen=True):
    number: int
    text: str


class RelatedLine(Struct, frozen=True):
    """Another line that bears on a divergence."""

    role: str
    """What happened there, such as `forward op` or `entered torch`."""
    file: str
    line: int
    text: str | None
    """None when the file could not be read."""


class Divergence(Struct, kw_only=True):
    op: str
    file: str | None
    """With `line`, the nearest of the user's own code. For a backward op, its `backward` call."""
    line: int | None
    module: str | None
    """The path as `named_modules` gives it, or the class of the outermost module."""
    rank: int | None
    cause: Cause | None
    """None for a difference between two builds that is only rounding."""
    node: str | None = None
    """With `tensor`, in a graph: the node, and the tensor that it writes."""
    tensor: str | None = None
    module_class: str | None = None
    forward_file: str | None = None
    """With `forward_line`, where a backward op's forward op ran."""
    forward_line: int | None = None
    call: int = 1
    """Which run of this op from this place, counting from 1."""
    source: list[SourceLine] = field(default_factory=list)
    """The lines around `line`, or around `forward_line` if there is one."""
    places: list[RelatedLine] = field(default_factory=list)
    finding: str = ""
    """What was observed, as the rest of a sentence that starts with the op."""
    advice: str = ""
    controls: list[str] = field(default_factory=list)
    """To try, the likeliest first."""


class TraceFindings(Struct, kw_only=True):
    outcome: TraceOutcome
    """Every outcome from `found` to `not_traced` means that the untraced launches differ."""
    followed: list[str] = field(default_factory=list)
    """The differing rows that were found in the traces, and followed back."""
    steps: int = 0
    """In the first of the two traced launches, over all of its processes."""
    processes: int = 0
    compiled_steps: int = 0
    """Runs of a compiled region, each of which is one step."""
    lead: Divergence | None = None
    """Why values that left torch earlier differ. Whether they matter cannot be seen."""
    others: list[Divergence] = field(default_factory=list)
    """Later, separate causes that reach the outputs too."""
    partial: list[str] = field(default_factory=list)
    """Why the answer may be incomplete."""
    not_traced: list[str] = field(default_factory=list)
    next_command: NextCommand | None = None
    operands: str | None = None
    """The file of the op's saved inputs and outputs."""
    replay: str | None = None
    """The script that runs the op alone on them."""

    @property
    def verdict(self) -> Verdict:
        """That of the untraced launches: tracing changes how often a race shows."""
        match self.outcome:
            case "repeatable":
                return "pass"
            case "launch_failed":
                return "error"
            case "undecided":
                return "inconclusive"
        return "fail"
