"""The layouts of the scripts that twinrun replaces. One module each, with `layout(report)`."""

from importlib import import_module

from twinrun.base.errors import TwinrunError
from twinrun.report.document import Report, strict_json


def render_classic(report: Report) -> str:
    if report.command not in ("compare", "engine", "bisect"):
        raise TwinrunError(
            f"a {report.command} report has no classic layout; only compare, engine and bisect "
            "reports do. Choose another --format."
        )
    return strict_json(import_module(f"{__name__}.{report.command}").layout(report)).decode()
