"""What a reader finds in one file, and how it declines."""

from msgspec import Struct
from msgspec.structs import replace

from twinrun.base.errors import UnreadableError
from twinrun.tensors.tensor import Skipped, Tensor

UNORDERED = "it is a set of tensors, which have no names or order to pair by. Use a list."


class Refusal(Exception):
    """The cause and the next step. Whoever catches it adds the file's name."""

    def naming(self, subject: str) -> UnreadableError:
        return UnreadableError(f"cannot read {subject}: {self}")


def damaged(cause: str) -> Refusal:
    return Refusal(f"{cause}. Copy or write the file again.")


def cut_short(what: str, needed: int, present: int) -> Refusal:
    return damaged(f"it is cut short: {what} needs {needed:,} bytes, and there are {present:,}")


def no_values(cause: str) -> Refusal:
    return Refusal(f"it holds no values: {cause}. Save real values, or use --exclude.")


class Refused(Struct, frozen=True):
    """One tensor that gives no values, in a file whose others may."""

    key: str
    reason: str


class Text(Struct, frozen=True):
    """A string or a setting beside the tensors. It is named if it differs, and never judged."""

    key: str
    value: str


Entry = Tensor | Refused | Text | Skipped


def rekeyed(entry: Entry, key: str) -> Entry:
    return replace(entry, key=key)
