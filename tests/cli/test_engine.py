import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from twinrun.cli.engine import command
from twinrun.cli.rendering import render
from twinrun.report.document import read_report

ENGINES = """
print("loading")

def old(images):
    return {"colour": images.mean((2, 3))}

def new(images):
    return {"colour": images.mean((2, 3)) + 0.25 * (len(images) == 4)}
"""


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "engines.py").write_text(ENGINES)
    (tmp_path / "pictures").mkdir()
    for index in range(4):
        Image.new("RGB", (9, 7), (255, 51 * index, 0)).save(tmp_path / f"pictures/{index}.png")


def test_a_whole_run_and_its_classic_layout(cli, tmp_path, pictures):
    result = cli(
        *("engine", "python:engines:new", "--baseline", "python:engines:old"),
        *("--inputs", "pictures", "--frames", "0,2-3", "--batches", "1-4"),
        *("--size", "4x2", "--mean", "0.5", "--std", "0.5,0.5,0.25", "--channels", "bgr"),
        *("--expect-precision", "fp16", "--expect-shape", "colour=Bx3"),
        *("--expect-profile", "images=1x3x4x2,4x3x4x2,4x3x4x2"),
        *("--atol", "0.1", "--save", "saved", "--json", "report.json"),
    )
    assert result.returncode == 1, result.stderr
    assert result.stdout.startswith(
        "FAIL  batches differ from single samples (depends on batch size)"
    )
    assert "batch 4  0.25 FAIL  0.25 FAIL  0.25 FAIL  0.25 FAIL" in result.stdout
    assert np.load(tmp_path / "saved/candidate/0.npz")["colour"].tolist() == [[-1, -1, 2]]

    report = read_report(tmp_path / "report.json")
    assert render(report, "text") == result.stdout
    classic = json.loads(render(report, "classic"))
    frames, batches = classic.pop("frames"), classic.pop("batches")
    assert (list(frames), list(batches)) == (["0", "2", "3"], ["1", "2", "3", "4"])
    assert frames["2"] == {
        "index": 2,
        "source_time_s": None,
        "input_sha256": report.engine.frames[1].input_sha256,
        "max_abs_old_new": {"colour": 0},
    }
    assert batches["4"] == {
        "ids": [0, 2, 3, 0],
        "shapes": {"colour": [4, 3]},
        "finite": True,
        "max_abs_vs_single": [{"colour": pytest.approx(0.25)}] * 4,
    }
    assert classic == {
        "quality": "signature: inconclusive; repeat: pass; baseline: pass; batch: fail. "
        "Tensors were judged element by element; "
        "precision float16 and profile of 'images' not confirmed.",
        "precision": "FP16 enabled",
        "profile_from_build_command": [[1, 3, 4, 2], [4, 3, 4, 2], [4, 3, 4, 2]],
        "dtype_verification": "Actual request and response dtypes: images FP32, none declared; "
        "colour FP32, none declared.",
        "contract_pass": False,
    }


@pytest.mark.parametrize(
    "arguments",
    [
        ("--frames", "1,,2"),
        ("--frames", "-1"),
        ("--frames", "0-99999999999"),
        ("--batches", "4-1"),
        ("--size", "large"),
        ("--mean", "0.5;0.5"),
        ("--expect-shape", "1x3"),
        ("--expect-profile", "x=small"),
    ],
)
def test_a_malformed_value_gets_an_example(arguments):
    result = CliRunner().invoke(command, ["model.onnx", "--inputs", ".", *arguments])
    assert result.exit_code == 2
    assert f"'{arguments[0]}': '{arguments[1]}' is not like" in result.output


def test_two_kinds_of_preprocessing_are_refused():
    arguments = ["model.onnx", "--inputs", ".", "--size", "8", "--preprocess", "a:b"]
    assert "Give one" in CliRunner().invoke(command, arguments, prog_name="engine").output


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["model.xml"], "model.xml"),
        (["new.onnx", "--baseline", "openvino:model.xml@cpu"], "model.xml"),
        (["python:net.py:run"], "net.py"),
        (["new.onnx", "--preprocess", "net:prepare"], "net.py"),
    ],
)
def test_a_report_never_replaces_what_is_run(tmp_path, monkeypatch, arguments, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("the user's")
    result = CliRunner().invoke(command, [*arguments, "--inputs", "clip.mp4", "--junit", name])
    assert "is an input" in str(result.exception)
    assert (tmp_path / name).read_text() == "the user's"
