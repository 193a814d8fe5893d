"""The options that name engines and their samples, for `engine` and `locate`."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from twinrun.cli.options import RUN, Decorator, Judging, stack

if TYPE_CHECKING:
    from twinrun.runners.setup import EngineSetup

_LONGEST_RANGE = 1_000_000
_STEPS = ("size", "mean", "std", "channels", "layout", "dtype")
_SETUP_KEYS = (
    *("candidate", "baseline", "reference", "inputs", "frames", "start", "fps", "preprocess"),
    *("provider_options", "cast_inputs", "batch_axis", "pad", "pad_side", "api_key_env", "timeout"),
)


def parsed(metavar: str, example: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Settings for an option that `parse` reads. Its ValueError becomes a complaint."""

    def convert(text: str) -> Any:
        try:
            return parse(text.strip())
        except ValueError:
            raise click.BadParameter(f"{text!r} is not like {example}") from None

    return {"type": convert, "metavar": metavar}


def _whole_numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for item in text.split(","):
        first, dash, last = item.partition("-")
        span = range(int(first), int(last if dash else first) + 1)
        if not 0 < span.stop - span.start <= _LONGEST_RANGE:
            raise ValueError
        numbers += span
    return numbers


def parse_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.split("[xX,]", text)))


def _size(text: str) -> tuple[int, ...]:
    sides = parse_shape(text)
    return sides * 2 if len(sides) == 1 else sides


def named_option(
    *flags: str, metavar: str, example: str, parse: Callable[[str], Any] = str, help: str
) -> Decorator:
    """A repeatable `NAME=VALUE`."""

    def pair(text: str) -> tuple[str, Any]:
        # An option's value may hold `=`. Of an input, only the name can.
        name, _, value = text.partition("=") if parse is str else text.rpartition("=")
        if not name or not value:
            raise ValueError
        return name.strip(), parse(value.strip())

    settings = parsed(metavar, example, pair)
    return click.option(*flags, **settings, multiple=True, help=f"{help} Repeatable.")


NUMBER_LIST = parsed("LIST", "1,2,4 or 1-4", _whole_numbers)
_TRIPLE = parsed("X[,X,X]", "0.485,0.456,0.406", lambda text: tuple(map(float, text.split(","))))

_sample_options = stack(
    click.option(
        "--frames", **NUMBER_LIST, help="Only these samples, counted from 0. Default: all."
    ),
    click.option(
        "--start", type=float, metavar="SECONDS", help="Count a video's frames from here."
    ),
    click.option("--fps", type=float, metavar="RATE", help="Sample a video at this rate."),
    click.option("--size", **parsed("HxW", "576x576", _size), help="Resize pictures."),
    click.option("--mean", **_TRIPLE, help="Pictures become (pixel / 255 - mean) / std."),
    click.option("--std", **_TRIPLE, help="See --mean."),
    click.option("--channels", type=click.Choice(["rgb", "bgr"]), help="Default: rgb."),
    click.option("--layout", type=click.Choice(["nchw", "nhwc"]), help="Default: nchw."),
    click.option(
        "--input-dtype",
        "dtype",
        type=click.Choice(["float32", "float16", "uint8"]),
        help="Of preprocessed pictures. Default: float32.",
    ),
    click.option(
        "--preprocess",
        metavar="MODULE:FUNCTION",
        help="Your function from an RGB picture to the input, in place of the six options above.",
    ),
)
build_options = stack(
    click.option(
        "--cast-inputs",
        is_flag=True,
        help="Cast float inputs to the type that each engine declares.",
    ),
    named_option(
        "--batch-axis",
        metavar="NAME=AXIS",
        example="state=1",
        parse=int,
        help="For an input whose batch axis is not the first.",
    ),
    named_option(
        "--provider-option",
        "provider_options",
        metavar="KEY=VALUE",
        example="use_tf32=0",
        help="For ONNX Runtime's provider, such as use_tf32=0.",
    ),
)


def input_options(*, required: bool = True) -> Decorator:
    meaning = "A video, a folder of images or of tensors, or a file of prompts."
    inputs = click.option("--inputs", type=RUN, required=required, help=meaning)
    return stack(inputs, _sample_options)


def take_setup(options: dict[str, Any], judging: Judging) -> "EngineSetup":
    """Remove `candidate`, `baseline` and this module's options from a command's `options`."""
    from twinrun.runners import engine_file
    from twinrun.runners.setup import make_setup

    given = {key: value for key in _SETUP_KEYS if (value := options.pop(key, None)) is not None}
    function = given.get("preprocess") and f"python:{given['preprocess']}"
    loaded = filter(None, [*map(given.get, ("candidate", "baseline", "reference")), function])
    judging.protect(*map(engine_file, loaded))
    if steps := {key: value for key in _STEPS if (value := options.pop(key)) is not None}:
        if function:
            raise click.UsageError("--preprocess replaces --size, --mean and the like. Give one.")
        given["preprocess"] = steps
    return make_setup(**given)
