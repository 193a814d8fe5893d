"""How many of ONNX's own backend tests `twinrun engine` takes, of those that ONNX Runtime passes.

python -m benchmarks.engine_onnx_tests

The package ships some as folders. It generates those of single operators, and they are written here
in the same layout. ONNX Runtime is driven directly first, and held to each test's own tolerance.
"""

import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import twinrun
from benchmarks.measuring import print_table
from twinrun.runners.onnx_runtime import open_session

RTOL, ATOL = 1e-3, 1e-7
CONTRACT = {"rule": [{"rtol": RTOL, "atol": ATOL, "equal_nan": True}]}


def as_proto(value, port):
    if isinstance(value, onnx.TensorProto):
        return value
    if port.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, port.name)
    if port.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, port.name)
    return numpy_helper.from_array(np.asarray(value), port.name)


def write_case(case, folder):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    for side, values, ports in (("input", inputs, graph.input), ("output", outputs, graph.output)):
        for place, (value, port) in enumerate(zip(values, ports, strict=False)):
            file = folder / f"test_data_set_0/{side}_{place}.pb"
            file.write_bytes(as_proto(value, port).SerializeToString())


def read_side(folder, side, ports):
    for place, port in enumerate(ports):
        content = (folder / f"test_data_set_0/{side}_{place}.pb").read_bytes()
        if port.type.startswith("seq"):
            yield numpy_helper.to_list(onnx.SequenceProto.FromString(content))
        elif port.type.startswith("optional"):
            yield numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
        else:
            yield numpy_helper.to_array(onnx.TensorProto.FromString(content))


def agrees(actual, expected):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(agrees, actual, expected))
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return actual.shape == expected.shape and np.allclose(actual, expected, RTOL, ATOL, True)


def runtime_passes(folder):
    try:
        session = open_session(folder / "model.onnx", folder.name, "cpu")
        names = [port.name for port in session.get_inputs()]
        feed = dict(zip(names, read_side(folder, "input", session.get_inputs()), strict=True))
        expected = list(read_side(folder, "output", session.get_outputs()))
        return agrees(session.run(None, feed), expected)
    except Exception:
        return False


def outcome(folder):
    try:
        report = twinrun.engine(folder / "model.onnx", inputs=folder, contract=CONTRACT)
    except twinrun.TwinrunError as error:
        return "refused", str(error)
    return report.verdict, "; ".join([*report.errors, *report.engine.checks.signature.faults])


def main():
    from onnx.backend.test.case.node import collect_testcases

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for case in collect_testcases(None):
            write_case(case, Path(scratch, case.name))
        shipped = Path(onnx.__file__).parent.glob("backend/test/data/*/*/test_data_set_0")
        groups = {
            "shipped": [each.parent for each in shipped],
            "generated": Path(scratch).iterdir(),
        }
        table = []
        for group, folders in groups.items():
            count = Counter()
            for folder in sorted(folders):
                (verdict, reason), runs = outcome(folder), runtime_passes(folder)
                count.update(all=1, runs=runs, taken=runs and verdict == "pass")
                count.update(more=not runs and verdict == "pass")
                if runs and verdict != "pass":
                    print(f"{folder.name}: {verdict} {reason[:200]}")
            table.append([group, *(f"{count[key]:,}" for key in ("all", "runs", "taken", "more"))])
    header = ["Tests", "All", "Pass in ONNX Runtime", "Of those, in twinrun", "Only in twinrun"]
    print(f"onnx {onnx.__version__}")
    print_table(header, table)


if __name__ == "__main__":
    main()
