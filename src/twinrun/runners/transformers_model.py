"""A causal language model of the transformers library, in this process."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from twinrun.base.errors import TwinrunError
from twinrun.runners.guard import import_own, one_line
from twinrun.runners.inputs.prompts import Prompt, prompt_of
from twinrun.runners.protocol import RefusedError, Signature, weights_dtype
from twinrun.runners.user_code import import_callable, named_arrays
from twinrun.sources.formats.generations import MASKED, Answer, Token
from twinrun.tensors.dtypes import Array

_TOP = 5
"""As many rivals as a server gives, so that the two can be compared."""
_CACHES = ("cache", "past_key_values", "cache_params")
"""By version and kind of model, the name under which it returns its cache and takes it back."""
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


class TransformersModel:
    """`engine` asks it for answers. As a runner, which is what `locate` needs, it gives logits."""

    def __init__(self, reference: str, max_tokens: int = 1) -> None:
        """`module:name` of a model or a pipeline, or else a hub name or a folder, as float32."""
        library = import_own("transformers", "transformers", reference)
        self._torch = import_module("torch")
        self._name, self._max_tokens = f"transformers:{reference}", max_tokens
        library.logging.disable_progress_bar()
        try:
            if ":" in reference:
                found: Any = import_callable(reference)
            else:
                found = library.AutoModelForCausalLM.from_pretrained(reference, dtype="float32")
            is_pipeline = isinstance(found, library.Pipeline)
            self._model = model = found.model if is_pipeline else found
            if not hasattr(model, "generate") or model.config.is_encoder_decoder:
                raise TwinrunError(
                    f"{self._name} is a {type(model).__name__}, and no causal language model. "
                    "Load it with AutoModelForCausalLM, or give it tensors as python:MODULE:NAME."
                )
            load_tokenizer = library.AutoTokenizer.from_pretrained
            self._tokenizer = found.tokenizer if is_pipeline else load_tokenizer(model.name_or_path)
        except (OSError, ValueError) as error:
            raise TwinrunError(
                f"cannot load {self._name}: {one_line(error).removesuffix('.')}. Give a model's "
                "hub name or folder, or MODULE:NAME of a model or a text-generation pipeline."
            ) from None
        weights = ((str(w.dtype).removeprefix("torch."), w.numel()) for w in model.parameters())
        self.signature = Signature(
            f"transformers {library.__version__} on {model.device}",
            precision=weights_dtype(weights),
            options={"attention": str(model.config._attn_implementation)},
            warnings=("The model is in training mode. Call .eval() on it.",) * model.training,
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The last token goes through the cache, since decoding takes other paths than prefill."""
        tokens = self._tensor([self._encode(prompt_of(inputs))])
        logits: dict[str, Any] = {}
        cache: dict[str, Any] = {}
        with self._torch.no_grad():
            for step, part in (("prefill", tokens[:, :-1]), ("decode", tokens[:, -1:])):
                if part.numel():
                    result = self._model(input_ids=part, use_cache=True, **cache)
                    logits[step] = result.logits
                    held = dict(result.items())
                    cache = next(({name: held[name]} for name in _CACHES if name in held), {})
        return named_arrays(logits)

    def answer(self, prompts: Sequence[Prompt]) -> list[Answer]:
        """The greedy answers of one batch, which is padded on the left."""
        ends = self._model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        pad = self._tokenizer.pad_token_id or ends[0] or 0
        rows = [self._encode(prompt) for prompt in prompts]
        width = max(map(len, rows))
        result = self._call(
            self._model.generate,
            input_ids=self._tensor([[pad] * (width - len(row)) + row for row in rows]),
            attention_mask=self._tensor([[0] * (width - len(r)) + [1] * len(r) for r in rows]),
            pad_token_id=pad,
            max_new_tokens=self._max_tokens,
            output_logits=True,
            return_dict_in_generate=True,
            **_GREEDY,
        )
        answers = []
        for slot, ids in enumerate(result.sequences[:, width:].tolist()):
            kept = ids[: next((at + 1 for at, each in enumerate(ids) if each in ends), None)]
            text = self._tokenizer.decode(kept, skip_special_tokens=True)
            tokens = self._scored(kept, [step[slot] for step in result.logits])
            answers.append(Answer(text, tokens, "stop" if kept[-1] in ends else "length"))
        return answers

    def score(self, prompt: Prompt, given: Answer) -> Answer | None:
        """Teacher forcing: the tokens of `given` with this model's log-probabilities.

        None where `given` is not in this model's vocabulary.
        """
        ids = [token.id for token in given.tokens or () if token.id is not None]
        if not ids or self._tokenizer.decode(ids, skip_special_tokens=True) != given.text:
            return None
        opening = self._encode(prompt)
        logits = self._call(self._model, input_ids=self._tensor([opening + ids[:-1]])).logits
        return replace(given, tokens=self._scored(ids, logits[0, len(opening) - 1 :]), forced=True)

    def close(self) -> None:
        """The model belongs to the user."""

    def _encode(self, prompt: Prompt) -> list[int]:
        """Plain text is a user's message, or for a model with no chat template, text to go on."""
        if not self._tokenizer.chat_template:
            if not isinstance(prompt, str):
                raise RefusedError(f"{self._name} has no chat template. Give it plain prompts.")
            return list(self._tokenizer(prompt)["input_ids"])
        chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        encoded = self._call(
            self._tokenizer.apply_chat_template, chat, add_generation_prompt=True, return_dict=True
        )
        return list(encoded["input_ids"])

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with self._torch.no_grad():
                return function(*args, **kwargs)
        except Exception as error:
            raise RefusedError(f"{self._name} failed on a prompt: {one_line(error)}") from error

    def _tensor(self, rows: list[list[int]]) -> Any:
        return self._torch.tensor(rows, device=self._model.device)

    def _scored(self, ids: list[int], logits: Any) -> list[Token]:
        def token(number: int, logprobs: Any) -> Token:
            logprob = logprobs[number].clamp_min(MASKED)
            measured = None if logprob.isnan() else logprob.item()
            return Token(self._tokenizer.decode([number]), measured, number)

        tokens = []
        for number, step in zip(ids, logits, strict=False):
            logprobs = step.float().log_softmax(-1).cpu()
            top = [token(rival, logprobs) for rival in logprobs.topk(_TOP).indices.tolist()]
            tokens.append(replace(token(number, logprobs), top=top))
        return tokens
