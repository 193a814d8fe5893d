"""The signals that wait while the program starts, until it has voided any earlier report."""

from signal import SIGHUP, SIGINT, SIGTERM

HELD_SIGNALS = (SIGHUP, SIGINT, SIGTERM)
