"""What ONNX Runtime's CPU provider hides when it computes a float16 graph in float32."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.report.engine import Overflow
from twinrun.runners.onnx_runtime import load_graph, open_session, run_session
from twinrun.tensors.dtypes import Array

_LARGEST = float(np.finfo(np.float16).max)
_EXTERNAL_DATA = "session.model_external_initializers_file_folder_path"


def first_overflow(
    path: Path, requests: Iterable[tuple[str, Mapping[str, Array]]]
) -> Overflow | None:
    """The first node whose float16 result passes 65504, for the first named request that has one.

    Large negative values are left alone, since attention masks are made of them.
    """
    import onnx

    model = onnx.shape_inference.infer_shapes(load_graph(path))
    nodes = _expose_maxima(onnx, model.graph)
    session = open_session(
        model.SerializeToString(),
        str(path),
        "cpu",
        configure=lambda options: options.add_session_config_entry(
            _EXTERNAL_DATA, str(path.parent)
        ),
    )
    for sample, request in requests:
        outputs = run_session(session, request)
        for maximum, node in nodes.items():
            if float(outputs[maximum]) > _LARGEST:
                return Overflow(node=node.name or node.output[0], op=node.op_type, sample=sample)
    return None


def _expose_maxima(onnx: Any, graph: Any) -> dict[str, Any]:
    """Add the maximum of each float16 result as an output. Returns their nodes, in order."""
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    nodes = {}
    for node in list(graph.node):
        for result in node.output:
            if types.get(result) == half and node.op_type not in ("Constant", "ConstantOfShape"):
                wide, maximum = f"{result}/twinrun_wide", f"{result}/twinrun_maximum"
                graph.node.append(onnx.helper.make_node("Cast", [result], [wide], to=single))
                graph.node.append(onnx.helper.make_node("ReduceMax", [wide], [maximum], keepdims=0))
                graph.output.append(onnx.helper.make_tensor_value_info(maximum, single, []))
                nodes[maximum] = node
    return nodes
