"""A RandomNormalLike node draws from ONNX Runtime's own generator, which nothing seeds."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

rng = np.random.default_rng(5)
nodes = [
    helper.make_node("MatMul", ["notes", "to_mel"], ["mel"], name="encode"),
    helper.make_node("RandomNormalLike", ["mel"], ["noise"], name="breath"),  # the fault: no seed
    helper.make_node("Add", ["mel", "noise"], ["noisy"], name="mix"),
    helper.make_node("Tanh", ["noisy"], ["audio"], name="decode"),
]
graph = helper.make_graph(
    nodes,
    "voice",
    [helper.make_tensor_value_info("notes", TensorProto.FLOAT, ["batch", 12, 8])],
    [helper.make_tensor_value_info("audio", TensorProto.FLOAT, ["batch", 12, 32])],
    [numpy_helper.from_array(rng.normal(0, 0.3, (8, 32)).astype("float32"), "to_mel")],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)

voice = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
(audio,) = voice.run(None, {"notes": rng.normal(size=(1, 12, 8)).astype("float32")})
np.save(Path(sys.argv[-1]) / "audio.npy", audio)
