import json
import shlex
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

from tests.checks.locate.networks import (
    Network,
    transformer,
    with_attributes,
    with_weight,
    write_samples,
)
from twinrun import TwinrunError
from twinrun.checks.locate.store import parse_size
from twinrun.cli import twinrun as main
from twinrun.cli.locate import command
from twinrun.cli.rendering import render
from twinrun.report.document import read_report

WRONG = {"1.norm": with_attributes(epsilon=0.1), "2.v": with_weight(np.transpose)}


def test_the_saved_model_reproduces_each_fault(locate, candidate, tmp_path):
    report = locate(transformer(candidate, "float16", WRONG), save=tmp_path / "bug")
    assert [len(fault.saved) for fault in report.locate.faults] == [4, 4]
    for number, kind in [(1, "LayerNormalization"), (2, "MatMul")]:
        folder = tmp_path / "bug" / f"layer_{number}"
        onnx.checker.check_model(model := onnx.load(folder / "layer.onnx"))
        assert [node.op_type for node in model.graph.node] == [kind]
        session = onnxruntime.InferenceSession(folder / "layer.onnx")
        (result,) = session.run(None, dict(np.load(folder / "inputs.npz")))
        (actual,), (expected,) = (
            np.load(folder / f"{name}.npz").values() for name in ("actual", "expected")
        )
        np.testing.assert_allclose(result, actual, atol=1e-2)
        assert np.abs(result - expected).max() > 0.05
    with pytest.raises(TwinrunError, match="not an empty folder"):
        locate(candidate, save=tmp_path / "bug")


def test_activations_past_the_budget_leave_memory(locate, tmp_path):
    def long_chain(path, last):
        network, x = Network(), "x"
        for step in range(25):
            x = network.op(
                "Sin" if step != 20 else last, f"n{step}", network.op("Mul", f"m{step}", x, 1.7)
            )
        return network.save(path, x)

    inputs = write_samples(tmp_path / "large", 1, (1, 25_000))
    sides = {"baseline": long_chain(tmp_path / "b.onnx", "Sin"), "inputs": inputs}
    candidate = long_chain(tmp_path / "c.onnx", "Tanh")
    roomy = locate(candidate, **sides)
    tracemalloc.start()
    tight = locate(candidate, **sides, max_memory="0.5MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tight.layers == roomy.layers
    assert tight.first_divergence.node == "n20"
    assert peak < 4e6  # The activations of one sample are 10 MB.


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512e6), ("1.5 gib", 1.5 * 2**30), ("2g", 2e9), (0, 0)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_limits_decide_too_but_never_excuse_a_layer(locate, candidate):
    transformer(candidate, "float16")
    assert locate(candidate, relative_l2=0.05).verdict == "pass"
    strict = locate(candidate, relative_l2=1e-6)
    assert (strict.verdict, strict.locate.outcome, strict.first_divergence) == (
        "fail",
        "rounding",
        None,
    )
    assert "breaks its limits" in render(strict, "text")
    lax = locate(transformer(candidate, change=WRONG), relative_l2=10)
    assert (lax.verdict, lax.rows[0].verdict) == ("fail", "pass")


def test_a_reference_judges_the_output(locate, baseline, candidate, tmp_path):
    transformer(candidate, "float16")
    half = transformer(tmp_path / "half.onnx", "float16")
    assert locate(candidate, baseline=half, reference=baseline).verdict == "pass"
    nearly = {"0.scale": with_weight(lambda scale: scale * (1 + 1e-6))}
    report = locate(candidate, reference=transformer(tmp_path / "near.onnx", change=nearly))
    assert (report.verdict, report.locate.outcome) == ("fail", "rounding")


def test_the_command_names_the_layer_in_every_format(baseline, candidate, samples, tmp_path):
    transformer(candidate, "float16", WRONG)
    files = {form: tmp_path / f"report.{form}" for form in ("json", "html", "junit")}
    words = [candidate, "--baseline", baseline, "--inputs", samples]
    words += [f"--{form}={file}" for form, file in files.items()]
    result = CliRunner().invoke(command, [*map(str, words)])
    assert result.exit_code == 1
    assert "another operation: LayerNormalization '1.norm'; and 1 more fault" in result.output
    assert "epsilon is 0.1; the baseline's is 1e-05" in result.output
    assert "2.v.1 is the baseline's, transposed" in result.output
    document = json.loads(files["json"].read_text())
    assert {"node": "1.norm", "cause": "operation"}.items() <= document["first_divergence"].items()
    assert render(read_report(files["json"]), "text") == result.stdout
    assert "accumulated error" in files["html"].read_text()
    assert "1.norm" in files["junit"].read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.onnx --baseline b.onnx", "Add --inputs"),
        ("a.onnx --baseline b.onnx --inputs s --env A=1", "--env is for two scripts"),
        ("a.onnx c.onnx --baseline b.onnx --inputs s", "give one engine"),
        ("a.onnx --baseline b.onnx --inputs s --max-memory lots", "such as 512MB"),
        ("--baseline old --frames 1 -- new", "--frames is for engines"),
    ],
)
def test_options_of_the_other_form_are_refused(words, message):
    result = CliRunner().invoke(command, words.split())
    assert message in result.output + str(result.exception)


def test_each_next_command_works_when_pasted(baseline, candidate, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    transformer(candidate, change=WRONG)
    line = shlex.join(map(str, ["twinrun", "locate", candidate, "--baseline", baseline]))
    line += f" --inputs {samples}"
    for expected in ("--save layers", "compare layers/layer_1/expected.npz", "1.norm"):
        result = CliRunner().invoke(main, shlex.split(line)[1:])
        assert (result.exit_code, expected in result.output) == (1, True)
        line = result.output.splitlines()[-1]
