"""What a server's failures mean, and waiting for one that says that it is busy."""

import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from twinrun.runners.guard import RefusalText
from twinrun.runners.protocol import UnreachableError

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 8.0


class BusyError(ConnectionError):
    """The request was not run, and may be sent again, after `pause` seconds if the server says."""

    def __init__(self, reason: str, pause: float = 0) -> None:
        super().__init__(reason)
        self.pause = pause


def failure(status: int, reason: str, url: str, key: str | None, pause: float = 0) -> Exception:
    """What to raise for an HTTP status."""
    if status in (401, 403):
        give = f"Give it its key with --api-key-env {urlsplit(url).netloc}=VARIABLE"
        advice = "Check the key that it was given" if key else give
        return UnreachableError(f"{url} denies access: {reason}. {advice}.")
    if status in (429, 503):
        return BusyError(reason, pause)
    return ConnectionError(reason) if status in (502, 504) else RefusalText(reason)


def ask(request: Callable[[], T], url: str, timeout: float) -> T:
    """Send `request`, again while the server is busy. Raises UnreachableError where none helps."""
    deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        try:
            return request()
        except BusyError as busy:
            wait = max(busy.pause, pause)
            if time.monotonic() + wait > deadline:
                raise UnreachableError(
                    f"{url} stayed busy: {busy}. Try it when idle, or raise --timeout."
                ) from None
        except TimeoutError:
            raise UnreachableError(
                f"{url} gave no answer within {timeout:g} s. "
                "Check the server's load, or raise --timeout."
            ) from None
        except ConnectionError as error:
            protocol = "gRPC" if url.startswith("grpc") else "HTTP"
            raise UnreachableError(
                f"cannot reach {url}: {error}. Check that the server is up, "
                f"and that this is its {protocol} port."
            ) from None
        time.sleep(wait)
        pause = min(2 * pause, _LONGEST_PAUSE)
