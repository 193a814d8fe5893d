import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from twinrun.base.errors import UnreadableError
from twinrun.cli.console import complain, emit
from twinrun.cli.options import RUN, read_as_option
from twinrun.render.text import columns
from twinrun.render.wording.phrases import counted, figure, listed, printable

if TYPE_CHECKING:
    from twinrun.tensors.tensor import Tensor


@click.command(short_help="List the tensors in a file or folder.")
@click.argument("path", type=RUN)
@read_as_option
def command(path: Path | str, read_as: tuple[str, ...]) -> None:
    """List the tensors in PATH by the names that contracts match, with dtype, shape and range.

    \b
    Example:
      twinrun inspect runs/old
    """
    from twinrun.comparison.compare import as_rows
    from twinrun.comparison.pairing import in_listing_order
    from twinrun.contract import Criteria
    from twinrun.sources import collect
    from twinrun.sources.hints import parse_hint

    collection = as_rows(collect(path, [parse_hint(text) for text in read_as]), Criteria(), "path")
    errors = [item.message for item in collection.unreadable]
    table = [("name", "dtype", "shape", "range")]
    for tensor in in_listing_order(collection.tensors):
        try:
            values = _range_text(tensor) + (f"; {tensor.label}" if tensor.label else "")
            table.append((printable(tensor.name), tensor.dtype, str(list(tensor.shape)), values))
        except UnreadableError as error:
            errors.append(str(error))
    lines = [*columns(table, indent="")] if len(table) > 1 else []
    lines.append(counted(len(table) - 1, "tensor"))
    if collection.not_compared:
        lines.append(f"no tensors inside: {listed(collection.not_compared)}")
    emit("".join(f"{printable(line)}\n" for line in lines))
    for warning in collection.warnings:
        complain("warning", warning)
    for message in dict.fromkeys(errors):
        complain("error", message)
    sys.exit(2 if errors else 0)


def _range_text(tensor: "Tensor") -> str:
    from twinrun.checks.inspect.run import extent_of

    if tensor.dtype == "string":
        tensor.read()  # Finds any damage.
        return "text"
    extent = extent_of(tensor)
    parts = [] if extent.low is None else [f"{figure(extent.low, 4)} to {figure(extent.high, 4)}"]
    odd = {"NaN": extent.nans, "infinite": extent.infinities}
    parts += [f"{count:,} {kind}" for kind, count in odd.items() if count]
    return ", ".join(parts) or "empty"
