"""One small model in every runtime's form: y = x @ WEIGHTS, and ids passed through plus one."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2) - 2


def model(x, ids):
    return {"y": x @ WEIGHTS, "next": ids + 1}


def request(batch, first=0):
    """Small whole numbers, which every runtime and precision multiplies exactly."""
    return {
        "x": (np.arange(first, first + 3 * batch) % 11).astype(np.float32).reshape(batch, 3),
        "ids": np.arange(first, first + batch, dtype=np.int64).reshape(batch, 1),
    }


def save_graph(path, nodes, inputs, outputs, opset=19, **weights):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [helper.make_tensor_value_info(*each) for each in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]),
        path,
    )
    return path


def save_onnx(path, batch="batch", dtype=np.float32):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return save_graph(
        path,
        [
            helper.make_node("MatMul", ["x", "w"], ["y"]),
            helper.make_node("Add", ["ids", "one"], ["next"]),
        ],
        [("x", kind, [batch, 3]), ("ids", TensorProto.INT64, [batch, 1])],
        [("y", kind, [batch, 2]), ("next", TensorProto.INT64, [batch, 1])],
        w=WEIGHTS.astype(dtype),
        one=np.ones(1, np.int64),
    )
