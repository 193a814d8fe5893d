"""`twinrun locate`."""

import shlex
import sys
from collections.abc import Container
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from twinrun.cli.console import progress_bar
from twinrun.cli.engine_options import build_options, input_options, take_setup
from twinrun.cli.help import GroupedCommand
from twinrun.cli.launch_options import launch_options
from twinrun.cli.options import PATH, Judging, judging_options, rename_option
from twinrun.launching.options import LaunchArguments, LaunchOptions

_FOR_SCRIPTS = {*LaunchArguments.__annotations__, "controls"}


@click.command(cls=GroupedCommand)
@click.argument("candidate", nargs=-1, required=True, metavar="CANDIDATE | -- COMMAND...")
@click.option(
    "--baseline",
    required=True,
    metavar="ENGINE | 'COMMAND'",
    help="The build that is taken to be right.",
)
@click.option("--reference", metavar="ENGINE", help="A more precise build, to judge the output by.")
@click.option(
    "--save", type=PATH, metavar="DIR", help="Keep each guilty layer's inputs, and its ONNX model."
)
@click.option(
    "--sensitivity",
    is_flag=True,
    help="Measure what each layer's rounding costs at the output, and name the nodes to keep in "
    "float. It is on when rounding alone breaks the limits.",
)
@click.option(
    "--max-memory", metavar="SIZE", help="Activations past this go to disk. Default: 2GB."
)
@input_options(required=False)
@build_options
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="NAME",
    help="Apply a control to both scripts, such as seed. Repeatable.",
)
@launch_options
@judging_options
@rename_option
def command(
    judging: Judging,
    launching: LaunchOptions,
    controls: tuple[str, ...],
    save: Path | None,
    max_memory: str | None,
    **options: Any,
) -> None:
    """Name the first layer that is really wrong between two builds.

    Each layer's own error is set against what rounding explains, so no tolerance is needed. With
    --inputs the two builds are engines. Without it they are PyTorch scripts, which need no changes.

    \b
    An engine is one of:
      model.onnx  model.pt2  python:module:model  transformers:module:model
      as the candidate only: openvino:model.onnx  model.xml  tensorrt:model.onnx

    \b
    Examples:
      twinrun locate fp16.onnx --baseline model.pt2 --inputs samples
      twinrun locate --baseline 'python old/infer.py {out}' -- python new/infer.py {out}
    """
    from twinrun.checks.locate.store import parse_size

    budget = parse_size(max_memory)
    candidate = options["candidate"]
    if options["inputs"] is None:
        from twinrun.checks.locate.builds import refuse_engine
        from twinrun.checks.locate.scripts import locate_scripts

        baseline = _split(options["baseline"])
        refuse_engine(candidate, baseline)
        _refuse(options.keys() - {"candidate", "baseline"}, "is for engines, which need --inputs")
        judging.deliver(
            locate_scripts(
                candidate, baseline, judging.criteria, launching, controls=controls, save=save
            )
        )

    from twinrun.checks.locate.run import locate_engines

    _refuse(_FOR_SCRIPTS, "is for two scripts, which take no --inputs")
    if len(candidate) > 1:
        raise click.UsageError("give one engine with --inputs, or a command without it.")
    setup = take_setup({**options, "candidate": candidate[0], "timeout": None}, judging)
    # A model that prints must not spoil the report on stdout.
    with redirect_stdout(sys.stderr), progress_bar("checking samples") as progress:
        report = locate_engines(
            setup,
            judging.criteria,
            save=save,
            max_memory=budget,
            sensitivity=options["sensitivity"],
            progress=progress,
        )
    judging.deliver(report)


def _split(baseline: str) -> list[str]:
    try:
        return shlex.split(baseline)
    except ValueError as error:
        raise click.UsageError(f"cannot split the baseline {baseline!r}: {error}.") from None


def _refuse(names: Container[str], reason: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if given and option.name in names:
            raise click.UsageError(f"{option.opts[0]} {reason}.")
