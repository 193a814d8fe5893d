"""The commands and Python examples in the README and the manual, run on real files."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.integration.readmes import ENVIRONMENT, ROOT, blocks, commands, run_as_shown
from tests.runners.models import save_graph
from twinrun import cli, demo

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What only the reader has. Other tests run such commands on real clusters and servers.
ELSEWHERE = re.compile(r"--launcher (ray|slurm)|\.engine\b|^(pip|git|make|pytest) ")

INFER = """
import pathlib, sys, numpy
out = pathlib.Path(sys.argv[-1])
out.mkdir(parents=True, exist_ok=True)
noise = numpy.random.default_rng().normal(0, 1e-6, 4096)
numpy.save(out / "x.npy", numpy.linspace(1, 2, 4096) + noise)
"""
PRELUDE = """
import numpy, twinrun
ids = mask = numpy.arange(3)
def new_model(x): return {"y": x + x}
"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """The demo's folder, and the other files that the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    demo.set_up(folder)
    (folder / "infer.py").write_text(INFER)
    setup = [
        "export PYTHONHASHSEED=0",
        "python generate.py old",
        "python generate.py new --half-cache",
        "python storyteller.py answers",
        "python layers.py",
    ]
    for threads, name in enumerate(("before", "after"), 1):
        job = "python infer.py {out}"
        setup.append(f"twinrun repeat --dir {name} --env OMP_NUM_THREADS={threads} -- {job}")
    subprocess.run(["bash", "-c", "\n".join(setup)], cwd=folder, env=ENVIRONMENT)
    for name in ("model", "old", "new"):
        ports = [[(port, TensorProto.FLOAT, ["batch", 3])] for port in "xy"]
        save_graph(folder / f"{name}.onnx", [helper.make_node("Add", ["x", "x"], ["y"])], *ports)
    (folder / "samples").mkdir()
    for index in range(4):
        np.savez(folder / f"samples/{index}.npz", x=np.full((1, 3), index, np.float32))
    for shipped in ("tests/workloads", "examples/plan"):
        shutil.copytree(ROOT / shipped, folder / shipped)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, template, tmp_path):
    folder = shutil.copytree(template, tmp_path / "work")
    if "logits*.bin" in page.read_text():
        for run in ("old", "new"):
            np.zeros(32_000, np.float16).tofile(folder / run / "logits.bin")
    options = {"cwd": folder, "env": ENVIRONMENT, "capture_output": True, "text": True}
    for command, verdict in commands(page):
        if not ELSEWHERE.search(command):
            run_as_shown(command, verdict, folder)
    for example in blocks(page, "python"):
        result = subprocess.run([sys.executable, "-c", PRELUDE + example], **options)
        assert result.returncode == 0, example + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page):
    typed = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    for command in [*typed, *(command for command, _ in commands(page))]:
        if command.startswith("twinrun ") and "--help" not in command:
            words = shlex.split(command, comments=True)
            name, *arguments = takewhile(lambda word: word not in ("|", ">", ">>", "&&"), words[1:])
            cli.twinrun.get_command(None, name).make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
