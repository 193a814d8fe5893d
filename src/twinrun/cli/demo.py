import os
import shlex
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from twinrun.base.errors import TwinrunError
from twinrun.cli.console import emit, wants_colour


@click.command(short_help="See twinrun at work on small real jobs.")
def command() -> None:
    """Run twinrun on small real jobs, in a new folder under ./twinrun-runs.

    It needs no torch, GPU or network, and leaves the jobs and their HTML reports to look at.

    \b
    Example:
      twinrun demo
    """
    from twinrun.demo import PROGRAMS, SCENES, set_up

    Path("twinrun-runs").mkdir(exist_ok=True)
    folder = Path(os.path.relpath(tempfile.mkdtemp(prefix="demo-", dir="twinrun-runs")))
    set_up(folder)
    emit(f"$ cd {folder}\n")
    # A hash seed that the user has set would cure the first job before the demo does.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONHASHSEED"}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # The jobs are too small to gain from threads.
    for scene in SCENES:
        if scene.caption:
            emit(
                f"\n{click.style(scene.caption, bold=True) if wants_colour() else scene.caption}\n"
            )
        if scene.needs_onnx and not (find_spec("onnx") and find_spec("onnxruntime")):
            emit("To see twinrun locate it, pip install '.[onnx]' and run the demo again.\n")
            break
        settings = [f"{key}={value}" for key, value in scene.env.items()]
        emit(f"$ {' '.join([*settings, scene.command])}\n")
        words = [part for word in shlex.split(scene.command) for part in PROGRAMS.get(word, [word])]
        code = subprocess.run(words, cwd=folder, env=environment | scene.env).returncode
        if code != scene.exit_code:
            raise TwinrunError(
                f"that command exited with {code}, not {scene.exit_code}. See {folder}."
            )
    emit("\nOpen these in a browser:\n")
    emit("".join(f"  {page}\n" for page in sorted(folder.glob("*.html"))))
