"""Records torch's ops with their values, and runs them again. It serves `twinrun locate`.

The same code records a module inside twinrun, and a script inside the script's own interpreter.
"""

from __future__ import annotations

import os
from typing import Any


def install(request: dict[str, Any], probe_dir: str | os.PathLike[str]) -> None:
    """Record this process, and leave its tape in `probe_dir` when it ends."""
    from .script import record_script

    record_script(os.fspath(probe_dir), from_start=request["layers"]["from_start"])
