"""A report as one page that works offline, and loads and runs nothing but its own parts."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twinrun.render.blocks import Coverage, Fact, PageOnly, Subjects, TextOnly
from twinrun.render.html import charts, coverage, scenes, table
from twinrun.render.text import render_text
from twinrun.render.wording import describe, subjects
from twinrun.render.wording.charts import layers_chart, series_chart
from twinrun.render.wording.phrases import counted, figure, printable
from twinrun.render.wording.series import differing_series
from twinrun.render.wording.stages import duration, outcome
from twinrun.report.document import Report
from twinrun.report.pictures import HEAT_COLOURS, NOT_FINITE_COLOUR, Picture, Pictures

_NOT_FINDINGS = (Subjects, Coverage, PageOnly, TextOnly)
_MOST_CHARTS = 12
_LONG_WORD = re.compile(r"\S{20,}")
_BREAK_AFTER = re.compile(r"(?<=[a-zA-Z0-9][._/:])(?=[a-zA-Z_])")


def render_html(report: Report, pictures: Pictures) -> str:
    style, script = _asset("page.css", "figures.css"), _asset("page.js", "table.js")
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    headline, details = describe(report)
    # An engine's samples have no order.
    series = [] if report.engine else differing_series(report.rows)
    page = _environment().get_template("page.html")
    return page.render(
        report=report,
        pictures=pictures,
        headline=printable(headline),
        subjects=next((each.facts for each in details if isinstance(each, Subjects)), None)
        or subjects(report),
        findings=[each for each in details if not isinstance(each, _NOT_FINDINGS)],
        sections=[each for each in details if isinstance(each, PageOnly)],
        text=render_text(report).splitlines(),
        origin=_origin(report),
        series=[series_chart(report, *each) for each in series[:_MOST_CHARTS]],
        series_count=len(series),
        covered=coverage.covered(report, details),
        policy=policy,
        style=Markup(style),
        script=Markup(script),
    )


def _origin(report: Report) -> list[Fact]:
    contract = f"SHA-256 {report.contract_sha256}"
    where = {"host": report.host, "folder": report.working_directory, "contract": contract}
    return [Fact(*pair) for pair in (report.versions | where).items()]


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
        optimized=False,  # Each template runs once, so optimising it only costs time.
    )
    environment.filters.update(figure=figure, counted=counted, printable=printable, uri=_uri)
    environment.filters.update(
        duration=duration, outcome=outcome, letter=_letter, breakable=_breakable
    )
    environment.tests["a"] = lambda block, kind: type(block).__name__ == kind
    environment.globals.update(
        charts=charts,
        layers_chart=layers_chart,
        coverage=coverage,
        scenes=scenes,
        table=table,
        heat_colours=HEAT_COLOURS,
        not_finite_colour=NOT_FINITE_COLOUR,
    )
    return environment


def _visible(value: object) -> object:
    """Control characters, such as those that reverse text, are spelled out as in the terminal."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return value


def _breakable(text: str) -> Markup:
    """A long name may wrap between its parts, so that a phone need not break a word."""
    marked = _LONG_WORD.sub(lambda word: _BREAK_AFTER.sub("\0", word[0]), str(_visible(text)))
    return Markup("<wbr>").join(marked.split("\0"))


def _letter(result: int | None) -> str:
    """Launches that agree share a letter."""
    if result is None:
        return "!"
    return chr(ord("A") + result) if result < 26 else str(result + 1)


def _asset(*names: str) -> str:
    return "\n".join((files(__name__) / "assets" / name).read_text("utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _uri(picture: Picture) -> str:
    return f"data:{picture.media_type};base64,{base64.b64encode(picture.data).decode()}"
