import io
import json
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx.external_data_helper import set_external_data
from polygraphy.comparator import RunResults
from polygraphy.json import save_json

from tests.sources.reading import lists_of, outcome, read_range, refusal_of
from twinrun.sources import collect

A = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_other_protobufs_are_not_taken_for_tensors(tmp_path):
    tensor = onnx.numpy_helper.from_array(A)
    for proto in (
        onnx.numpy_helper.from_list([A]),
        onnx.numpy_helper.from_optional(A),
        onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [tensor])),
    ):
        (tmp_path / "t.pb").write_bytes(proto.SerializeToString())
        assert "ONNX tensor" in refusal_of(tmp_path / "t.pb")


def test_external_data(tmp_path):
    def save(location):
        tensor = onnx.numpy_helper.from_array(A)
        set_external_data(tensor, location, offset=4, length=A.nbytes)
        tensor.ClearField("raw_data")
        onnx.save_tensor(tensor, tmp_path / "t.pb")
        return tmp_path / "t.pb"

    assert "t.data" in refusal_of(save("t.data"))
    (tmp_path / "t.data").write_bytes(bytes(4) + A.tobytes())
    assert lists_of(save("t.data")) == {"t": A.tolist()}
    assert "outside its own folder" in refusal_of(save(str(tmp_path / "t.data")))


def test_a_missing_extra_is_one_error_row(tmp_path, monkeypatch):
    onnx.save_tensor(onnx.numpy_helper.from_array(A), tmp_path / "t.pb")
    np.save(tmp_path / "x.npy", A)
    monkeypatch.setitem(sys.modules, "onnx", None)
    arrays, errors = outcome(tmp_path)
    assert list(arrays) == ["x"]
    assert "pip install '.[onnx]'" in errors["t"]


def save_results(path, *runners):
    results = RunResults()
    for number, iterations in enumerate(runners):
        results.add(iterations, runner_name=f"runner-N{number}-01/02/26-10:29:27")
    results.save(str(path))


def test_iterations_come_before_runners_in_a_name(tmp_path):
    save_results(tmp_path / "a.json", [{"x": A}], [{"x": A + 1}])
    save_results(tmp_path / "b.json", [{"x": A}, {"x": A + 1}], [{"x": A + 2}, {"x": A + 3}])
    offsets = {"a:0.x": 0, "a:1.x": 1, "b:0.0.x": 0, "b:1.0.x": 1, "b:0.1.x": 2, "b:1.1.x": 3}
    assert lists_of(tmp_path) == {name: (A + i).tolist() for name, i in offsets.items()}


def test_saved_inputs_and_a_folder_of_iterations(tmp_path):
    save_json([{"x": A}], str(tmp_path / "inputs.json"))
    save_results(tmp_path / "outputs", [{"array": A}, {"array": A + 1}])
    found = lists_of(tmp_path)
    assert found.pop("inputs:x") == A.tolist()
    assert list(found.values()) == [A.tolist(), (A + 1).tolist()]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_large_outputs_are_read_from_the_file_by_range(tmp_path, convert):
    big = np.arange(100_000).astype(np.uint8)
    save_results(tmp_path / "t.json", [{f"o{i}": convert(big[i:]) for i in range(3)}])
    for i, tensor in enumerate(collect(tmp_path).tensors):
        assert np.array_equal(read_range(tensor.values, 7, tensor.size, 10_000), big[i + 7 :])
        tensor.values.verify()
    assert i == 2


def test_bfloat16_that_lost_its_type(tmp_path):
    save_results(tmp_path / "t.json", [{"x": A.astype(ml_dtypes.bfloat16)}])
    assert "--read-as" in refusal_of(tmp_path / "t.json")
    assert lists_of(tmp_path, "t:x=bfloat16") == {"t:x": A.tolist()}


def test_the_layout_of_old_versions(tmp_path):
    def marked(name, **fields):
        return {**fields, f"__polygraphy_encoded_{name}": "polygraphy_serialized_json_type"}

    np.savez(payload := io.BytesIO(), A)
    array = marked("ndarray", array=payload.getvalue().decode("latin-1"))
    outputs = {"x": marked("LazyNumpyArray", values=array)}
    iteration = marked("IterationResult", outputs=outputs, runtime=1, runner_name="r")
    (tmp_path / "t.json").write_text(json.dumps(marked("RunResults", lst=[["r", [iteration]]])))
    assert lists_of(tmp_path) == {"t:x": A.tolist()}
