"""Rows that were judged by their meaning: answers, logits, masks, embeddings and frames."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from twinrun.render.blocks import Advice, Block, Fact, Facts, More, PageOnly, SideBySide
from twinrun.render.wording.phrases import counted, figure, figure_beside
from twinrun.report.meanings import Fork, Meaning, Part, Position, Similarities, TokenFigures
from twinrun.report.ranking import in_order_of_saving
from twinrun.report.rows import Broken, Row

_MOST_FORKS_ON_PAGE = 100
_OF_A_RESPONSE = re.compile(r"[:.]choices\.(text|message|logprobs)")


class _Words(NamedTuple):
    row: str
    part: str
    parts: str
    measure: str = ""
    opening: str = ""


_WORDS = {
    "logits": _Words("tensor", "position", "positions", opening="as logits, "),
    "generations": _Words("answer", "token", "tokens"),
    "mask": _Words("mask", "class", "classes", "IoU"),
    "embeddings": _Words("tensor", "vector", "vectors", "cosine", "as embeddings, "),
    "image": _Words("tensor", "frame", "frames", "SSIM", "as images, "),
}
_TOKEN_LIMITS = {"mean_kl_max": "mean KL", "kl_max": "largest KL", "top1_min": "top-1 agreement"}
_LACKS = {
    "logprobs": "To judge a fork, record each answer with logprobs: true and top_logprobs: 5 "
    "(at /v1/completions, logprobs: 5).",
    "equal_length": "Ask both sides with the same max_tokens.",
}
_LACKS["top_logprobs"] = _LACKS["logprobs"]


def judged_by_meaning(row: Row) -> bool:
    return row.judge in _WORDS


def meaning_headline(rows: Sequence[Row]) -> str:
    """A clause for each judge. Rows of other judges are ignored."""
    by_judge: dict[str, list[Row]] = defaultdict(list)
    for row in filter(judged_by_meaning, rows):
        by_judge[str(row.judge)].append(row)
    return "; ".join(_clause(judge, group) for judge, group in by_judge.items())


def _clause(judge: str, rows: Sequence[Row]) -> str:
    words = _WORDS[judge]
    everything = counted(len(rows), words.row)
    troubles: list[str] = []
    for status, one, several in (
        ("differs", "differs", "differ"),
        ("missing", "is missing", "are missing"),
        ("error", "could not be compared", "could not be compared"),
        ("inconclusive", "cannot be decided", "cannot be decided"),
    ):
        if count := sum(row.status == status for row in rows):
            subject = f"{count:,}" if troubles else f"{count:,} of {everything}"
            troubles.append(f"{subject} {one if count == 1 else several}")
    if troubles:
        first = in_order_of_saving(row for row in rows if row.verdict not in ("pass", None))[0]
        return f"{words.opening}{', '.join(troubles)}; first at {first.name}"
    if not (judged := [row for row in rows if row.passed]):
        return f"{everything} measured, none judged"
    everything = counted(len(judged), words.row)
    if all(row.status == "identical" for row in judged):
        text = f"{everything} identical"
    else:
        pooled = _pooled(row.meaning.figures for row in judged if row.meaning)
        count = pooled.positions if isinstance(pooled, TokenFigures) else pooled.parts
        parts = counted(count, words.part, words.parts)
        if judge == "generations":
            text = f"{everything} {'agree' if judged[1:] else 'agrees'}{_forks_text(judged, parts)}"
        else:
            text = f"{words.opening}{parts} {'agrees' if count == 1 else 'agree'}, in {everything}"
    if bare := sum(figures.lacks == "logprobs" for _, figures in _token_rows(judged)):
        text += f"; {bare:,} judged by text alone, for want of log-probabilities"
    return text + (f"; {len(rows) - len(judged):,} not judged" if rows != judged else "")


def _forks_text(rows: Sequence[Row], tokens: str) -> str:
    forked = [figures for _, figures in _token_rows(rows) if figures.fork]
    if not forked:
        return ", token for token"
    where = "within the limits" if any(each.changed for each in forked) else "at a near tie"
    return f" over {tokens}; {counted(len(forked), 'fork')}, {'each ' if forked[1:] else ''}{where}"


def meaning_summary(rows: Sequence[Row]) -> Iterator[Block]:
    """The figures of each rule's rows beside its limits, a harmless fork, and what to do next."""
    groups: dict[tuple[str, int | None], list[Meaning]] = defaultdict(list)
    for row in rows:
        if row.meaning:
            groups[str(row.judge), row.rule].append(row.meaning)
    facts = [Fact(judge, list(_totals(_WORDS[judge], each))) for (judge, _), each in groups.items()]
    forks = [(row, figures.fork) for row, figures in _token_rows(rows) if figures.fork]
    if all(row.passed for row, _ in forks):
        facts += [Fact(row.name, _fork_blocks(fork), row.status) for row, fork in forks[:1]]
    if facts:
        yield Facts(facts)
    yield from map(Advice, dict.fromkeys(_advice(rows)))
    if len(forks) > 1:
        yield PageOnly("Forks", _every_fork(forks), "Where each answer's two sides part.")


def _every_fork(forks: Sequence[tuple[Row, Fork]]) -> Iterator[Block]:
    shown = sorted(forks, key=lambda pair: pair[0].passed)[:_MOST_FORKS_ON_PAGE]
    yield Facts([Fact(row.name, _fork_blocks(fork), row.status) for row, fork in shown])
    if len(forks) > len(shown):
        yield More(f"and {len(forks) - len(shown):,} more, in the JSON report")


def _totals(words: _Words, meanings: Sequence[Meaning]) -> Iterator[str]:
    first = meanings[0]
    measured = _figures_text(words, _pooled(each.figures for each in meanings))
    limits = ", ".join(f"{key} {_limit_text(key, limit)}" for key, limit in first.limits.items())
    if first.yardstick is None:
        yield measured
        yield f"limits: {limits}"
        return
    own = _pooled(each.yardstick for each in meanings if each.yardstick)
    yield f"candidate against the reference: {measured}"
    yield f"baseline against the reference: {_figures_text(words, own)}"
    if limits:
        yield f"limits, at {first.factor:g} times the baseline's error: {limits}"


def _figures_text(words: _Words, figures: TokenFigures | Similarities) -> str:
    if isinstance(figures, Similarities):
        parts = counted(figures.parts, words.part, words.parts)
        return f"least {words.measure} {figure_beside(figures.least, 1)} of {parts}"
    if not figures.positions:
        return "no log-probabilities to compare"
    text = f"mean KL {figure(figures.mean_kl)}, largest {figure(figures.max_kl)}, over "
    text += counted(figures.positions, words.part, words.parts)
    if not (flips := figures.changed + figures.ties):
        return f"{text}; no leader changed"
    return f"{text}; {counted(flips, 'leader')} changed, {figures.ties:,} at a near tie"


def _limit_text(key: str, limit: float) -> str:
    return figure_beside(limit, 1) if "min" in key and limit != 1 else figure(limit)


def _advice(rows: Sequence[Row]) -> Iterator[str]:
    for row, figures in _token_rows(rows):
        if figures.lacks in _LACKS and not row.passed:
            yield _LACKS[figures.lacks]
        if figures.sampled and not row.passed:
            yield "Some answers were sampled, so they fork by chance. Ask with temperature 0."
    for row in rows:
        if row.meaning and row.meaning.yardstick is None and row.status == "differs":
            yield (
                "If the change is meant to cost accuracy, as quantisation does, compare it with a "
                "trusted build of its kind, and give a float32 run as --reference."
            )
        if row.judge == "text" and not row.passed and _OF_A_RESPONSE.search(row.name):
            yield "These look like a language model's answers. Add --judge generations."


def is_meaning_limit(row: Row, broken: Broken) -> bool:
    """Whether `meaning_reasons` tells of it."""
    return row.meaning is not None and broken.limit in (*row.meaning.limits, "masked", "text")


def meaning_reasons(row: Row) -> list[Block]:
    """The limits of its judge that a row breaks, and where it is worst."""
    if row.meaning is None:
        return []
    words, figures = _WORDS[str(row.judge)], row.meaning.figures
    broken = [
        _broken_text(each, words, figures) for each in row.broken if is_meaning_limit(row, each)
    ]
    against = "against the reference: " if row.meaning.yardstick else ""
    blocks: list[Block] = [against + "; ".join(broken)] if broken else []
    if isinstance(figures, Similarities):
        return [
            *blocks,
            *(_part_text(part, words) for part in figures.worst[: min(figures.below, 3)]),
        ]
    fork_at = figures.fork and figures.fork.at
    widest = figures.widest if figures.changed else None
    for at in dict.fromkeys((figures.worst, widest)):
        if at and at != fork_at and broken:
            blocks.append(f"{words.part} {_index_text(at.index)}: {_position_text(at)}")
    return [*blocks, *(_fork_blocks(figures.fork) if figures.fork else ())]


def _broken_text(broken: Broken, words: _Words, figures: TokenFigures | Similarities) -> str:
    if broken.limit == "text":
        return "the tokens agree, and the texts differ"
    if broken.allowed is None:
        return f"{counted(int(broken.measured or 0), 'logit')} masked on one side only"
    allowed = _limit_text(broken.limit, broken.allowed)
    if isinstance(figures, Similarities):
        parts = counted(figures.parts, words.part, words.parts)
        return f"{words.measure} under {allowed} for {figures.below:,} of {parts}"
    if broken.limit == "top1_min":
        kept = counted(figures.positions, words.part, words.parts)
        limit = (
            f", top-1 agreement {figure(broken.measured)} < {allowed}" if broken.allowed < 1 else ""
        )
        return f"another leader at {figures.changed:,} of {kept}{limit}"
    measured = figure_beside(broken.measured, broken.allowed)
    return f"{_TOKEN_LIMITS[broken.limit]} {measured} > {allowed}"


def _part_text(part: Part, words: _Words) -> str:
    measured = f"{words.measure} {figure_beside(part.similarity, 1)}"
    if part.pixels is None:
        return f"{words.part} {_index_text(part.index)}: {measured}"
    *image, number = part.index
    where = f" in image {_index_text(image)}" if image else ""
    before, after = part.pixels
    return f"class {number}{where}: {measured}; {counted(before, 'pixel')} became {after:,}"


def _index_text(index: Sequence[int]) -> str:
    return str(list(index)) if len(index) > 1 else str(index[0] if index else 0)


def _position_text(at: Position) -> str:
    old, new = (
        repr(leader) if isinstance(leader, str) else f"class {leader}"
        for leader in (at.baseline, at.candidate)
    )
    if old == new and not at.margin:
        return f"KL {figure(at.kl)}, and {old} still leads"
    margin = "beyond the top tokens logged" if at.margin is None else f"{figure(at.margin)} nats"
    return f"{old} became {new}, margin {margin}, KL {figure(at.kl)}"


def _fork_blocks(fork: Fork) -> list[Block]:
    texts = SideBySide(fork.shared, fork.baseline, fork.candidate)
    if fork.at is None:
        return [texts]
    return [f"fork at token {fork.at.index[0]:,}: {_position_text(fork.at)}", texts]


def _token_rows(rows: Sequence[Row]) -> Iterator[tuple[Row, TokenFigures]]:
    for row in rows:
        if row.meaning and isinstance(row.meaning.figures, TokenFigures):
            yield row, row.meaning.figures


def _pooled(each: Iterable[TokenFigures | Similarities]) -> TokenFigures | Similarities:
    """They come from one judge, so they are of one kind."""
    every = list(each)
    tokens = [one for one in every if isinstance(one, TokenFigures)]
    parts = [one for one in every if isinstance(one, Similarities)]
    return TokenFigures.pooled(tokens) if tokens else Similarities.pooled(parts)
