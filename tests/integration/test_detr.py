"""The commands of examples/detr/README.md, run as written on the real model."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.servers import triton

EXAMPLE = Path(__file__).parents[2] / "examples/detr"
LINES = (EXAMPLE / "README.md").read_text().replace("\\\n", "").splitlines()
EXPORT, MAKE_VIDEO, FP16, BGR, SERVED = (
    shlex.split(line)[2:] for line in LINES if line.startswith("$ ")
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "detr"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build"))
    for script in (EXPORT, MAKE_VIDEO):
        subprocess.run([sys.executable, *script], cwd=folder, check=True)
    yield folder
    shutil.rmtree(folder)  # pytest would keep 600 MB from each of its last runs.


@pytest.fixture
def check(cli, folder):
    def run(arguments):
        result = cli(*arguments, "--json", "-", cwd=folder)
        print(result.stderr)
        assert result.stdout, result.stderr
        return result.returncode, json.loads(result.stdout)

    return run


def count(report, *outcomes):
    trials = report["engine"]["checks"]["baseline"]["trials"]
    return sum(image[key] for trial in trials for image in trial["detections"] for key in outcomes)


def test_fp16_passes_though_its_rows_are_reordered(check):
    status, report = check(FP16)
    assert (status, report["engine"]["candidate"]["precision"]) == (0, "float16")
    assert count(report, "matched") >= 8
    trials = report["engine"]["checks"]["baseline"]["trials"]
    assert max(trial["max_abs"]["dets"] for trial in trials) > 0.5
    assert [frame["source_time"] for frame in report["engine"]["frames"]] == [1, 3, 5, 7]


def test_the_bgr_bug_fails(check):
    status, report = check(BGR)
    checks = report["engine"]["checks"]
    assert (status, checks["repeat"]["verdict"], checks["baseline"]["verdict"]) == (
        1,
        "pass",
        "fail",
    )
    assert count(report, "lost", "gained", "class_changed") > 0


def test_triton_passes_at_batches_1_to_4(check, folder):
    with triton(folder / "build/repository") as server:
        status, report = check([word.replace(":8000", f":{server.http_port}") for word in SERVED])
    checks = report["engine"]["checks"]
    assert (status, {each["verdict"] for each in checks.values()}) == (0, {"pass"})
    assert [len(batch["slots"]) for batch in checks["batch"]["batches"]] == [1, 2, 3, 4]
