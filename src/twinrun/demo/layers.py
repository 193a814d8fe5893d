"""A small upsampling network as two ONNX builds: fp32, and fp16 with one wrong setting."""

from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import import_extra

_WIDTH, _SIZE, _BLOCKS, _WRONG_BLOCK = 8, 16, 4, 2


def write_builds(folder: Path) -> None:
    """fp32.onnx, fp16.onnx and samples/."""
    onnx = import_extra("onnx", "onnx", "the demo of twinrun locate")
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    for number in range(3):
        image = np.random.default_rng(number).normal(size=(1, _WIDTH, _SIZE, _SIZE))
        np.save(folder / "samples" / f"{number}.npy", image.astype(np.float32))
    onnx.save(_network(onnx, np.dtype("float32"), None), folder / "fp32.onnx")
    onnx.save(_network(onnx, np.dtype("float16"), _WRONG_BLOCK), folder / "fp16.onnx")


def _network(onnx: Any, dtype: np.dtype[Any], wrong_block: int | None) -> Any:
    helper, random = onnx.helper, np.random.default_rng(0)
    weights = {"twice": np.array([1, 1, 2, 2], np.float32)}
    nodes = [helper.make_node("Cast", ["image"], ["x"], to=helper.np_dtype_to_tensor_dtype(dtype))]

    def add(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    x = "x"
    for number in range(_BLOCKS):
        block = f"block{number}"
        weights[f"{block}.weight"] = random.normal(0, 0.1, (_WIDTH, _WIDTH, 3, 3)).astype(dtype)
        y = add("Conv", f"{block}.conv", x, f"{block}.weight", pads=[1] * 4, strides=[2, 2])
        y = add("Tanh", f"{block}.tanh", y)
        grid = "align_corners" if number == wrong_block else "half_pixel"
        settings = {"mode": "linear", "coordinate_transformation_mode": grid}
        y = add("Resize", f"{block}.upsample", y, "", "twice", **settings)
        x = add("Add", f"{block}.add", x, y)
    add("Cast", "features", x, to=onnx.TensorProto.FLOAT)
    inputs, outputs = (
        [
            helper.make_tensor_value_info(
                name, onnx.TensorProto.FLOAT, ["batch", _WIDTH, _SIZE, _SIZE]
            )
        ]
        for name in ("image", "features")
    )
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "upsampler", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
