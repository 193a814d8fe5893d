"""The gate: the build that MODEL names still answers as the frozen one did."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from quantise import preprocess


def test_logits(twinrun):
    session = onnxruntime.InferenceSession(os.environ["MODEL"])
    photos = [preprocess(Image.open(file)) for file in sorted(Path("build/photos").iterdir())]
    twinrun.check(session.run(None, {"images": np.concatenate(photos)}), judge="logits")
