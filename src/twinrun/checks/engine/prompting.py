"""Sending prompts to a language model. For a server, a batch is that many requests at once."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.driving import Driver
from twinrun.checks.engine.slots import Arrays, Single, SlotOutputs
from twinrun.contract import Criteria, Rule
from twinrun.runners.inputs import Sample
from twinrun.runners.inputs.prompts import prompt_of
from twinrun.runners.keys import key_for
from twinrun.runners.language_model import ServedModel
from twinrun.runners.setup import EngineSetup
from twinrun.runners.transformers_model import TransformersModel
from twinrun.sources.formats.generations import pack, unpack

ANSWER = "answer"
"""The name of a language model's one output."""
_DEFAULT_MAX_TOKENS = 64


def open_model(
    name: str, setup: EngineSetup, max_tokens: int | None
) -> ServedModel | TransformersModel:
    max_tokens = max_tokens or _DEFAULT_MAX_TOKENS
    if name.startswith("transformers:"):
        return TransformersModel(name.removeprefix("transformers:"), max_tokens)
    return ServedModel(name, key_for(name, setup.api_key_env), setup.timeout, max_tokens)


class PromptDriver(Driver):
    def __init__(self, name: str, model: ServedModel | TransformersModel) -> None:
        super().__init__(name, model.signature)
        self._model = model

    def alone(self, sample: Sample) -> Arrays:
        return self._ask([sample])[0]

    def together(
        self, members: Sequence[Single], constants: set[str], beside: Sequence[Single] = ()
    ) -> SlotOutputs:
        return SlotOutputs({}, self._ask([member.sample for member in members]))

    def forced(self, sample: Sample, given: Arrays) -> Arrays | None:
        """Another model's answer with this one's log-probabilities, if it can tell them."""
        answer = self._model.score(prompt_of(sample.arrays), unpack(given[ANSWER]))
        return None if answer is None else {ANSWER: pack(answer)}

    def _ask(self, samples: Sequence[Sample]) -> list[Arrays]:
        answers = self._model.answer([prompt_of(sample.arrays) for sample in samples])
        responses = [{ANSWER: pack(answer)} for answer in answers]
        for sample, response in zip(samples, responses, strict=True):
            self.watch([sample], {}, response)
        return responses


def for_answers(criteria: Criteria) -> Criteria:
    """Answers have one rule, whose judge is `generations`."""
    rules = criteria.contract.rules or (Rule(judge="generations"),)
    if len(rules) > 1 or rules[0].judge != "generations" or criteria.include or criteria.exclude:
        raise TwinrunError(
            "a language model's answers are judged by their log-probabilities. Give no limits, or "
            'a contract of one rule with judge = "generations". --frames chooses among the prompts.'
        )
    rule = msgspec.structs.replace(rules[0], match="*")
    return replace(criteria, contract=msgspec.structs.replace(criteria.contract, rules=(rule,)))
