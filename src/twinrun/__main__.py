"""The program's entry. It imports almost nothing before it holds signals back."""

import atexit
import gc
import os
import signal
import sys
from typing import NoReturn

from twinrun.base.signals import HELD_SIGNALS


def main() -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, HELD_SIGNALS)
    if sys.argv[1:2] == ["compare"]:
        _trim_overheads()
    from twinrun import cli

    cli.main()


def _trim_overheads() -> None:
    """Process-wide settings, for the one command that runs no code of the user's."""
    # Modules and rows hold no garbage, and scanning them for it costs a fifth of a run.
    gc.set_threshold(5_000_000)
    atexit.register(gc.freeze)
    # After freeing a block this large, glibc reuses our buffers in place of faulting in new ones.
    bytes(16 << 20)
    # We bring our own threads. OpenBLAS's would spin on the same cores as soon as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


if __name__ == "__main__":
    main()
