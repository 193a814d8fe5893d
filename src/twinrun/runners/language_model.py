"""A language model behind an OpenAI-compatible server, such as vLLM, SGLang or llama-server."""

import json
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from msgspec.structs import replace

from twinrun.base.errors import TwinrunError, UnreadableError, import_extra, suggestion
from twinrun.runners.guard import RefusalText, brief
from twinrun.runners.inputs.prompts import Prompt
from twinrun.runners.keys import key_header, without_key
from twinrun.runners.protocol import RefusedError, Signature
from twinrun.runners.retrying import ask, failure
from twinrun.sources.formats.generations import Answer, parse_response

_TOP = 5
"""The most rivals of a token that every server gives."""
_SERVERS = {"llamacpp": "llama-server", "vllm": "vLLM", "sglang": "SGLang", "system": "OpenAI"}
"""By the owner that each gives its models."""
_ECHOING = ("vllm", "sglang")
_GREEDY = {"temperature": 0, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_CACHE_WARNING = (
    "The server is of no known kind, so its prompt cache could not be turned off. A cached prompt "
    "takes other arithmetic than a new one: turn the cache off for this check."
)


class ServedModel:
    """Raises RefusedError or UnreachableError."""

    def __init__(self, address: str, key: str | None, timeout: float, max_tokens: int) -> None:
        self._httpx = import_extra("httpx", "llm", "reaching a language model's server")
        self._url, _, model = address.partition("#")
        self._key, self._timeout, self._max_tokens = key, timeout, max_tokens
        self._client = self._httpx.Client(
            base_url=self._url,
            headers=key_header(key),
            timeout=timeout,
            # A connection each: a batch must reach the server all at once.
            limits=self._httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=self._url.startswith("https:"),  # A proxy could read a key in plain HTTP.
        )
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._model, self._kind = self._find_model(model)
            on_failure.pop_all()
        self._takes_chat: bool | None = None
        self.signature = Signature(
            _SERVERS.get(self._kind, "an OpenAI-compatible server"),
            options={"model": self._model, "max_tokens": str(max_tokens)},
            warnings=() if self._kind in _SERVERS else (_CACHE_WARNING,),
        )

    def answer(self, prompts: Sequence[Prompt]) -> list[Answer]:
        """The greedy answers, with the likeliest tokens at each position, asked for all at once."""
        with ThreadPoolExecutor(len(prompts)) as threads:
            return list(threads.map(lambda p: self._generate(p, self._max_tokens)[0], prompts))

    def score(self, prompt: Prompt, given: Answer) -> Answer | None:
        """Teacher forcing: the tokens of `given` with this model's log-probabilities.

        None where the server does not offer it, or `given` is not in this model's vocabulary.
        """
        tokens = given.tokens or []
        ids = [token.id for token in tokens]
        if self._kind not in _ECHOING or not ids or None in ids:
            return None
        with suppress(RefusalText, RefusedError):
            if opening := self._generate(prompt, 1)[1]:
                request = {"prompt": [*opening, *ids], "echo": True, "logprobs": _TOP}
                echoed = self._complete("completions", request, 1)[0].tokens or []
                scored = echoed[len(opening) : len(opening) + len(ids)]
                # Servers spell a part of a character in many ways, so only whole ones can tell.
                if len(scored) == len(tokens) and all(
                    new.text == old.text or not (old.text.isascii() and old.text and new.text)
                    for old, new in zip(tokens, scored, strict=True)
                ):
                    same = zip(tokens, scored, strict=True)
                    forced = [replace(new, text=old.text, id=old.id) for old, new in same]
                    return replace(given, tokens=forced, forced=True)
        return None

    def close(self) -> None:
        self._client.close()

    def _find_model(self, wanted: str) -> tuple[str, str]:
        """The model's name, and the kind of its server."""
        try:
            listed = self._request("GET", "models")["data"]
            owners = {str(model["id"]): str(model.get("owned_by")) for model in listed}
        except (RefusalText, LookupError, TypeError) as error:
            if wanted:  # A gateway may serve models without listing them.
                return wanted, ""
            cause = error if isinstance(error, RefusalText) else "its answer is no list of models"
            raise TwinrunError(
                f"{self._url} does not list its models: {cause}. Check the port, or add #MODEL."
            ) from None
        if not wanted and len(owners) == 1:
            return owners.popitem()
        if wanted not in owners:
            problem = f"has no model '{wanted}'" if wanted else f"serves {len(owners)} models"
            raise TwinrunError(
                f"{self._url} {problem}. Name one as {self._url}#MODEL. "
                + suggestion(wanted, owners)
            )
        return wanted, owners[wanted]

    def _generate(self, prompt: Prompt, max_tokens: int) -> tuple[Answer, list[int] | None]:
        """Plain text is a user's message, or for a model with no chat template, text to go on."""
        refusal = None
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        routes: dict[bool, tuple[str, dict[str, Any]]] = {
            True: (
                "chat/completions",
                {"messages": messages, "logprobs": True, "top_logprobs": _TOP},
            ),
            False: ("completions", {"prompt": prompt, "logprobs": _TOP}),
        }
        for chat, (endpoint, request) in routes.items():
            if self._takes_chat in (None, chat) if isinstance(prompt, str) else chat:
                try:
                    result = self._complete(endpoint, request, max_tokens)
                except RefusalText as error:
                    refusal = refusal or error
                    continue
                self._takes_chat = chat
                self.signature.options["endpoint"] = endpoint
                return result
        raise RefusedError(f"{self._url} refused the prompt: {refusal}.")

    def _complete(
        self, endpoint: str, request: dict[str, Any], max_tokens: int
    ) -> tuple[Answer, list[int] | None]:
        """The answer, and the ids of the prompt's tokens if the server tells them."""
        settings = {"model": self._model, "max_tokens": max_tokens, **_GREEDY, **self._extras()}
        body = self._request("POST", endpoint, request | settings)
        try:
            answer = parse_response(body)[0]
        except UnreadableError as error:
            raise RefusedError(f"the answer of {self._url} cannot be read: {error}") from None
        if answer.text and not any(token.top for token in answer.tokens or ()):
            raise RefusedError(
                f"{self._url} ignores the request for top log-probabilities, without which "
                "rounding cannot be told from a fault. Serve the model with one that gives them, "
                "such as vLLM, SGLang or llama-server."
            )
        return answer, body.get("prompt_token_ids") or body["choices"][0].get("prompt_token_ids")

    def _extras(self) -> dict[str, Any]:
        """No prompt cache and no penalty. Other servers may refuse a field that they lack."""
        if self._kind in _ECHOING:
            salt = uuid.uuid4().hex
            return {"cache_salt": salt, "repetition_penalty": 1, "return_token_ids": True}
        return {"cache_prompt": False, "repeat_penalty": 1} if self._kind == "llamacpp" else {}

    def _request(self, method: str, endpoint: str, body: object = None) -> Any:
        return ask(lambda: self._send(method, endpoint, body), self._url, self._timeout)

    def _send(self, method: str, endpoint: str, body: object) -> Any:
        try:
            response = self._client.request(method, endpoint, json=body)
        except self._httpx.TimeoutException:
            raise TimeoutError from None
        except self._httpx.RequestError as error:
            raise ConnectionError(brief(without_key(str(error), self._key))) from None
        status, text = response.status_code, response.content.decode(errors="replace")
        if response.is_success:
            with suppress(ValueError):
                return json.loads(text)
            raise RefusalText("its answer is not JSON")
        reason = f"{brief(without_key(_reason(text), self._key))} (HTTP {status})".strip()
        pause = response.headers.get("retry-after", "")
        raise failure(
            status, reason, self._url, self._key, float(pause) if pause.isdecimal() else 0
        )


def _reason(text: str) -> str:
    """Each server has a place of its own for it."""
    try:
        found = json.loads(text)
    except ValueError:
        return text
    for key in ("error", "message", "detail"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return str(found)
