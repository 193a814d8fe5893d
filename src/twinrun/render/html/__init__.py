"""A report as one page that works offline."""

from jinja2 import Environment, PackageLoader

from twinrun.render.text import text_lines
from twinrun.report.document import Report
from twinrun.report.pictures import Pictures


def render_html(report: Report, pictures: Pictures) -> str:
    environment = Environment(loader=PackageLoader(__name__), autoescape=True)
    headline, *details = text_lines(report)
    return environment.get_template("page.html").render(
        report=report, headline=headline, details=details
    )
