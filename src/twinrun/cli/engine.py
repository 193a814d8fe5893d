import re
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from twinrun.cli.console import progress_bar
from twinrun.cli.engine_options import (
    NUMBER_LIST,
    build_options,
    input_options,
    named_option,
    parse_shape,
    take_setup,
)
from twinrun.cli.help import GroupedCommand
from twinrun.cli.options import PATH, Judging, judging_options, rename_option


def _pattern(text: str) -> tuple[int, ...]:
    return parse_shape(re.sub(r"(?<![^xX,])[?*BN](?![^xX,])", "-1", text))


def _key_variable(text: str) -> tuple[str, str]:
    host, _, variable = text.partition("=")
    if not (host and variable):  # The text may be a key, so it is not repeated.
        raise click.BadParameter("write it as HOST=VARIABLE, with the name of the key's variable")
    return host.strip(), variable.strip()


@click.command(
    cls=GroupedCommand, short_help="Check a rebuilt engine: old against new, and every batch size."
)
@click.argument("candidate")
@click.option("--baseline", metavar="ENGINE", help="The old engine, to compare sample by sample.")
@click.option("--batches", **NUMBER_LIST, help="Default: 1,2,3,4, as far as the engine takes them.")
@input_options()
@click.option("--expect-precision", metavar="NAME", help="Such as fp16 or int8.")
@named_option(
    "--expect-profile",
    metavar="INPUT=MIN,OPT,MAX",
    example="input=1x3x64x64,4x3x64x64,4x3x64x64",
    parse=lambda text: [parse_shape(shape) for shape in text.split(",")],
    help="The shapes that the engine was built for.",
)
@named_option(
    "--expect-shape",
    metavar="NAME=SHAPE",
    example="dets=Bx300x4",
    parse=_pattern,
    help="Of an input or output, such as dets=Bx300x4; B is any size.",
)
@click.option("--save", type=PATH, metavar="DIR", help="Keep the outputs, for twinrun compare.")
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="For a server's answer. Default: 60."
)
@click.option(
    "--api-key-env",
    type=_key_variable,
    metavar="HOST=VARIABLE",
    multiple=True,
    help="The environment variable that holds this server's key. Repeatable.",
)
@click.option(
    "--max-tokens", type=int, metavar="N", help="Of a language model's answer. Default: 64."
)
@click.option(
    "--reference",
    metavar="ENGINE",
    help="A more precise engine. The candidate must be about as close to it as the baseline is.",
)
@named_option(
    "--pad",
    metavar="NAME=VALUE",
    example="input_ids=0",
    parse=float,
    help="Batch inputs of unequal length, filling this one with VALUE.",
)
@click.option(
    "--pad-side",
    type=click.Choice(["left", "right"], case_sensitive=False),
    help="Default: right.",
)
@build_options
@judging_options
@rename_option
def command(judging: Judging, **options: Any) -> None:
    """Check CANDIDATE's signature, run it twice, compare it with the baseline, and batch it.

    \b
    An engine is one of:
      model.onnx  openvino:model.onnx  model.xml  model.pt2  model.engine  model.plan
      http://host:port/v2/models/NAME  grpc://host:port/NAME  python:module:callable
      for a language model: http://host:port/v1[#MODEL]  transformers:NAME

    \b
    Examples:
      twinrun engine model.onnx --inputs samples --atol 1e-5
      twinrun engine new.engine --baseline old.engine --contract detector.toml \\
          --inputs clip.mp4 --frames 20,80,160 --size 576x576
      twinrun engine http://new:8000/v1 --baseline http://old:8000/v1 --inputs prompts.txt
    """
    from twinrun.checks.engine import EngineRequest, check_engine, make_expected

    setup = take_setup(options, judging)
    expected = make_expected(
        options.pop("expect_precision"),
        dict(options.pop("expect_profile")),
        dict(options.pop("expect_shape")),
    )
    typed = ["twinrun", *sys.argv[1:]]
    request = EngineRequest(setup=setup, expected=expected, typed=typed, **options)
    # A model that prints must not spoil the report on stdout.
    with redirect_stdout(sys.stderr), progress_bar("running samples") as progress:
        report = check_engine(request, judging.criteria, progress)
    judging.deliver(report)
