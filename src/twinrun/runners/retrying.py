"""Waiting for a server that says that it is busy."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 8.0


class BusyError(ConnectionError):
    """The request was not run, and may be sent again, after `pause` seconds if the server says."""

    def __init__(self, reason: str, pause: float = 0) -> None:
        super().__init__(reason)
        self.pause = pause


def while_busy(request: Callable[[], T], seconds: float) -> T:
    """Repeat `request` with growing pauses. Raises its BusyError once `seconds` would be passed."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while True:
        try:
            return request()
        except BusyError as busy:
            wait = max(busy.pause, pause)
            if time.monotonic() + wait > deadline:
                raise
        time.sleep(wait)
        pause = min(2 * pause, _LONGEST_PAUSE)
