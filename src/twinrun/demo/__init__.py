"""The demonstration: small real jobs, and the commands that a user would run on them."""

import sys
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from twinrun.base.atomic import write_atomically
from twinrun.demo.detector import draw_frames

_JOBS = ("generate.py", "detector.py", "storyteller.py", "layers.py")
_CONTRACTS = ("limits.toml", "objects.toml")


class Scene(NamedTuple):
    caption: str
    command: str
    """As a user would type it in the demo's folder."""
    exit_code: int
    env: dict[str, str] = {}  # noqa: RUF012
    needs_onnx: bool = False


_CURE = {"PYTHONHASHSEED": "0"}
_ENGINE = "--baseline python:detector:original --inputs frames --contract objects.toml"
SCENES = (
    Scene(
        "A video generator gives other numbers at every launch.",
        "twinrun repeat --dir repeat -- python generate.py {out}",
        1,
    ),
    Scene(
        "Find the smallest cure, without editing the script.",
        "twinrun bisect --dir bisect --html bisect.html -- python generate.py {out}",
        0,
    ),
    Scene(
        "With that cure, save a run, and one with a half-precision cache.",
        "python generate.py old",
        0,
        _CURE,
    ),
    Scene("", "python generate.py new --half-cache", 0, _CURE),
    Scene(
        "Is the new run within the frozen limits?",
        "twinrun compare old new --contract limits.toml --html compare.html --json compare.json",
        1,
    ),
    Scene(
        "A rebuilt detector lists the same objects in another order. That is harmless.",
        f"twinrun engine python:detector:rebuilt {_ENGINE} --html rebuilt.html",
        0,
    ),
    Scene(
        "This build reads BGR for RGB. That is not.",
        f"twinrun engine python:detector:bgr_bug {_ENGINE} --html broken.html",
        1,
    ),
    Scene(
        "A language model's bfloat16 build words an answer differently, at a near tie. "
        "That is rounding.",
        "python storyteller.py answers",
        0,
    ),
    Scene("", "twinrun compare answers/fp32.jsonl answers/bf16.jsonl --judge generations", 0),
    Scene(
        "This build's cache is a token behind. That is not.",
        "twinrun compare answers/fp32.jsonl answers/stale_cache.jsonl --judge generations "
        "--html answers.html",
        1,
    ),
    Scene(
        "A float16 build of a network is 10% off. Which layer is to blame?",
        "python layers.py",
        0,
        needs_onnx=True,
    ),
    Scene(
        "",
        "twinrun locate fp16.onnx --baseline fp32.onnx --inputs images --html locate.html",
        1,
        needs_onnx=True,
    ),
)
PROGRAMS = {"twinrun": [sys.executable, "-m", "twinrun"], "python": [sys.executable]}


def set_up(folder: Path) -> None:
    """Put the jobs, their contracts and their inputs where the user can read and change them."""
    for name in _JOBS + _CONTRACTS:
        write_atomically(folder / name, (resources.files(__name__) / name).read_bytes())
    draw_frames(folder / "frames")
