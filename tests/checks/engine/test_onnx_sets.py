"""ONNX's own `test_data_set_N` folders as inputs."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import twinrun
from tests.checks.engine.engines import verdicts
from twinrun.render.text import render_text

SHIPPED = Path(onnx.__file__).parent / "backend/test/data/simple"
TANH = "g (float[n, 8] x) => (float[n, 8] y) { y = Tanh (x) }"
PRODUCT = "g (float[n, 8] x, float[n, 8] k) => (float[n, 8] y, float[n, 8] z) {y=Mul(x,k) z=Neg(x)}"
WEIGHTED = "g (float[n, 8] x, float[1, 8] k) => (float[n, 8] y) { y = Mul (x, k) }"
RECURRENT = "g (float[n, 8] x, float[2, n, 8] h) => (float[2, n, 8] y) { y = Add (h, x) }"


def write(folder, graph, shapes, named=True):
    """The expected outputs come from ONNX's reference evaluator."""
    from onnx.reference import ReferenceEvaluator

    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + graph)
    onnx.save(model, folder / "model.onnx")
    random = np.random.default_rng(0)
    for number in range(3):
        (folder / f"test_data_set_{number}").mkdir()
        inputs = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
        results = ReferenceEvaluator(model).run(None, inputs)
        outputs = dict(zip((port.name for port in model.graph.output), results, strict=True))
        for side, arrays in (("input", inputs), ("output", outputs)):
            for place, (name, array) in enumerate(arrays.items()):
                tensor = numpy_helper.from_array(array, name if named else None)
                onnx.save_tensor(tensor, folder / f"test_data_set_{number}/{side}_{place}.pb")
    return folder / "model.onnx"


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("graph", "shapes", "batch"),
    [
        (TANH, {"x": (1, 8)}, "pass"),
        (TANH, {"x": (3, 8)}, None),
        (PRODUCT, {"x": (1, 8), "k": (1, 8)}, "pass"),
        (WEIGHTED, {"x": (1, 8), "k": (1, 8)}, None),
        (RECURRENT, {"x": (1, 8), "h": (2, 1, 8)}, None),
    ],
)
def test_each_folder_is_a_request_with_its_result(tmp_path, graph, shapes, batch, named):
    report = twinrun.engine(write(tmp_path, graph, shapes, named), inputs=tmp_path, atol=1e-5)
    assert (verdicts(report), len(report.engine.frames)) == (("pass", "pass", "pass", batch), 3)


def test_a_result_is_never_an_input_wherever_the_folders_lie(tmp_path):
    (tmp_path / "case").mkdir()
    model = write(tmp_path / "case", TANH, {"x": (1, 8)})
    (tmp_path / "case/test_data_set_2").rename(tmp_path / "renamed")
    report = twinrun.engine(model, inputs=tmp_path, atol=1e-5)
    assert (verdicts(report), [frame.name for frame in report.engine.frames]) == (
        ("pass",) * 4,
        ["case/test_data_set_0", "case/test_data_set_1", "renamed"],
    )
    assert [item.name for item in report.skipped] == [str(model)]


def test_whole_requests_are_batched_once_their_axes_are_given(tmp_path):
    model = write(tmp_path, RECURRENT, {"x": (1, 8), "h": (2, 1, 8)})
    refused = twinrun.engine(model, inputs=tmp_path, batches=[2])
    assert (refused.verdict, "--batch-axis" in refused.errors[0]) == ("error", True)
    assert verdicts(twinrun.engine(model, inputs=tmp_path, batch_axis={"h": 1})) == ("pass",) * 4


def test_a_wrong_result_fails_and_a_missing_one_is_an_error(tmp_path):
    model = write(tmp_path, TANH, {"x": (3, 8)})
    result = tmp_path / "test_data_set_1/output_0.pb"
    shutil.copy(tmp_path / "test_data_set_0/output_0.pb", result)
    report = twinrun.engine(model, inputs=tmp_path, atol=1e-5)
    assert [row.name for row in report.rows if not row.passed] == ["baseline/test_data_set_1:y"]
    assert twinrun.engine(model, inputs=tmp_path / "test_data_set_2", atol=1e-5).passed
    result.write_bytes(result.read_bytes()[:-9])
    assert f"cannot read {result}" in twinrun.engine(model, inputs=tmp_path, atol=1e-5).errors[0]
    result.unlink()
    assert "holds no output_0.pb" in twinrun.engine(model, inputs=tmp_path, atol=1e-5).errors[0]


def test_a_baseline_takes_the_place_of_the_stored_results_openly(tmp_path):
    model = write(tmp_path, TANH, {"x": (1, 8)})
    report = twinrun.engine(model, baseline=lambda x: np.tanh(x), inputs=tmp_path, atol=1e-5)
    assert render_text(report).splitlines()[0].endswith("the stored output_*.pb were not compared")
    assert sum(item.name.endswith("output_0.pb") for item in report.skipped) == 3


@pytest.mark.parametrize("stored", [numpy_helper.from_list, numpy_helper.from_optional])
def test_sequences_go_in_and_come_out(tmp_path, stored):
    graph = "g (seq(float) s, float[2] x) => (seq(float) y) { y = SequenceInsert (s, x) }"
    onnx.save(
        onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + graph),
        tmp_path / "model.onnx",
    )
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    first, second = np.float32([1, 2, 3]), np.float32([4, 5])
    (folder / "input_0.pb").write_bytes(stored([first]).SerializeToString())
    onnx.save_tensor(numpy_helper.from_array(second), folder / "input_1.pb")
    for last, verdict in ((second, "pass"), (-second, "fail")):
        result = numpy_helper.from_list([first, last])
        (folder / "output_0.pb").write_bytes(result.SerializeToString())
        assert twinrun.engine(tmp_path / "model.onnx", inputs=tmp_path).verdict == verdict


@pytest.mark.parametrize(
    "name", ["test_expand_shape_model3", "test_sequence_model1", "test_shrink"]
)
def test_models_that_onnx_ships(name):
    report = twinrun.engine(SHIPPED / name / "model.onnx", inputs=SHIPPED / name, atol=1e-6)
    assert verdicts(report) == ("pass", "pass", "pass", None)


@pytest.mark.parametrize(("label", "verdict"), [("cat", "pass"), ("dog", "fail")])
def test_a_lone_string_is_judged_in_a_model_without_inputs(tmp_path, label, verdict):
    nodes = 's = Constant <value_string = "cat"> () y = Constant <value_floats = [1.0]> ()'
    model = write(tmp_path, f"g () => (float[1] y, string s) {{ {nodes} }}", {})
    stored = numpy_helper.from_array(np.array(label, object), "s")
    for folder in tmp_path.glob("test_data_set_*"):
        onnx.save_tensor(stored, folder / "output_1.pb")
    assert twinrun.engine(model, inputs=tmp_path).verdict == verdict


def test_a_sequence_of_one_is_no_batch_of_one(tmp_path):
    model = write(tmp_path, "g () => (float y) { y = Constant <value_float = 1.0> () }", {})
    graph = "g (seq(float) s) => (seq(float) y) { y = Identity (s) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + graph), model)
    folder = tmp_path / "test_data_set_0"
    for name in ("input_0.pb", "output_0.pb"):
        (folder / name).write_bytes(numpy_helper.from_list([np.ones(2, "f4")]).SerializeToString())
    assert verdicts(twinrun.engine(model, inputs=folder)) == ("pass", "pass", "pass", None)
