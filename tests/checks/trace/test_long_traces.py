"""Traces of many pages, written without torch."""

import json
import random
from contextlib import closing

import pytest

from twinrun.base.errors import TwinrunError
from twinrun.checks.trace import frontier
from twinrun.checks.trace.search import Search
from twinrun.checks.trace.traces import At, LaunchTraces
from twinrun.probe.tracer.writer import Writer

STEPS = 600


def write(folder, launch, seed, oddity):
    """A random graph in which step 0 races. Each odd thing happens to that share of the steps."""
    draw = random.Random(seed)
    folder.mkdir()
    writer = Writer(str(folder), forked=False)
    for length in (4, 5):
        writer.add("layout", "int64", 8, [length], [1], "cpu")

    def odd():
        return draw.random() < oddity

    made = []
    for site in range(STEPS):  # A site a step, so that no root hides another.
        kind = "kernel" if odd() else "op"
        writer.add("site", "aten.add", kind, site, ("job.py", site), None, None, None)
        if odd() and launch:
            writer.step(site, [], [(0, 0, 0, -1, 0)])
        inputs = []
        for digest, step, slot in [*made[-1:], *draw.sample(made, min(len(made), 2))]:
            read = None if odd() else digest + (odd() and launch)
            inputs.append((read, int(odd() and launch), 0, step, slot))
        arguments = {"alpha": str(odd() and launch)}
        detail = {"seed": 1, "state": launch} if odd() else None
        outputs = []
        for _ in range(draw.randint(1, 3)):
            earlier = made[-1][1:] if made and odd() else (-1, 0)
            outputs.append((draw.getrandbits(60) + 2 * (not odd() and launch), 0, 0, *earlier))
        step = writer.step(site, inputs, outputs, arguments, detail)
        made += [(output[0], step, slot) for slot, output in enumerate(outputs)]
    writer.close()
    return folder


def roots_of(folders):
    with closing(LaunchTraces(folders[0])) as first, closing(LaunchTraces(folders[1])) as second:
        search = Search(first, second)
        search.follow(tuple(At(t, len(t) - 1) for t in (first.traces[0], second.traces[0])))
        return {(root.reason, root.at.number) for root in search.finish()}


@pytest.mark.parametrize("seed", range(12))
def test_skipping_the_usual_steps_finds_what_a_close_look_at_each_does(tmp_path, monkeypatch, seed):
    folders = [write(tmp_path / str(launch), launch, seed, 0.03) for launch in (0, 1)]
    skipping = roots_of(folders)
    monkeypatch.setattr(frontier, "_twin_writers", lambda *_: [])
    assert len(skipping) > 10
    assert skipping == roots_of(folders)


@pytest.mark.parametrize(
    "operand", [[1, 9, 0, 5, 0], [1, 0, 0, 9999, 0], [1, 0, 0, 5, 9999], [1, 0, 0, 300, 0], "text"]
)
def test_an_input_that_refers_to_nothing_is_reported_as_damage(tmp_path, operand):
    folders = [write(tmp_path / str(launch), launch, 0, 0) for launch in (0, 1)]
    assert roots_of(folders) == {("race", 0)}
    (path,) = folders[0].glob("*.trace")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    step = [line for line in lines[1:] if line[0] == "step"][300]
    step[2][0] = operand
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(TwinrunError, match=f"{path} is damaged: step 300"):
        roots_of(folders)


@pytest.mark.parametrize("copies", [0, 2])
def test_a_lost_or_doubled_step_is_reported_before_any_search(tmp_path, copies):
    (path,) = write(tmp_path / "run", 0, 0, 0).glob("*.trace")
    lines = path.read_text().splitlines(keepends=True)
    place = [n for n, line in enumerate(lines) if line.startswith('["step"')][300]
    path.write_text("".join(lines[:place] + [lines[place]] * copies + lines[place + 1 :]))
    with pytest.raises(TwinrunError, match="lines were lost or added"):
        LaunchTraces(path.parent)
