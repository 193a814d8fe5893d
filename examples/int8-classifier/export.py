"""Export microsoft/resnet-18 to ONNX, and cut photos to calibrate and check it on."""

import warnings
from pathlib import Path

import torch
from PIL import Image
from skimage import data
from transformers import AutoModelForImageClassification

PHOTOS = ["astronaut", "chelsea", "coffee", "rocket"]

for folder, corners in {"calibration": [0, 64], "photos": [16, 48]}.items():
    Path("build", folder).mkdir(parents=True, exist_ok=True)
    for name in PHOTOS:
        photo = Image.fromarray(getattr(data, name)()).resize((288, 288))
        for at in corners:
            photo.crop((at, at, at + 224, at + 224)).save(f"build/{folder}/{name}_{at}.png")

model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-18", return_dict=False)
with warnings.catch_warnings(action="ignore"):
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        "build/fp32.onnx",
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )
