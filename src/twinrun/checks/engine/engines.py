"""Opening the engines of a check, and saying what their runs do and do not stand for."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

from twinrun.checks.engine.driving import Driver, TensorDriver
from twinrun.checks.engine.prompting import PromptDriver, open_model
from twinrun.checks.engine.request import EngineRequest
from twinrun.checks.engine.trials import mapped
from twinrun.contract import Contract
from twinrun.report.engine import Engine, Overflow
from twinrun.report.evidence import SkippedItem
from twinrun.runners import engine_file, engine_name, is_same_engine
from twinrun.runners.guard import one_line
from twinrun.runners.half_precision import first_overflow
from twinrun.runners.inputs import Sample


@dataclass
class Notes:
    """What every step may add to the report's fields of these names."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    skipped: list[SkippedItem] = field(default_factory=list)


class Engines:
    def __init__(
        self, request: EngineRequest, contract: Contract, notes: Notes, closer: ExitStack
    ) -> None:
        self._request, self._setup = request, request.setup
        self._contract, self._notes, self._closer = contract, notes, closer
        self._overflow: Overflow | None = None
        self.drivers: dict[str, Driver] = {}
        for (side, spec), (other, other_spec) in combinations(self._setup.engines.items(), 2):
            if is_same_engine(spec, other_spec):
                self._notes.warnings.append(f"the {other} and the {side} are the same engine")
                self._notes.caveats.append(f"the {side} is compared with itself")

    def open(self, side: str) -> Driver:
        setup, spec = self._setup, self._setup.engines[side]
        name = engine_name(spec)
        if self._request.language_model:
            model = open_model(name, setup, self._request.max_tokens)
            driver: Driver = PromptDriver(name, self._closer.enter_context(closing(model)))
        else:
            runner = self._closer.enter_context(closing(setup.open(spec)))
            rename = partial(mapped, contract=self._contract, side=side)
            driver = TensorDriver(name, runner, setup, rename)
        self.drivers[side] = driver
        self._notes.warnings += [f"{side}: {warning}" for warning in driver.signature.warnings]
        return driver

    def look_for_overflow(self, samples: Sequence[Sample]) -> None:
        """Where the candidate's float16 ran as float32, see whether it would have held."""
        candidate = self.drivers["candidate"]
        if not (isinstance(candidate, TensorDriver) and candidate.signature.widened):
            return
        self._notes.warnings.append(
            "This runtime computes float16 graphs in float32 on a CPU, so rounding and overflow on "
            "the real device may be worse. Run the candidate there, as FILE@DEVICE."
        )
        path = engine_file(candidate.name)
        if path.suffix.lower() != ".onnx":
            return
        requests = ((each.name, candidate.request(candidate.copies(each))) for each in samples)
        try:
            self._overflow = first_overflow(path, requests)
        except Exception as error:  # The runtime's own, for a graph with further outputs.
            self._notes.warnings.append(
                f"its nodes could not be checked for overflow: {one_line(error)}"
            )

    def describe(self, side: str) -> Engine | None:
        if side not in self._setup.engines:
            return None
        if side not in self.drivers:
            return Engine(name=engine_name(self._setup.engines[side]))
        engine = self.drivers[side].describe()
        engine.overflow = self._overflow if side == "candidate" else None
        return engine

    def unused_options(self) -> list[str]:
        """Those given for a provider, that no engine reports to be in force."""
        known = {key for driver in self.drivers.values() for key in driver.signature.options}
        return [key for key in self._setup.provider_options if key not in known]
