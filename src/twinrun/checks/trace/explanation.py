"""A root in the user's terms: the place, what was observed, and what to try."""

import tokenize
from collections.abc import Collection, Iterator
from itertools import islice

from twinrun.checks.trace.records import Site, TensorLayout
from twinrun.checks.trace.roots import CAUSES, Reason, Root, detail_of, differ, differing_arguments
from twinrun.checks.trace.traces import At
from twinrun.report.trace import Divergence, RelatedLine, SourceLine

_LINES_AROUND = 2
_LONGEST_LINE = 200
_OUTSIDE_ADVICE = (
    "Look at how that value is made. The usual sources are the order of a set or of a folder's "
    "files (sort them), an unseeded NumPy or Python generator, and the clock."
)
_OUTSIDE_CONTROLS = ("hash-seed", "entropy", "seed")
_FLOW_ADVICE = (
    "A loop or branch depends on something that changes, such as the clock or the order of a set. "
    "Give it a fixed count or a sorted order."
)
_REMEDIES: dict[Reason, tuple[str, tuple[str, ...]]] = {
    "seed": (
        "Seed its generator with a fixed number. If this is dropout, model.eval() may be missing.",
        ("seed",),
    ),
    "stream": (
        "Something earlier drew a different amount, or in a different order. Seed again just "
        "before this line, or give it a torch.Generator of its own.",
        ("hash-seed",),
    ),
    "blank": (
        "Allocate it with zeros, or fill all of it. Under deterministic-algorithms torch fills "
        "such memory with NaN, which shows the elements that are never written.",
        (),
    ),
    "unseen": (
        "Look for code that writes its memory through NumPy, a pointer, an extension, a CUDA "
        "graph or another process.",
        _OUTSIDE_CONTROLS,
    ),
    "tuning": (
        "Each config adds in its own order, and the fastest changes from launch to launch. Keep "
        "one config for this kernel.",
        ("triton-tuning-off",),
    ),
    "batch_order": (
        "Pass in_order=True. With in_order=False, batches come as the workers finish them, "
        "whatever the seeds.",
        (),
    ),
    "collective": (
        "The ranks' values were probably added in another order. Fix the algorithm, or gather "
        "them and add them in rank order.",
        ("nccl-ring",),
    ),
    **dict.fromkeys(("entry", "argument", "view", "choice"), (_OUTSIDE_ADVICE, _OUTSIDE_CONTROLS)),
    **dict.fromkeys(("extra", "order"), (_FLOW_ADVICE, ("hash-seed",))),
}
_RELATED_ROLES: dict[Reason, str] = {
    "entry": "entered torch",
    "view": "view taken",
    "choice": "input made",
    "order": "input made",
    "blank": "first read",
}
_SCATTERING = ("index", "scatter", "put", "embedding", "bincount", "histc", "grid_sampler", "pool")


def explain(root: Root, applied: Collection[str] = ()) -> Divergence:
    """`applied` names the controls in force, which there is no point in suggesting."""
    site = root.at.site
    forward = None if site.forward is None else root.at.trace.sites[site.forward]
    shown = (forward and forward.line) or site.line
    file, line = site.line or (None, None)
    forward_file, forward_line = (forward and forward.line) or (None, None)
    module, module_class = site.module or (None, None)
    advice, controls = _REMEDIES.get(root.reason) or _race_remedy(root)
    return Divergence(
        op=site.op,
        file=file,
        line=line,
        module=module,
        module_class=module_class,
        rank=root.at.trace.rank,
        cause=CAUSES[root.reason],
        forward_file=forward_file,
        forward_line=forward_line,
        call=root.at.run + 1,
        source=_source(*shown, _LINES_AROUND) if shown else [],
        places=list(_places(root, forward)),
        finding=_finding(root),
        advice=advice,
        controls=[
            control
            for control in controls
            if control not in applied
            and (control != "triton-tuning-off" or site.op.startswith("triton."))
        ],
    )


def _finding(root: Root) -> str:
    at, other = root.at, root.other
    if root.reason == "tuning":
        ours, theirs = (detail_of(each).config or {} for each in (at, other or at))
        changes = [
            f"{k} is {v} and then {theirs.get(k)}" for k, v in ours.items() if v != theirs.get(k)
        ]
        chosen = "; ".join(changes) or "each launch ran it under other settings"
        return f"was tuned by timing: {chosen}"
    if other is None:
        runs = len(at.trace.runs_of(at.site.key))
        if not root.other_runs:
            return "ran in one launch and never in the other"
        return f"ran {runs:,} times in one launch and {root.other_runs:,} in the other"
    raced = f"got the same inputs and gave different outputs{_differing_output(at, other)}"
    given = _input(root)
    seeds = detail_of(at).seed, detail_of(other).seed
    batches = [each.step.arguments.get("batch") for each in (at, other)]
    findings: dict[Reason, str] = {
        "race": raced,
        "race_on_blank": f"{raced}. It was also given an uninitialised buffer to fill",
        "race_on_unread": "gave different outputs, and those of its inputs that can be read agree",
        "collective": "was sent the same values by every rank, and its result differs",
        "seed": f"drew random numbers from different seeds, {seeds[0]} and {seeds[1]}",
        "stream": f"drew random numbers from different places in the stream of seed {seeds[0]}",
        "entry": f"got {given} that already differed when it entered torch"
        if root.related
        else f"brought different values into torch{_differing_output(at, other)}",
        "unseen": f"got {given} that had been changed outside torch",
        "argument": f"was given different arguments: {_arguments(at, other)}",
        "view": f"got {given} that is a different view of the same tensor"
        + (f": {_arguments(*root.related)}" if root.related else ""),
        "choice": f"was handed a different tensor in each launch, as {given}",
        "order": f"got {given} from a different op in each launch: they ran in another order",
        "batch_order": f"gave batch {batches[0]} in one launch where the other got {batches[1]}",
        "blank": "allocated memory that was read before it was written",
    }
    return findings[root.reason]


def _input(root: Root) -> str:
    inputs = root.at.step.inputs
    if root.position is None or root.position >= len(inputs):
        return "an input"
    return f"an input ({_layout_text(root.at.trace.layout(inputs[root.position]))})"


def _differing_output(at: At, other: At) -> str:
    pairs = zip(at.step.outputs, other.step.outputs, strict=False)
    output = next((first for first, second in pairs if differ((at, other), first, second)), None)
    return f" ({_layout_text(at.trace.layout(output))})" if output else ""


def _layout_text(layout: TensorLayout) -> str:
    return f"{layout.dtype} {list(layout.shape)} on {layout.device}"


def _arguments(at: At, other: At) -> str:
    differing = differing_arguments((at, other))[:2]
    return "; ".join(f"{name} is {first} and then {second}" for name, first, second in differing)


def _race_remedy(root: Root) -> tuple[str, tuple[str, ...]]:
    site = root.at.site
    on_cpu = all(root.at.trace.layout(output).device == "cpu" for output in root.at.step.outputs)
    threads = ("single-thread",) if on_cpu else ()
    general = ("deterministic-algorithms", *threads)
    if site.kind == "compiled":
        return (
            "The region adds with atomics, or each launch tuned its kernels differently. To see "
            "inside, trace again with --env TORCH_COMPILE_DISABLE=1.",
            (*general, "inductor-deterministic", "inductor-tuning-off"),
        )
    if site.kind == "kernel" and "flash" in site.op and site.forward is not None:
        return (
            "FlashAttention's backward pass adds with atomics. Call it with deterministic=True.",
            ("flash-attention-deterministic",),
        )
    if site.kind == "kernel":
        return (
            "It is not one of torch's own ops. Look in it for atomic adds, tuning by timing, a "
            "generator or state of its own, and output elements that it never writes.",
            threads,
        )
    if "attention" in site.op:
        return (
            "Fused attention adds partial results in the order in which they finish.",
            (*general, "math-attention"),
        )
    if "conv" in site.op and not on_cpu:
        return (
            "cuDNN picked its algorithm by timing, or picked one that adds with atomics.",
            ("cudnn-benchmark-off", "cudnn-deterministic"),
        )
    if site.op.endswith(("mm", "matmul", "linear", "mv", "dot")):
        return (
            "The BLAS library split the sum differently, by workspace, threads or alignment.",
            ("mkl-reproducible", "single-thread") if on_cpu else ("cublas-workspace",),
        )
    if any(word in site.op for word in _SCATTERING):
        return (
            "Threads write to the same elements in whatever order they arrive, and float sums "
            "depend on order. Call torch.use_deterministic_algorithms(True), or sort by index and "
            "use torch.segment_reduce.",
            general,
        )
    return (
        "Its threads probably combine results in a changing order. If not, another thread or "
        "stream wrote an input while it ran.",
        general,
    )


def _places(root: Root, forward: Site | None) -> Iterator[RelatedLine]:
    site = root.at.site
    lines = [("in the library", (forward or site).library_line)]
    if forward:
        lines.append(("backward called", site.line))
    if root.related and root.reason in _RELATED_ROLES:
        lines += [(_RELATED_ROLES[root.reason], at.site.line) for at in root.related]
    shown = (forward and forward.line) or site.line
    for role, line in dict.fromkeys(lines):
        if line and line != shown:
            source = _source(*line, 0)
            yield RelatedLine(role, *line, source[0].text.strip() if source else None)


def _source(file: str, line: int, around: int) -> list[SourceLine]:
    first = max(1, line - around)
    try:
        with tokenize.open(file) as text:
            lines = [each.rstrip().expandtabs() for each in islice(text, first - 1, line + around)]
    except (OSError, SyntaxError, ValueError):
        return []
    numbered = [SourceLine(n, each[:_LONGEST_LINE]) for n, each in enumerate(lines, first)]
    return numbered if first + len(lines) > line else []
