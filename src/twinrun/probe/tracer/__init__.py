"""Records every torch operation of the user's process. Needs the standard library and torch.

`twinrun.checks.trace.records` describes the file that it writes.
"""

from __future__ import annotations

import os
from typing import Any


def install(request: dict[str, Any], probe_dir: str | os.PathLike[str]) -> None:
    """Trace this process and its forks from now on, one file each in `probe_dir`.

    With `request["save"]`, the operands of the step that it names are saved there too.
    """
    from .hooks import attach
    from .recorder import Recorder

    attach(Recorder(os.fspath(probe_dir), request.get("save")))
