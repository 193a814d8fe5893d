"""Writes a small upsampling network as two ONNX builds: fp32, and fp16 with one wrong setting."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

SHAPE = (8, 16, 16)


def network(dtype: np.dtype[Any], wrong_block: int | None = None) -> Any:
    helper, random = onnx.helper, np.random.default_rng(0)
    weights = {"twice": np.array([1, 1, 2, 2], np.float32)}
    nodes = []

    def add(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    x = add("Cast", "x", "image", to=helper.np_dtype_to_tensor_dtype(dtype))
    for number in range(4):
        block = f"block{number}"
        weights[f"{block}.weight"] = random.normal(0, 0.1, (8, 8, 3, 3)).astype(dtype)
        y = add("Conv", f"{block}.conv", x, f"{block}.weight", pads=[1] * 4, strides=[2, 2])
        y = add("Tanh", f"{block}.tanh", y)
        grid = "align_corners" if number == wrong_block else "half_pixel"
        settings = {"mode": "linear", "coordinate_transformation_mode": grid}
        y = add("Resize", f"{block}.upsample", y, "", "twice", **settings)
        x = add("Add", f"{block}.add", x, y)
    add("Cast", "features", x, to=onnx.TensorProto.FLOAT)
    image, features = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *SHAPE])
        for name in ("image", "features")
    )
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "upsampler", [image], [features], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


if __name__ == "__main__":
    onnx.save(network(np.dtype("float32")), "fp32.onnx")
    onnx.save(network(np.dtype("float16"), wrong_block=2), "fp16.onnx")
    Path("images").mkdir(exist_ok=True)
    for sample in range(3):
        pixels = np.random.default_rng(sample).normal(size=(1, *SHAPE))
        np.save(f"images/{sample}.npy", pixels.astype(np.float32))
