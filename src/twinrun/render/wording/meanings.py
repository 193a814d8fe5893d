"""Rows that were judged by their meaning: answers, logits, masks, embeddings and frames."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

from twinrun.render.blocks import Advice, Block, Fact, Facts, More, PageOnly, SideBySide
from twinrun.render.wording.phrases import counted, figure, figure_beside
from twinrun.report.meanings import Meaning, Position, ScoredPart, Similarities, TokenFigures
from twinrun.report.ranking import in_order_of_saving
from twinrun.report.rows import Broken, Row

_MOST_FORKS_ON_PAGE = 100
_OF_A_RESPONSE = re.compile(r"[:.]choices\.(text|message|logprobs)")


class _Words(NamedTuple):
    part: str
    parts: str
    row: str = "tensor"
    measure: str = ""


_WORDS = {
    "logits": _Words("position", "positions"),
    "generations": _Words("token", "tokens", "answer"),
    "mask": _Words("class", "classes", "mask", "IoU"),
    "embeddings": _Words("vector", "vectors", measure="cosine"),
    "image": _Words("frame", "frames", measure="SSIM"),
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


def meaning_headline(every_row: Sequence[Row]) -> str:
    """Rows of other judges are ignored."""
    rows = [row for row in every_row if judged_by_meaning(row)]
    nouns = {_WORDS[str(row.judge)].row for row in rows}
    noun = nouns.pop() if len(nouns) == 1 else "output"
    if troubles := troubles_text(rows, noun):
        return troubles
    if not (judged := [row for row in rows if row.passed]):
        return f"{counted(len(rows), noun)} measured, none judged"
    text = f"{counted(len(judged), noun)} {_agreement(judged)}"
    if bare := sum(figures.lacks == "logprobs" for _, figures in _token_rows(judged)):
        text += f"; {bare:,} judged by text alone, for want of log-probabilities"
    return text + (f"; {len(rows) - len(judged):,} not judged" if rows != judged else "")


def troubles_text(
    rows: Sequence[Row], noun: str, differ: tuple[str, str] = ("differs", "differ")
) -> str | None:
    """How many of the rows did not pass, in each way, and which is first."""
    troubles: list[str] = []
    for status, one, several in (
        ("differs", *differ),
        ("missing", "is missing", "are missing"),
        ("error", "could not be compared", "could not be compared"),
        ("inconclusive", "cannot be decided", "cannot be decided"),
    ):
        if count := sum(row.status == status for row in rows):
            subject = f"{count:,}" if troubles else f"{count:,} of {counted(len(rows), noun)}"
            troubles.append(f"{subject} {one if count == 1 else several}")
    if not troubles:
        return None
    first = in_order_of_saving(row for row in rows if row.verdict not in ("pass", None))[0]
    return f"{', '.join(troubles)}; first at {first.name}"


def _agreement(rows: Sequence[Row]) -> str:
    if all(row.status == "identical" for row in rows):
        return "identical"
    verb = "agree" if rows[1:] else "agrees"
    judge, *others = dict.fromkeys(str(row.judge) for row in rows)
    if others:
        return f"{verb}, by the judges {', '.join([judge, *others[:-1]])} and {others[-1]}"
    parts = _count_text(_WORDS[judge], _pooled(row.meaning.figures for row in rows if row.meaning))
    if judge != "generations":
        return f"{verb}{'' if judge == 'mask' else f' as {judge}'}, over {parts}"
    forked = [figures for _, figures in _token_rows(rows) if figures.fork]
    if not forked:
        return f"{verb}, token for token"
    where = "within the limits" if any(each.changed for each in forked) else "at a near tie"
    forks = counted(len(forked), "fork")
    return f"{verb} over {parts}; {forks}, {'each ' if forked[1:] else ''}{where}"


def _count_text(words: _Words, figures: TokenFigures | Similarities) -> str:
    count = figures.positions if isinstance(figures, TokenFigures) else figures.parts
    return counted(count, words.part, words.parts)


def meaning_summary(rows: Sequence[Row]) -> Iterator[Block]:
    """The figures of each rule's rows beside its limits, a harmless fork, and what to do next."""
    groups: dict[tuple[str, int | None], list[Meaning]] = defaultdict(list)
    for row in rows:
        if row.meaning:
            groups[str(row.judge), row.rule].append(row.meaning)
    facts = [Fact(judge, list(_totals(_WORDS[judge], each))) for (judge, _), each in groups.items()]
    forks = [row for row, figures in _token_rows(rows) if figures.fork]
    harmless = [row for row in forks if row.passed]
    if forks and len(harmless) == len(forks):
        facts.append(_fork_fact(harmless.pop(0)))
    if facts:
        yield Facts(facts)
    yield from map(Advice, dict.fromkeys(_advice(rows)))
    if harmless:
        shown: list[Block] = [Facts([*map(_fork_fact, harmless[:_MOST_FORKS_ON_PAGE])])]
        if hidden := harmless[_MOST_FORKS_ON_PAGE:]:
            shown.append(More(f"and {len(hidden):,} more"))
        yield PageOnly("Other forks", shown, "These answers part too, and pass.")


def _fork_fact(row: Row) -> Fact:
    return Fact(row.name, _fork_blocks(row), row.status)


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
    parts = _count_text(words, figures)
    if isinstance(figures, Similarities):
        return f"least {words.measure} {_near_one(figures.least)} of {parts}"
    if not figures.positions:
        return "no log-probabilities to compare"
    text = f"mean KL {figure(figures.mean_kl)}, largest {figure(figures.max_kl)}, over {parts}"
    if not (flips := figures.changed + figures.ties):
        return f"{text}; no leader changed"
    ties = f", {figures.ties:,} at a near tie" if figures.ties else ""
    return f"{text}; {counted(flips, 'leader')} changed{ties}"


def _limit_text(key: str, limit: float) -> str:
    return _near_one(limit) if "min" in key else figure(limit)


def _near_one(value: float) -> str:
    """With two digits of its shortfall from 1; rounded down, so that it stays under its limit."""
    nines = -math.floor(math.log10(1 - value)) - 1 if 0 < value < 1 else 0
    digits = max(nines + 2, 3)
    return figure(float(Context(digits, ROUND_FLOOR).create_decimal(repr(value))), digits)


def _advice(rows: Sequence[Row]) -> Iterator[str]:
    for row, figures in _token_rows(rows):
        if figures.lacks in _LACKS and not row.passed:
            yield _LACKS[figures.lacks]
        if figures.sampled and not row.passed:
            yield "Some answers were sampled, so they fork by chance. Ask with temperature 0."
    if any(row.judge == "text" and _OF_A_RESPONSE.search(row.name) for row in rows if row.broken):
        yield "These look like a language model's answers. To judge them, add --judge generations."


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
    return [*blocks, *_fork_blocks(row)]


def _broken_text(broken: Broken, words: _Words, figures: TokenFigures | Similarities) -> str:
    if broken.limit == "text":
        return "the tokens agree, and the texts differ"
    if broken.allowed is None:
        return (
            f"{counted(int(broken.measured or 0), 'logit')} masked on one side only, or overflowed"
        )
    allowed, parts = _limit_text(broken.limit, broken.allowed), _count_text(words, figures)
    if isinstance(figures, Similarities):
        return f"{words.measure} under {allowed} for {figures.below:,} of {parts}"
    if broken.limit == "top1_min":
        share = f", top-1 agreement {figure_beside(figures.top1, broken.allowed)} < {allowed}"
        return f"another leader at {figures.changed:,} of {parts}{'' if allowed == '1' else share}"
    measured = figure_beside(broken.measured, broken.allowed)
    return f"{_TOKEN_LIMITS[broken.limit]} {measured} > {allowed}"


def _part_text(part: ScoredPart, words: _Words) -> str:
    measured = f"{words.measure} {_near_one(part.similarity)}"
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


def _fork_blocks(row: Row) -> list[Block]:
    meaning = row.meaning
    if not (meaning and isinstance(meaning.figures, TokenFigures) and meaning.figures.fork):
        return []
    fork, first = meaning.figures.fork, "reference" if meaning.yardstick else "baseline"
    texts = fork.shared, fork.baseline, fork.candidate, (first, "candidate")
    if (at := fork.at) is None:
        return [SideBySide(*texts)]
    tokens = str(at.baseline), str(at.candidate)
    return [f"fork at token {at.index[0]:,}: {_position_text(at)}", SideBySide(*texts, tokens)]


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
