"""Starts the probe, then runs the `sitecustomize` that this one shadows.

Wrappers may run any Python at all, so this file must parse in every one.
"""

import os
import sys


def _start_probe(site):  # type: (str) -> None
    __import__("_twinrun_probe.startup", fromlist=["start"]).start(os.path.dirname(site))


def _run_shadowed(site):  # type: (str) -> None
    ours, search_path = sys.modules.pop(__name__), sys.path[:]
    sys.path[:] = [entry for entry in search_path if os.path.abspath(entry) != site]
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        sys.path.insert(0, site)


if __name__ == "sitecustomize":
    _site = os.path.dirname(os.path.abspath(__file__))
    try:
        if sys.version_info >= (3, 9):  # noqa: UP036
            _start_probe(_site)
    finally:
        _run_shadowed(_site)
