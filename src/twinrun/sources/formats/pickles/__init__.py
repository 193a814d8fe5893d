"""Pickles, and the torch files built on them, read without running anything they name."""
