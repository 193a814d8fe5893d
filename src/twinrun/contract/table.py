"""What every table of a contract is made of."""

from typing import Annotated

from msgspec import Meta, Struct

Limit = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


class ContractTable(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Defaults are left out when encoded, so a key added later changes no stored digest."""
