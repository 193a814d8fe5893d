"""A report as one page that works offline, and loads and runs nothing but its own parts."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twinrun.render.html import charts, coverage, findings, scenes, table
from twinrun.render.text import text_lines
from twinrun.render.text.layout import counted, figure, printable
from twinrun.report.document import Report
from twinrun.report.pictures import HEAT_COLOURS, NOT_FINITE_COLOUR, Picture, Pictures


def render_html(report: Report, pictures: Pictures) -> str:
    style, script = _asset("page.css", "figures.css"), _asset("page.js", "table.js")
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    headline, *details = text_lines(report)
    page = _environment().get_template("page.html")
    return page.render(
        report=report,
        pictures=pictures,
        headline=headline,
        details=details,
        policy=policy,
        style=Markup(style),
        script=Markup(script),
    )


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
    environment.globals.update(
        charts=charts,
        coverage=coverage,
        findings=findings,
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


def _asset(*names: str) -> str:
    return "\n".join((files(__name__) / "assets" / name).read_text("utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _uri(picture: Picture) -> str:
    return f"data:{picture.media_type};base64,{base64.b64encode(picture.data).decode()}"
