"""Pictures for the HTML page, made from the files that a report names."""

from twinrun.report.document import Report
from twinrun.report.pictures import Pictures


def make_pictures(report: Report) -> Pictures:
    return Pictures()
