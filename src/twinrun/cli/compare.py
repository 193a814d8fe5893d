from pathlib import Path

import click

from twinrun.cli.console import progress_bar
from twinrun.cli.help import GroupedCommand
from twinrun.cli.options import RUN, Judging, judging_options, read_as_option, rename_option
from twinrun.contract import as_flags


@click.command(cls=GroupedCommand, short_help="Judge one run's saved tensors against another's.")
@click.argument("baseline", type=RUN)
@click.argument("candidate", type=RUN)
@judging_options
@rename_option
@click.option(
    "--noise",
    type=RUN,
    multiple=True,
    metavar="RUN",
    help="Another launch of the baseline, to judge against its own noise. Repeatable.",
)
@click.option(
    "--reference",
    type=RUN,
    metavar="RUN",
    help="A result of higher precision. The baseline's distance from it sets the limit.",
)
@read_as_option
@click.option(
    "--launcher",
    type=click.Choice(["local", "ray"]),
    default="local",
    help="Where to measure. Ray's workers must see the same files.",
)
@click.option("--ray-address", metavar="ADDRESS", help="Default: RAY_ADDRESS, else a local Ray.")
def command(
    baseline: Path | str,
    candidate: Path | str,
    judging: Judging,
    noise: tuple[Path | str, ...],
    reference: Path | str | None,
    read_as: tuple[str, ...],
    launcher: str,
    ray_address: str | None,
) -> None:
    """Judge the tensors of CANDIDATE against those of BASELINE.

    Each is a file or a folder, and BASELINE may be a snapshot. Tensors pair by name.

    \b
    Examples:
      twinrun compare runs/old runs/new
      twinrun compare runs/old runs/new --contract limits.toml --html report.html
    """
    from twinrun.checks.compare.run import compare_sources
    from twinrun.sources.hints import parse_hint
    from twinrun.sources.storage import without_secrets

    if ray_address and launcher != "ray":
        raise click.UsageError("--ray-address needs --launcher ray.")
    measure = None
    if launcher == "ray":
        from twinrun.checks.compare.on_ray import measure_on_ray

        measure = measure_on_ray(ray_address)
    with progress_bar("comparing") as progress:
        report = compare_sources(
            baseline,
            candidate,
            judging.criteria,
            noise=noise,
            reference=reference,
            hints=[parse_hint(text) for text in read_as],
            hash_files="json" in judging.destinations,
            progress=progress,
            measure=measure,
        )
    page = [judging.destinations["html"]] if "html" in judging.destinations else []
    own = as_flags(
        noise=map(str, noise),
        reference=[str(reference)] if reference else [],
        read_as=read_as,
        html=map(str, page),
    )
    words = ("twinrun", "compare", str(baseline), str(candidate), *judging.criteria.flags, *own)
    report.command_line = tuple(without_secrets(word) for word in words)
    judging.deliver(report)
