"""Logs of a language model's answers: OpenAI batch output, and chat and completion responses.

An answer is one row. Its tensor holds the answer's JSON as bytes, so that it can be passed around,
hashed and compared exactly like any other.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from twinrun.base.errors import UnreadableError
from twinrun.sources.entries import Entry, Refusal, Refused, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

MASKED = -9999.0
"""Servers write this, or less, for a log-probability that they did not measure."""
_Byte = Annotated[int, Meta(ge=0, le=255)]
_RANDOM_ID = re.compile(r"(chatcmpl-|cmpl-)?[0-9A-Za-z-]{24,}")
_BETWEEN_RECORDS = re.compile(r"\s*")
_TOKEN_ID = re.compile(r"token_id:(\d+)")


class Token(Struct, omit_defaults=True, gc=False):
    text: str
    logprob: float | None
    """None for a NaN, and for the first token of an echoed prompt."""
    id: int | None = None
    bytes: list[_Byte] | None = None
    top: "list[Token]" = []
    """The likeliest tokens at its position, best first."""


class Answer(Struct, omit_defaults=True):
    text: str
    tokens: list[Token] | None = None
    """None without log-probabilities."""
    finish_reason: str | None = None
    forced: bool = False
    """The tokens were given, and the model only scored them."""


def pack(answer: Answer) -> Array:
    return np.frombuffer(msgspec.json.encode(answer), np.uint8)


def unpack(array: Array) -> Answer:
    """Raises msgspec.DecodeError for an array that `pack` did not make."""
    return msgspec.json.decode(array.tobytes(), type=Answer)


def read(file: InputFile) -> list[Entry]:
    """One entry an answer, under its request's id; or `prompt-N`, where the server made the ids."""
    records = list(_records(file.source.text()))
    if not records:
        raise Refusal("it holds no answers. Check that the job finished.")
    keys = _keys(records)
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise Refusal(f"the id '{repeated[0]}' occurs twice. Give each request its own custom_id.")
    entries: list[Entry] = []
    for key, record in zip(keys, records, strict=True):
        try:
            answers = parse_response(_body(record))
        except UnreadableError as error:
            entries.append(Refused(key, str(error)))
            continue
        for number, answer in enumerate(answers):
            name = f"{key}.{number}" if len(answers) > 1 else key
            entries.append(Tensor.from_array(pack(answer), key=name))
    return entries


def _records(text: str) -> Iterator[dict[str, Any]]:
    """JSON objects, one after another or in a list. Python's own writer spells NaN as a word."""
    decoder, at = json.JSONDecoder(), 0
    while (blank := _BETWEEN_RECORDS.match(text, at)) and blank.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, blank.end())
        except json.JSONDecodeError as error:
            raise damaged(f"line {error.lineno} is cut short, or is not JSON") from None
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise Refusal("it holds values that are not responses. Save one response a line.")
            yield record


def _keys(records: list[dict[str, Any]]) -> list[str]:
    ids = [str(record.get("id") or "") for record in records]
    chosen = all(ids) and len(set(ids)) == len(ids) and not all(map(_RANDOM_ID.fullmatch, ids))
    return [
        str(record.get("custom_id", ids[number] if chosen else f"prompt-{number}"))
        for number, record in enumerate(records)
    ]


def _body(record: dict[str, Any]) -> Any:
    response = record.get("response") or record
    response = response if isinstance(response, dict) else {}
    body, status = response.get("body", response), response.get("status_code", 200)
    error = record.get("error") or (isinstance(body, dict) and body.get("error"))
    if error or status != 200:
        cause = error.get("message", error) if isinstance(error, dict) else error
        cause = str(cause or f"status {status}")[:200].rstrip(".")
        raise UnreadableError(f"the request failed ({cause}). Send it again.")
    return body


class _Logprob(Struct, gc=False):
    token: str
    logprob: float | None
    id: int | None = None
    bytes: list[_Byte] | None = None
    top_logprobs: "list[_Logprob] | None" = None


class _Logprobs(Struct):
    """Chat's layout is `content`. Servers use either at either endpoint."""

    content: list[_Logprob] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Message(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(Struct):
    index: int = 0
    text: str | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    forced: bool = False
    token_ids: list[int] | None = None


class _Response(Struct):
    choices: list[_Choice]


def parse_response(body: Any) -> list[Answer]:
    """The answer of each choice. Raises UnreadableError."""
    try:
        choices = sorted(msgspec.convert(body, _Response).choices, key=lambda choice: choice.index)
        if not choices:
            raise ValueError("it has no choices")
        answers = [_answer(choice) for choice in choices]
        msgspec.json.encode(answers)  # Refuses half of a surrogate pair.
    except (msgspec.ValidationError, ValueError) as error:
        raise UnreadableError(
            f"it is not a chat or completion response ({error}). "
            "Save each response whole, without streaming."
        ) from None
    return answers


def _answer(choice: _Choice) -> Answer:
    if (reason := choice.finish_reason) in ("abort", "error"):
        raise UnreadableError(f"the request failed (finish_reason '{reason}'). Send it again.")
    tokens = _tokens(choice.logprobs)
    if tokens and len(ids := choice.token_ids or ()) == len(tokens):
        tokens = [replace(token, id=number) for token, number in zip(tokens, ids, strict=True)]
    return Answer(_text(choice), tokens, reason, choice.forced)


def _text(choice: _Choice) -> str:
    if (message := choice.message) is None:
        if choice.text is None:
            raise ValueError("a choice has neither a message nor a text")
        return choice.text
    # A tool call's id is random.
    calls = (json.dumps(call.get("function"), sort_keys=True) for call in message.tool_calls or ())
    parts = (message.reasoning or message.reasoning_content, message.content, message.refusal)
    return "\n".join(filter(None, (*parts, *calls)))


def _tokens(logprobs: _Logprobs | None) -> list[Token] | None:
    if logprobs is None:
        return None
    entries = logprobs.content
    if not entries and logprobs.tokens:
        tops = logprobs.top_logprobs or [None] * len(logprobs.tokens)
        if not len(logprobs.tokens) == len(logprobs.token_logprobs) == len(tops):
            raise ValueError("its tokens and log-probabilities differ in number")
        entries = [
            _Logprob(text, value, top_logprobs=[_Logprob(*rival) for rival in (top or {}).items()])
            for text, value, top in zip(logprobs.tokens, logprobs.token_logprobs, tops, strict=True)
        ]
    return [_token(entry) for entry in entries] if entries else None


def _token(entry: _Logprob) -> Token:
    logprob = entry.logprob
    if logprob is not None:
        if logprob > 1e-3:
            raise ValueError(f"a log-probability is {logprob:g}, above 0: are these logits?")
        logprob = None if logprob != logprob else max(logprob, MASKED)
    top = [token for token in map(_token, entry.top_logprobs or ()) if token.logprob != MASKED]
    top.sort(key=lambda token: -(token.logprob or 0))
    # Placeholders of 0 would make every fork a tie.
    if sum(math.exp(token.logprob) for token in top if token.logprob is not None) > 1.5:
        raise ValueError("the probabilities of one position add up to more than 1")
    spelled = _TOKEN_ID.fullmatch(entry.token)
    return Token(entry.token, logprob, int(spelled[1]) if spelled else entry.id, entry.bytes, top)


def log_line(custom_id: str, answer: Answer) -> bytes:
    """One line of a batch output, which `read` reads back as the same answer."""

    def entry(token: Token) -> _Logprob:
        top = [entry(rival) for rival in token.top]
        return _Logprob(token.text, token.logprob, token.id, token.bytes, top)

    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": answer.text},
        "logprobs": answer.tokens and {"content": [entry(token) for token in answer.tokens]},
        "finish_reason": answer.finish_reason,
        **({"forced": True} if answer.forced else {}),
    }
    response = {"status_code": 200, "body": {"object": "chat.completion", "choices": [choice]}}
    return msgspec.json.encode({"custom_id": custom_id, "response": response}) + b"\n"
