"""Runs inside the user's interpreter: the standard library only, and Python 3.9 or later.

Each launch gets a copy of this package under the name `_twinrun_probe`, beside `sitecustomize.py`.
Its modules therefore import each other relatively, and import nothing else of twinrun.
"""
