"""A stand-in for an OpenAI-compatible server, around a model that is a table of logits."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

WORDS = [f" {letter}" for letter in "abcdefgh"]


def table():
    """The logits after each token: the next letter leads, but after `c`, `d` and `e` nearly tie."""
    logits = 6 * np.roll(np.eye(8), 1, axis=1) + np.linspace(0, 0.7, 8)
    logits[2, 4] = logits[2, 3] - 0.01
    return logits


def tipped():
    """Within rounding of `table`, on the other side of its tie."""
    logits = table()
    logits[2, 4] += 0.02
    return logits


class ChatModel:
    def __init__(self, logits=None, owner="llamacpp", names=("m",)):
        self.logits, self.owner, self.names = table() if logits is None else logits, owner, names
        self.requests = []

    def reply(self, path, body):
        """A status, a JSON body, and perhaps headers."""
        if path == "/v1/models":
            return 200, {"data": [{"id": name, "owned_by": self.owner} for name in self.names]}
        prompt = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
        ids = prompt if isinstance(prompt, list) else [ord(letter) % 8 - 1 for letter in prompt[-1]]
        opening = list(ids)
        for _ in range(body["max_tokens"]):
            ids = [*ids, int(self.logits[ids[-1]].argmax())]
        first = 1 if body.get("echo") else len(opening)
        steps = [self.step(ids[at - 1], ids[at]) for at in range(first, len(ids))]
        text = "".join(step["token"] for step in steps)
        choice = {"finish_reason": "length", "token_ids": ids[len(opening) :]}
        if "messages" in body:
            choice |= {"message": {"content": text}, "logprobs": {"content": steps}}
        else:
            choice |= {"text": text, "logprobs": _as_lists(steps, body.get("echo"))}
        return 200, {"choices": [choice], "prompt_token_ids": opening}

    def step(self, before, token):
        values = self.logits[before] - np.logaddexp.reduce(self.logits[before])
        top = [{"token": WORDS[at], "logprob": values[at]} for at in np.argsort(-values)[:5]]
        return {"token": WORDS[token], "logprob": values[token], "top_logprobs": top}


def _as_lists(steps, echo):
    tops = [{each["token"]: each["logprob"] for each in step["top_logprobs"]} for step in steps]
    return {
        "tokens": ["first"] * bool(echo) + [step["token"] for step in steps],
        "token_logprobs": [None] * bool(echo) + [step["logprob"] for step in steps],
        "top_logprobs": [None] * bool(echo) + tops,
    }


@contextmanager
def serving(model):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            model.requests.append((self.path, body, self.headers["Authorization"]))
            status, document, *headers = model.reply(self.path, body)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
