"""The report's JSON Schema. `python -m tests.report.schema` writes it again."""

from pathlib import Path

import msgspec

import twinrun.report
from twinrun.report.document import Report, strict_json

SCHEMA_FILE = Path(twinrun.report.__file__).with_name("report.schema.json")


def current_schema():
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(Report),
    }


if __name__ == "__main__":
    SCHEMA_FILE.write_bytes(strict_json(current_schema()))
