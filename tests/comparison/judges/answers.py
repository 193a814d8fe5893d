"""Logs of answers, written the ways that servers write them."""

import json
import math

LIKELY = (0.9, 0.06, 0.02)


def step(*tokens, shares=LIKELY):
    """One position: its tokens with their probabilities. The first is chosen."""
    names = [*tokens, " x", " y"][: len(shares)]
    top = [{"token": t, "logprob": math.log(p)} for t, p in zip(names, shares, strict=True)]
    return top[0] | {"top_logprobs": top}


def steps(text):
    return [step(f" {word}") for word in text.split()]


def chat(content, finish="stop", text=None):
    text = "".join(each["token"] for each in content) if text is None else text
    choice = {"message": {"content": text}, "logprobs": {"content": content}}
    return {"choices": [choice | {"finish_reason": finish}]}


def completion(content):
    logprobs = {
        "tokens": [each["token"] for each in content],
        "token_logprobs": [each["logprob"] for each in content],
        "top_logprobs": [{t["token"]: t["logprob"] for t in e["top_logprobs"]} for e in content],
    }
    return {"choices": [{"text": "".join(logprobs["tokens"]), "logprobs": logprobs}]}


def bare(text):
    return {"choices": [{"message": {"content": text}, "logprobs": None}]}


def record(number, body):
    return {"custom_id": f"prompt-{number}", "response": {"status_code": 200, "body": body}}


def write_lines(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def write_log(path, *bodies):
    return write_lines(path, [record(number, body) for number, body in enumerate(bodies)])
