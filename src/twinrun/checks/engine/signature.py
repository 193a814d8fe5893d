"""Holding every request and response to what the engine declares and the user expects."""

from collections.abc import Iterator, Sequence

import numpy as np

from twinrun.base.errors import suggestion
from twinrun.checks.engine.driving import is_text
from twinrun.checks.engine.slots import Arrays
from twinrun.contract import Criteria
from twinrun.report.engine import Expected, Profile, Shape, ShapePattern, SignatureCheck
from twinrun.runners import Signature
from twinrun.runners.feeding import is_float
from twinrun.runners.inputs import Sample
from twinrun.runners.protocol import show_shape
from twinrun.tensors.dtypes import Array, dtype_name, is_integer

_DEFAULT_SIZES = (1, 2, 3, 4)
Fault = tuple[str, str]
"""A key under which it is reported once, and its words."""


class SignatureInspector:
    def __init__(self, signature: Signature, expected: Expected, criteria: Criteria) -> None:
        self._signature = signature
        self._expected = expected
        self._criteria = criteria
        self._responses = 0
        self._faults: dict[str, str] = {}
        self._unconfirmed: list[str] = []
        self._check_precision()
        self._check_profiles()

    def batch_sizes(self, asked: Sequence[int] | None) -> dict[int, str | None]:
        """The sizes to try, each with the reason why the engine cannot take it, if any."""
        if asked is None:
            allowed = [size for size in _DEFAULT_SIZES if not self._size_problem(size)]
            return dict.fromkeys(allowed or [self._signature.min_batch or 1])
        sizes = {size: self._size_problem(size) for size in asked}
        for size, problem in sizes.items():
            if problem:
                self._faults[f"batch {size}"] = f"batch {size} is {problem}"
        return sizes

    def watch(self, samples: Sequence[Sample], request: Arrays, response: Arrays) -> None:
        self._responses += 1
        run = str(samples[0]) if len(samples) == 1 else f"a batch of {len(samples)}"
        faults = [
            *self._against_declared(request, response, run),
            *self._against_expected([*request.items(), *response.items()], run),
            *self._against_profiles(request),
            *self._not_finite(response, run),
        ]
        for key, words in faults:
            self._faults.setdefault(key, words)

    def result(self, *, finished: bool) -> SignatureCheck:
        return SignatureCheck(
            finished=finished,
            responses=self._responses,
            faults=list(self._faults.values()),
            unconfirmed=self._unconfirmed,
            precision_unknown=bool(self._expected.precision and not self._signature.precision),
        )

    def _size_problem(self, size: int) -> str | None:
        limits = [("the engine's", self._signature.min_batch, self._signature.max_batch)]
        for least, _, most in self._expected.profiles.values():
            limits.append(("the expected profile's", least[0], most[0]))
        for owner, smallest, largest in limits:
            if largest is not None and size > largest:
                return f"above {owner} limit of {largest}"
            if smallest is not None and size < smallest:
                return f"below {owner} minimum of {smallest}"
        return None

    def _check_precision(self) -> None:
        wanted, actual = self._expected.precision, self._signature.precision
        if wanted and actual is None:
            self._unconfirmed.append(f"precision {wanted}")
        elif wanted and actual and not actual.startswith(wanted):
            self._faults["precision"] = f"the precision is {actual}, not the expected {wanted}"

    def _check_profiles(self) -> None:
        built = {each.name: each.profile for each in self._signature.inputs}
        limit = self._signature.max_batch
        for name, wanted in self._expected.profiles.items():
            if profile := built.get(name):
                if profile != wanted:
                    self._faults[f"profile {name}"] = (
                        f"the profile of '{name}' is {_show_profile(profile)}, "
                        f"not the expected {_show_profile(wanted)}"
                    )
            elif limit is not None and limit != wanted.max[0]:
                self._faults[f"profile {name}"] = (
                    f"the engine takes batches up to {limit}, and the expected profile of "
                    f"'{name}' up to {wanted.max[0]}"
                )
            else:
                self._unconfirmed.append(f"profile of '{name}'")

    def _against_declared(self, request: Arrays, response: Arrays, run: str) -> Iterator[Fault]:
        for declared in self._signature.inputs:
            sent = request.get(declared.name)
            if sent is not None and not _has_dtype(sent, declared.dtype):
                words = f"is declared {declared.dtype}, but the request was {sent.dtype}"
                if is_float(declared.dtype) and is_float(dtype_name(sent.dtype)):
                    words += "; try --cast-inputs"
                yield f"sent {declared.name}", f"input '{declared.name}' {words}"
        for declared in self._signature.outputs:
            output, array = f"output '{declared.name}'", response.get(declared.name)
            if array is None:
                yield f"absent {output}", f"{output} is declared, but did not come back for {run}"
                continue
            if not _has_dtype(array, declared.dtype):
                words = f"is declared {declared.dtype}, but the response was {array.dtype}"
                yield f"dtype {output}", f"{output} {words}"
            if declared.shape is not None and not _fits(array.shape, declared.shape):
                words = (
                    f"is declared {show_shape(declared.shape)}, but is {show_shape(array.shape)}"
                )
                yield f"shape {output}", f"{output} {words} for {run}"
        if declared_names := {declared.name for declared in self._signature.outputs}:
            for name in sorted(response.keys() - declared_names):
                yield f"extra {name}", f"output '{name}' came back, but is not declared"

    def _against_expected(self, arrays: list[tuple[str, Array]], run: str) -> Iterator[Fault]:
        shapes = {name: array.shape for name, array in arrays}
        for name, wanted in self._expected.shapes.items():
            if name not in shapes:
                words = f"no input or output has the expected name '{name}'"
                yield f"expected {name}", f"{words}. {suggestion(name, shapes)}"
            elif not _fits(shapes[name], wanted):
                words = f"is {show_shape(shapes[name])}, not the expected {show_shape(wanted)}"
                yield f"expected {name}", f"for {run}, '{name}' {words}"

    def _against_profiles(self, request: Arrays) -> Iterator[Fault]:
        for name, profile in self._expected.profiles.items():
            if name not in request:
                words = f"the expected profile is for '{name}', and no input has that name"
                yield f"outside {name}", f"{words}. {suggestion(name, request)}"
            elif not profile.holds(request[name].shape):
                words = f"outside the expected profile {_show_profile(profile)}"
                yield f"outside {name}", f"'{name}' is {show_shape(request[name].shape)}, {words}"

    def _not_finite(self, response: Arrays, run: str) -> Iterator[Fault]:
        contract = self._criteria.contract
        for name, array in response.items():
            excused = contract.rule_at(contract.rule_index(name)).equal_nan
            if (
                excused
                or not self._criteria.selects(name)
                or not (count := count_not_finite(array))
            ):
                continue
            kind = "NaN" if np.isnan(array).any() else "infinite"
            words = f"output '{name}' is {kind} at {count:,} of {array.size:,} elements for {run}"
            advice = "" if kind == "NaN" else ". If that is a mask, give it a rule with equal_nan"
            yield f"finite {name}", words + advice


def count_not_finite(array: Array) -> int:
    if is_text(array) or is_integer(dtype_name(array.dtype)):
        return 0
    return array.size - int(np.count_nonzero(np.isfinite(array)))


def _has_dtype(array: Array, declared: str | None) -> bool:
    names = ("string", "bytes", "object") if is_text(array) else (dtype_name(array.dtype),)
    return declared is None or declared.lower() in names


def _fits(shape: Shape, pattern: ShapePattern) -> bool:
    sizes = zip(shape, pattern, strict=True)
    return len(shape) == len(pattern) and all(wanted in (None, size) for size, wanted in sizes)


def _show_profile(profile: Profile) -> str:
    return ",".join("x".join(map(str, shape)) for shape in profile)
