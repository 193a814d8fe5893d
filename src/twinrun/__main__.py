"""The program's entry. It imports almost nothing before it holds signals back."""

import signal
from typing import NoReturn

from twinrun.base.signals import HELD_SIGNALS


def main() -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, HELD_SIGNALS)
    from twinrun import cli

    cli.main()


if __name__ == "__main__":
    main()
