"""A candidate's distance from the baseline, against the baseline's distance from itself."""

from msgspec import Struct


class RowNoise(Struct, frozen=True):
    ratio: float | None


class NoiseFindings(Struct, frozen=True):
    runs: list[str]
