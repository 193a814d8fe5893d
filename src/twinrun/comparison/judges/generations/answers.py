"""Walking two answers to one prompt side by side, for as long as they share their context."""

import math
import re
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from twinrun.report.meanings import Fork, Position, TokenFigures
from twinrun.sources.formats.generations import MASKED, Answer, Token

_Key = Callable[[Token], Hashable]
_Listed = dict[Hashable, float]
"""The probability of each token that a log lists at one position."""

_END = re.compile(r"</s>|<\W?(eos|eot|\w*_end|end)\w*\W?>|<\Wend\Wof\Wsentence\W>")
_LEAST_REST = 1e-4
"""What is left of 1 after rounded probabilities is not known more finely than this."""
_SHOWN = 240


def measure_answers(old: Answer, new: Answer, tie: float) -> TokenFigures:
    if not (old.tokens and new.tokens):
        if not (old.text or new.text or old.tokens or new.tokens):
            return TokenFigures(lacks="content")
        return TokenFigures(lacks="logprobs", fork=_fork_in_text(old.text, new.text))
    key, shared = _key_for(old.tokens, new.tokens), _shared_tokens(old, new)
    forced = old.forced or new.forced
    steps = [
        _measure_position(at, before, after, key, tie)
        for at, (before, after) in enumerate(
            zip(old.tokens[: shared + 1], new.tokens, strict=False)
        )
        if before.logprob is not None and after.logprob is not None
    ]
    figures = TokenFigures.pooled(steps)
    fork = _fork(*map(_spelled, (old.tokens[:shared], old.tokens[shared:], new.tokens[shared:])))
    if shared < min(len(old.tokens), len(new.tokens)):
        before, after = old.tokens[shared], new.tokens[shared]
        if min(len(before.top), len(after.top)) < 2 or not steps:
            return replace(figures, fork=fork, changed=0, lacks="top_logprobs")
        sampled = not forced and (_is_beaten(before) or _is_beaten(after))
        return replace(figures, fork=replace(fork, at=steps[-1].widest), sampled=sampled)
    shorter, longer = (old, new.tokens) if shared == len(old.tokens) else (new, old.tokens)
    if len(longer) <= shared + _is_end(longer[-1]):
        texts = (_plain(answer.text).strip() for answer in (old, new))
        return replace(figures, fork=None if forced else _fork_in_text(*texts))
    if shorter.finish_reason == "length":
        return replace(figures, fork=fork, lacks="equal_length")
    if any(map(_is_end, longer[shared - 1 : shared + 1])):  # One side ran on past its end token.
        return replace(figures, fork=fork)
    ending = _measure_ending(shared, longer[shared], shorter is old, tie)
    return replace(TokenFigures.pooled([figures, ending]), fork=replace(fork, at=ending.widest))


def largest_change(old: Answer, new: Answer) -> float | None:
    """Of the log-probability of a token that both sides chose."""
    shared = zip((old.tokens or [])[: _shared_tokens(old, new)], new.tokens or (), strict=False)
    changes = (abs((a.logprob or 0) - (b.logprob or 0)) for a, b in shared)
    return max(changes, default=0.0 if old.text == new.text else None)


def _shared_tokens(old: Answer, new: Answer) -> int:
    before, after = old.tokens or [], new.tokens or []
    key = _key_for(before, after)
    return _common_length([*map(key, before)], [*map(key, after)])


def _common_length(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    parted = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(parted, min(len(old), len(new)))


def _key_for(old: Sequence[Token], new: Sequence[Token]) -> _Key:
    """Text does not identify a token, so ids and bytes go first, where both sides have them."""
    if all(each.id is not None for token in (*old, *new) for each in (token, *token.top)):
        return lambda token: token.id
    if all(any(token.bytes for token in side) for side in (old, new)):
        return lambda t: b"" if _END.fullmatch(t.text) else bytes(t.bytes or t.text.encode())
    return lambda token: _plain(token.text)


def _is_end(token: Token) -> bool:
    return bool(_END.fullmatch(token.text)) or not (token.text or token.bytes)


def _plain(text: str) -> str:
    """Some servers spell the end of the text, and a part of a character, as nothing."""
    return "" if _END.fullmatch(text) else text.replace("\ufffd", "")


def _measure_position(at: int, before: Token, after: Token, key: _Key, tie: float) -> TokenFigures:
    old, new = _listed(before, key), _listed(after, key)
    kl = _kl(old, new, _ceiling(before), _ceiling(after))
    if key(before) == key(after):  # A token that was forced or sampled need not be the leader.
        before, after = (token.top[0] if _is_beaten(token) else token for token in (before, after))
    first, second = key(before), key(after)
    margin: float | None = None
    if all(leader in side for leader in (first, second) for side in (old, new)):
        margin = max(abs(math.log(side[first] / side[second])) for side in (old, new))
    position = Position((at,), kl, before.text, after.text, margin)
    if first == second:
        return TokenFigures(1, kl, worst=position)
    tied = margin is not None and margin <= tie
    return TokenFigures(1, kl, int(not tied), int(tied), position, position)


def _measure_ending(at: int, token: Token, baseline_ended: bool, tie: float) -> TokenFigures:
    """One side stopped without logging its end token, so only the other knows the margin."""
    end = next(filter(_is_end, token.top), None)
    margin = abs((token.logprob or 0) - (end.logprob or 0)) if end else None
    leaders = ("", token.text) if baseline_ended else (token.text, "")
    tied = margin is not None and margin <= tie
    return TokenFigures(1, 0, int(not tied), int(tied), None, Position((at,), 0, *leaders, margin))


def _is_beaten(token: Token) -> bool:
    return bool(token.top) and (token.top[0].logprob or 0) > (token.logprob or 0) + 1e-4


def _listed(token: Token, key: _Key) -> _Listed:
    listed: _Listed = {}
    for each in token.top:
        listed[key(each)] = listed.get(key(each), 0) + _probability(each)
    if token.logprob != MASKED:
        listed.setdefault(key(token), _probability(token))
    return listed


def _probability(token: Token) -> float:
    return math.exp(max(token.logprob or 0, -300))


def _ceiling(token: Token) -> float:
    """No token that the log leaves out is likelier than this."""
    return _probability(token.top[-1]) if token.top else 1.0


def _kl(old: _Listed, new: _Listed, old_ceiling: float, new_ceiling: float) -> float:
    """Over the tokens that either side lists, and the rest as one. It understates the full KL."""
    old, new = old | _unlisted(old, new, old_ceiling), new | _unlisted(new, old, new_ceiling)
    pairs = [*((old[token], new[token]) for token in old), (_rest(old), _rest(new))]
    return max(sum(p * math.log(p / q) - p + q for p, q in pairs), 0.0)


def _unlisted(side: _Listed, other: _Listed, ceiling: float) -> _Listed:
    """What only `other` lists, as near to `other` as this side's ceiling and rest allow."""
    missing = {token: min(p, ceiling) for token, p in other.items() if token not in side}
    scale = min(1.0, _rest(side) / (sum(missing.values()) or 1))
    return {token: p * scale for token, p in missing.items()}


def _rest(listed: _Listed) -> float:
    return max(1 - sum(listed.values()), _LEAST_REST)


def _spelled(tokens: Sequence[Token]) -> str:
    parts = (bytes(token.bytes) if token.bytes else token.text.encode() for token in tokens)
    return b"".join(parts).decode(errors="replace")


def _fork_in_text(old: str, new: str) -> Fork | None:
    shared = _common_length(old, new)
    return None if old == new else _fork(old[:shared], old[shared:], new[shared:])


def _fork(shared: str, old: str, new: str) -> Fork:
    old, new = (f"{text[:_SHOWN]}..." if len(text) > _SHOWN else text for text in (old, new))
    return Fork(f"...{shared[-_SHOWN:]}" if len(shared) > _SHOWN else shared, old, new)
