"""A tiny language model, which logs greedy answers as an OpenAI-compatible server would.

usage: python storyteller.py FOLDER

It writes the answers of three builds: float32, bfloat16, and one whose cache is a token behind.
"""

import json
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

TEXT = """the old keeper lit his lamp and watched a dark sea until morning came .
the old keeper lit his lamp and counted every ship that passed by .
a young fox crossed our garden and slept under some tall grass .
one cold night two boats left harbour with nets full of holes .
a young fox crossed our road before anyone woke ."""
PROMPTS = ("the old", "a young", "one cold")
TOKENS = TEXT.split()
WORDS = sorted(set(TOKENS))


def train() -> NDArray[np.float32]:
    """A table of logits for each of the last two words of the context."""
    ids, counts = [WORDS.index(word) for word in TOKENS], np.zeros((2, len(WORDS), len(WORDS)))
    for back in (1, 2):
        np.add.at(counts[back - 1], (ids[:-back], ids[back:]), 1)
    noise = np.random.default_rng(2).normal(0, 0.0003, counts.shape)
    return np.asarray(np.log(counts + 0.02) + noise, np.float32)


def answer(tables: NDArray[Any], prompt: str, lag: int) -> dict[str, Any]:
    context = [WORDS.index(word) for word in f". {prompt}".split()]
    content: list[dict[str, Any]] = []
    while len(content) < 12 and WORDS[context[-1]] != ".":
        logits = (tables[0, context[-1]] + tables[1, context[-2 - lag]]).astype(np.float64)
        logprobs = logits - np.log(np.exp(logits).sum())
        best = np.argsort(-logprobs, kind="stable")[:5]
        top = [{"token": f" {WORDS[each]}", "logprob": logprobs[each]} for each in best]
        content.append({**top[0], "top_logprobs": top})
        context.append(int(best[0]))
    message = {"role": "assistant", "content": "".join(token["token"] for token in content)}
    return {"choices": [{"message": message, "logprobs": {"content": content}}]}


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    tables = train()
    builds = {"fp32": (tables, 0), "bf16": (tables.astype(ml_dtypes.bfloat16), 0)}
    for name, (weights, lag) in (builds | {"stale_cache": (tables, 1)}).items():
        records = (
            {"custom_id": f"prompt-{number}", "response": {"body": answer(weights, prompt, lag)}}
            for number, prompt in enumerate(PROMPTS)
        )
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
