import re
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from twinrun.cli.console import progress_bar
from twinrun.cli.engine_options import (
    NUMBER_LIST,
    input_options,
    parse_named,
    parse_shape,
    parsed,
    runtime_options,
    take_setup,
)
from twinrun.cli.options import PATH, Judging, judging_options, stack


def _named_pattern(text: str) -> tuple[str, tuple[int, ...]]:
    name, pattern = parse_named(text)
    return name, parse_shape(re.sub(r"(?<![^xX,])[?*BN](?![^xX,])", "-1", pattern))


def _named_profile(text: str) -> tuple[str, list[tuple[int, ...]]]:
    name, shapes = parse_named(text)
    return name, [parse_shape(shape) for shape in shapes.split(",")]


_expectation_options = stack(
    click.option("--expect-precision", metavar="NAME", help="Such as fp16 or int8."),
    click.option(
        "--expect-profile",
        **parsed("INPUT=MIN,OPT,MAX", "input=1x3x64x64,4x3x64x64,4x3x64x64", _named_profile),
        multiple=True,
        help="The shapes that the engine was built for. Repeatable.",
    ),
    click.option(
        "--expect-shape",
        **parsed("NAME=SHAPE", "dets=Bx300x4", _named_pattern),
        multiple=True,
        help="Of an input or output, such as dets=Bx300x4; B is any size. Repeatable.",
    ),
)


@click.command(short_help="Check a rebuilt engine: old against new, and every batch size.")
@click.argument("candidate")
@click.option("--baseline", metavar="ENGINE", help="The old engine, to compare frame by frame.")
@click.option("--batches", **NUMBER_LIST, help="Default: 1,2,3,4, as far as the engine takes them.")
@input_options()
@_expectation_options
@click.option("--save", type=PATH, metavar="DIR", help="Keep the outputs, for twinrun compare.")
@runtime_options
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
    from twinrun.checks.engine import EngineRequest, check_engine, make_expected

    setup = take_setup(options, judging)
    expected = make_expected(
        options.pop("expect_precision"),
        dict(options.pop("expect_profile")),
        dict(options.pop("expect_shape")),
    )
    request = EngineRequest(setup=setup, expected=expected, **options)
    # A model that prints must not spoil the report on stdout.
    with redirect_stdout(sys.stderr), progress_bar("running frames") as progress:
        report = check_engine(request, judging.criteria, progress)
    judging.deliver(report)
