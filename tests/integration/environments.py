"""Environments for programs whose requirements clash with ours, made once and kept."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "twinrun-tests"

# Under NumPy 2 this Triton's Python backend returns empty outputs. Only its server is needed.
TRITON = ("nvidia-pytriton==0.7.0", "onnxruntime", "numpy<2", "--no-deps")
MLSERVER = ("mlserver==1.7.1",)
LLAMA_CPP = ("llama.cpp=*=cpu*",)


def environment(requirements):
    """The folder of a virtual environment that holds `requirements`."""

    def install(folder):
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
        subprocess.run([*pip, "--quiet", "--no-compile", *requirements], check=True)

    return _made_once(requirements, install)


def conda_environment(requirements):
    """The same, from conda-forge. It needs micromamba."""

    def install(folder):
        shutil.rmtree(folder, ignore_errors=True)
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", folder, *requirements], check=True)

    return _made_once(requirements, install)


def _made_once(requirements, install):
    """Under a lock, since another worker may want the same one."""
    key = hashlib.sha256(repr((sys.version, sys.base_prefix, requirements)).encode()).hexdigest()
    folder = CACHE / f"{requirements[0].partition('=')[0]}-{key[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            install(folder)
            (folder / "complete").touch()
    return folder
