"""Prompts for a language model: one a line, as text or as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.runners.inputs.sample import Sample
from twinrun.tensors.dtypes import Array

Prompt = str | list[dict[str, Any]]
"""Text, or the messages of a chat."""
_FORMS = 'Give a text file with one prompt a line, or JSONL with "prompt" or "messages".'


def read_prompts(path: Path) -> list[Sample]:
    """Each is named by its `custom_id` or `id`, or else `prompt-N`, counted from 0."""
    samples: dict[str, Sample] = {}
    for index, (number, name, prompt) in enumerate(_prompts(path)):
        name = f"prompt-{index}" if name is None else str(name)
        if name in samples:
            raise TwinrunError(f"{path}, line {number}: the id '{name}' is taken. Give another.")
        encoded = np.frombuffer(json.dumps(prompt).encode(), np.uint8)
        samples[name] = Sample(index, name, str(path), {"prompt": encoded})
    if not samples:
        raise TwinrunError(f"{path} holds no prompts. {_FORMS}")
    return list(samples.values())


def prompt_of(arrays: Mapping[str, Array]) -> Prompt:
    prompt: Prompt = json.loads(arrays["prompt"].tobytes())
    return prompt


def _prompts(path: Path) -> Iterator[tuple[int, object, Prompt]]:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise TwinrunError(f"cannot read {path}: {error.strerror}. {_FORMS}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise TwinrunError(f"{path} is not UTF-8 text. {_FORMS} Save it as UTF-8.")
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield (number, *_record(line, path, number)) if is_json else (number, None, line)


def _record(line: str, path: Path, number: int) -> tuple[object, Prompt]:
    try:
        record = json.loads(line)
    except ValueError:
        raise TwinrunError(
            f"{path}, line {number} is not one whole JSON object. {_FORMS}"
        ) from None
    # A batch request for OpenAI or vLLM holds the same keys in its `body`.
    match record.get("body", record) if isinstance(record, dict) else None:
        case {"messages": [dict(), *_] as messages}:
            return record.get("custom_id", record.get("id")), list(messages)
        case {"prompt": str(text)} if text:
            return record.get("custom_id", record.get("id")), text
    raise TwinrunError(f"{path}, line {number} holds no prompt. {_FORMS}")
