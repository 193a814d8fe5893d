"""Sending prompts to a language model's server. A batch is that many requests at once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.driving import Driver
from twinrun.checks.engine.slots import Arrays, Single, SlotOutputs
from twinrun.contract import Criteria, Rule
from twinrun.runners.inputs import Sample
from twinrun.runners.inputs.prompts import prompt_of
from twinrun.runners.language_model import ANSWER, LanguageModel
from twinrun.runners.setup import EngineSetup
from twinrun.sources.formats.generations import pack, unpack


class PromptDriver(Driver):
    def __init__(self, name: str, model: LanguageModel, setup: EngineSetup) -> None:
        super().__init__(name, model, setup)
        self._model = model

    def run(self, samples: Sequence[Sample], beside: Sequence[Sample] = ()) -> Arrays:
        (sample,) = samples
        response = self._model.run(sample.arrays)
        self.watch(samples, {}, response)
        return response

    def together(
        self, members: Sequence[Single], constants: set[str], beside: Sequence[Single] = ()
    ) -> SlotOutputs:
        samples = [member.sample for member in members]
        with ThreadPoolExecutor(len(samples)) as threads:
            responses = list(threads.map(self._model.run, (each.arrays for each in samples)))
        for sample, response in zip(samples, responses, strict=True):
            self.watch([sample], {}, response)
        return SlotOutputs({}, responses)

    def forced(self, sample: Sample, given: Arrays) -> Arrays | None:
        """Another model's answer with this one's log-probabilities, if the server can tell them."""
        answer = self._model.score(prompt_of(sample.arrays), unpack(given[ANSWER]))
        return None if answer is None else {ANSWER: pack(answer)}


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
