"""Quantise the export to INT8, but for the nodes named: python quantise.py OUTPUT [NODE...]"""

import sys
from pathlib import Path

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from PIL import Image


def preprocess(picture):
    pixels = (np.asarray(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


class Photos(CalibrationDataReader):
    def __init__(self):
        files = sorted(Path("build/calibration").iterdir())
        self.feeds = ({"images": preprocess(Image.open(file))} for file in files)

    def get_next(self):
        return next(self.feeds, None)


if __name__ == "__main__":
    output, *in_float = sys.argv[1:]
    quantize_static(
        "build/fp32.onnx",
        output,
        Photos(),
        nodes_to_exclude=in_float,
        per_channel=True,
        # Signed weights would saturate on processors without VNNI.
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QUInt8,
        extra_options={"WeightSymmetric": True},
    )
