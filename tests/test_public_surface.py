"""Everything that programs may rely on. No line of public-surface.txt may change or go."""

import inspect
import os
import subprocess
import sys
import typing
from pathlib import Path

import click
import pytest

import twinrun
from twinrun import cli
from twinrun.report.verdict import EXIT_CODES

PINNED = Path(__file__).with_name("public-surface.txt")
COMMANDS = {name: cli.twinrun.get_command(None, name) for name in cli.COMMANDS}


def command_line_surface():
    for name, command in COMMANDS.items():
        yield f"twinrun {name}"
        for parameter in command.params:
            if isinstance(parameter, click.Argument):
                yield f"twinrun {name} <{parameter.name}>"
                continue
            choices = [f" {choice}" for choice in getattr(parameter.type, "choices", [])] or [""]
            for flag in parameter.opts:
                yield from (f"twinrun {name} {flag}{choice}" for choice in choices)
    yield from (f"exit {code} {verdict}" for verdict, code in EXIT_CODES.items())


def python_surface():
    for name in twinrun.__all__:
        yield f"twinrun.{name}"
        public = getattr(twinrun, name)
        if inspect.isclass(public):
            continue
        for place, parameter in enumerate(inspect.signature(public).parameters.values()):
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"twinrun.{name}({place}: {parameter.name}{default})"
            elif typing.get_origin(parameter.annotation) is typing.Unpack:
                (keys,) = typing.get_args(parameter.annotation)
                yield from (f"twinrun.{name}({key})" for key in keys.__annotations__)
            else:
                yield f"twinrun.{name}({parameter.name}{default})"


def test_the_public_surface_is_the_pinned_one():
    assert {*command_line_surface(), *python_surface()} == set(PINNED.read_text().splitlines())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    assert f"twinrun {name}" in COMMANDS[name].help.partition("Example")[2]


@pytest.mark.parametrize(
    ("typed", "offered"), [("twinrun comp", "compare"), ("twinrun compare --rel", "--relative-l2")]
)
def test_shell_completion(typed, offered):
    request = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    environment = os.environ | request | {"_TWINRUN_COMPLETE": "bash_complete"}
    answer = subprocess.check_output([sys.executable, "-m", "twinrun"], env=environment, text=True)
    assert answer == f"plain,{offered}\n"
