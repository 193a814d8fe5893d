"""The `contract` object of a classic chunk report."""

from typing import Any

import msgspec

from twinrun.contract.table import ContractTable, Limit

SECTIONS = ("latent", "pixels_normalized_minus1_plus1")


class _ClassicLatent(ContractTable, frozen=True):
    atol: Limit
    rtol: Limit
    relative_l2: Limit = msgspec.field(name="relative_l2_max")


class _ClassicPixels(ContractTable, frozen=True):
    max_abs: Limit
    rmse: Limit


class ClassicContract(ContractTable, frozen=True):
    latent: _ClassicLatent
    pixels: _ClassicPixels = msgspec.field(name="pixels_normalized_minus1_plus1")
    scope: str | None = None

    def rules(self) -> list[dict[str, Any]]:
        levels = {"from": [0, 255], "to": [-1, 1], "floats": "as-is"}
        latent, pixels = msgspec.structs.asdict(self.latent), msgspec.structs.asdict(self.pixels)
        return [
            {"match": "*latent_*", "kind": "latent", "finite": True, **latent},
            {"match": "*pixels_*", "kind": "pixels", "finite": True, "rescale": levels, **pixels},
        ]
