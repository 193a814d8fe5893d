"""A report in the format of a given name. Each renderer is imported only when it is used."""

from twinrun.render.text import render_text
from twinrun.report.document import Report, strict_json


def render(report: Report, form: str, *, colour: bool = False) -> str:
    match form:
        case "json":
            return strict_json(report).decode()
        case "classic":
            from twinrun.render.classic import render_classic

            return render_classic(report)
        case "markdown":
            from twinrun.render.markdown import render_markdown

            return render_markdown(report)
        case "junit":
            from twinrun.render.junit import render_junit

            return render_junit(report)
        case "html":
            from twinrun.render.html import render_html
            from twinrun.render.pictures import make_pictures

            return render_html(report, make_pictures(report))
        case _:
            return render_text(report, colour=colour)
