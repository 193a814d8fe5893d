import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import click

from twinrun.cli.console import progress_bar
from twinrun.cli.options import PATH, Judging, judging_options, stack

_LONGEST_RANGE = 1_000_000


def _parsed(metavar: str, example: str, parse: Callable[[str], Any]) -> dict[str, Any]:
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


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.split("[xX,]", text)))


def _size(text: str) -> tuple[int, ...]:
    sides = _shape(text)
    return sides * 2 if len(sides) == 1 else sides


def _named(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise ValueError
    return name, value


def _named_pattern(text: str) -> tuple[str, tuple[int, ...]]:
    name, pattern = _named(text)
    return name, _shape(re.sub(r"(?<![^xX,])[?*BN](?![^xX,])", "-1", pattern))


def _named_profile(text: str) -> tuple[str, list[tuple[int, ...]]]:
    name, shapes = _named(text)
    return name, [_shape(shape) for shape in shapes.split(",")]


_LIST = _parsed("LIST", "1,2,4 or 1-4", _whole_numbers)
_TRIPLE = _parsed("X[,X,X]", "0.485,0.456,0.406", lambda text: tuple(map(float, text.split(","))))

_input_options = stack(
    click.option(
        "--inputs", type=PATH, required=True, help="A video, or a folder of images or of tensors."
    ),
    click.option("--frames", **_LIST, help="Only these samples, counted from 0. Default: all."),
    click.option(
        "--start", type=float, metavar="SECONDS", help="Count a video's frames from here."
    ),
    click.option("--fps", type=float, metavar="RATE", help="Sample a video at this rate."),
    click.option("--size", **_parsed("HxW", "576x576", _size), help="Resize pictures."),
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
_expectation_options = stack(
    click.option("--expect-precision", metavar="NAME", help="Such as fp16 or int8."),
    click.option(
        "--expect-profile",
        **_parsed("INPUT=MIN,OPT,MAX", "input=1x3x64x64,4x3x64x64,4x3x64x64", _named_profile),
        multiple=True,
        help="The shapes that the engine was built for. Repeatable.",
    ),
    click.option(
        "--expect-shape",
        **_parsed("NAME=SHAPE", "dets=Bx300x4", _named_pattern),
        multiple=True,
        help="Of an input or output, such as dets=Bx300x4; B is any size. Repeatable.",
    ),
)


@click.command(short_help="Check a rebuilt engine: old against new, and every batch size.")
@click.argument("candidate")
@click.option("--baseline", metavar="ENGINE", help="The old engine, to compare frame by frame.")
@click.option("--batches", **_LIST, help="Default: 1,2,3,4, as far as the engine takes them.")
@_input_options
@_expectation_options
@click.option("--save", type=PATH, metavar="DIR", help="Keep the outputs, for twinrun compare.")
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="For a server's answer. Default: 60."
)
@judging_options
def command(judging: Judging, **options: Any) -> None:
    """Check CANDIDATE's signature, run it twice, compare it with the baseline, and batch it.

    \b
    An engine is one of:
      model.onnx  openvino:model.onnx  model.xml  model.pt2  model.engine  model.plan
      http://host:port/v2/models/NAME  grpc://host:port/NAME  python:module:callable

    \b
    Examples:
      twinrun engine model.onnx --inputs samples --atol 1e-5
      twinrun engine new.engine --baseline old.engine --contract detector.toml \\
          --inputs clip.mp4 --frames 20,80,160 --size 576x576
    """
    from twinrun.checks.engine import Request, check_engine, make_expected
    from twinrun.runners import DEFAULT_TIMEOUT, engine_file
    from twinrun.runners.inputs import Preprocessing

    function = options["preprocess"] and f"python:{options['preprocess']}"
    loaded = filter(None, [options["candidate"], options["baseline"], function])
    judging.protect(*map(engine_file, loaded))
    keys = ("size", "mean", "std", "channels", "layout", "dtype")
    if steps := {key: value for key in keys if (value := options.pop(key)) is not None}:
        if options["preprocess"]:
            raise click.UsageError("--preprocess replaces --size, --mean and the like. Give one.")
        options["preprocess"] = Preprocessing(**steps)
    if options["timeout"] is None:
        options["timeout"] = DEFAULT_TIMEOUT
    expected = make_expected(
        options.pop("expect_precision"),
        dict(options.pop("expect_profile")),
        dict(options.pop("expect_shape")),
    )
    request = Request(expected=expected, **options)
    # A model that prints must not spoil the report on stdout.
    with redirect_stdout(sys.stderr), progress_bar("running frames") as progress:
        report = check_engine(request, judging.criteria, progress)
    judging.deliver(report)
