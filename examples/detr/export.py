"""Export facebook/detr-resnet-50 to ONNX: as it is, in FP16, and with a BGR bug.

python export.py FOLDER
"""

import os
import re
import shutil
import sys
import warnings
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from safetensors.torch import load_file
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

MODEL = "facebook/detr-resnet-50"
SIZE = 576

# The checkpoint names its backbone as timm does. Transformers has the same ResNet under other
# names, which spares us timm and torchvision.
BACKBONE_NAMES = [
    (r"model\.conv1\.", "model.embedder.embedder.convolution."),
    (r"model\.bn1\.", "model.embedder.embedder.normalization."),
    (r"\.layer(\d)\.", lambda found: f".encoder.stages.{int(found[1]) - 1}.layers."),
    (r"\.conv(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.normalization."),
    (r"\.downsample\.0\.", ".shortcut.convolution."),
    (r"\.downsample\.1\.", ".shortcut.normalization."),
]


class Detector(torch.nn.Module):
    """Rows sorted by score, as in detectors that end in a top-k. Rounding reorders them."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        result = self.model(pixel_values=images)
        scores = result.logits.softmax(-1)[..., :-1].amax(-1)
        order = scores.argsort(-1, descending=True)[..., None]
        return (
            result.pred_boxes.gather(1, order.expand_as(result.pred_boxes)),
            result.logits.gather(1, order.expand_as(result.logits)),
        )


def load_model():
    weights = {}
    for name, weight in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        for pattern, replacement in BACKBONE_NAMES:
            name = re.sub(pattern, replacement, name)
        if not name.endswith("num_batches_tracked"):
            weights[name] = weight
    # The configuration's defaults are this model's.
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    model, loading = DetrForObjectDetection.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if loading["missing_keys"] or loading["unexpected_keys"]:
        sys.exit(f"The checkpoint does not fit this version of Transformers: {loading}")
    return Detector(model).eval()


def export(path):
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            load_model(),
            (torch.zeros(2, 3, SIZE, SIZE),),
            path,
            input_names=["images"],
            output_names=["dets", "labels"],
            dynamic_axes={name: {0: "batch"} for name in ("images", "dets", "labels")},
            dynamo=False,
        )


def in_fp16(model):
    """FP16 weights and arithmetic behind FP32 inputs and outputs, as engines usually have."""
    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    return converted.model


def with_bgr_bug(model):
    """Swap red and blue at the input, as a rebuild that assumed OpenCV's order would."""
    graph = model.graph
    for node in graph.node:
        node.input[:] = ["swapped" if name == "images" else name for name in node.input]
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 1, 0]), "bgr"))
    graph.node.insert(0, onnx.helper.make_node("Gather", ["images", "bgr"], ["swapped"], axis=1))
    return model


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    original = folder / "detr.onnx"
    export(original)
    onnx.save(in_fp16(onnx.load(original)), folder / "detr-fp16.onnx")
    onnx.save(with_bgr_bug(onnx.load(original)), folder / "detr-bgr.onnx")
    shutil.copytree(
        Path(__file__).with_name("repository"), folder / "repository", dirs_exist_ok=True
    )
    shutil.copy(original, folder / "repository/detr/1/model.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
