"""The scripts in this folder, and whether a search gave the right answer for one."""

import sys
import tomllib
from pathlib import Path

import twinrun

FOLDER = Path(__file__).parent
ANSWERS = tomllib.loads((FOLDER / "answers.toml").read_text())


def bisect_workload(name, folder):
    command = [sys.executable, FOLDER / f"{name}.py", "--output", "{out}"]
    options = {key: ANSWERS[name].get(key) for key in ("launches", "shuffle_listings")}
    return twinrun.bisect(command, dir=folder, **options)


def is_right(name, report):
    answer = ANSWERS[name]
    if answer["repeatable"]:
        return report.status == "already_repeatable"
    if not answer["cures"]:
        return report.status == "no_repeatable_stage"
    return set(report.minimal_controls or ()) in map(set, answer["cures"])


def launch_count(report):
    return sum(len(stage.runs) for stage in report.stages)
