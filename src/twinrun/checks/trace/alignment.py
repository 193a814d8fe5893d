"""Pairing the sites of two launches whose scripts have different file names.

A site's key holds the names of the user's files, so a script that is copied or generated under a
new name for each launch would seem to run other code.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import PurePath

from twinrun.checks.trace.records import Site
from twinrun.checks.trace.traces import LaunchTraces


def align(first: LaunchTraces, second: LaunchTraces) -> None:
    """Give the second launch's sites the keys of their counterparts in the first."""
    ours, theirs = (
        {site.key: site for trace in launch.traces for site in trace.sites}
        for launch in (first, second)
    )
    our_files, their_files = _files(ours.values()), _files(theirs.values())
    # The main script is on every stack, so another one leaves no key in common.
    other_script = ours.keys().isdisjoint(theirs)
    if not other_script and (our_files <= their_files or their_files <= our_files):
        return
    wanted, offered = (
        _by_position((site for site in own.values() if site.key not in other), not other_script)
        for own, other in ((ours, theirs), (theirs, ours))
    )
    keys = {key: wanted[position] for position, key in offered.items() if position in wanted}
    for trace in second.traces:
        trace.rename_sites(keys)


def _files(sites: Iterable[Site]) -> set[str]:
    return {PurePath(file).name for file in {site.line[0] for site in sites if site.line}}


def _by_position(sites: Iterable[Site], same_lines: bool) -> dict[Hashable, int]:
    """Each key by its op, its module, and how many such sites came before it."""
    seen: Counter[Hashable] = Counter()
    keys: dict[Hashable, int] = {}
    for site in sites:
        line = site.line[1] if same_lines and site.line else None
        kind = site.op, site.kind, site.module, site.forward is None, line
        keys[kind, seen[kind]] = site.key
        seen[kind] += 1
    return keys
