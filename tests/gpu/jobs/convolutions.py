"""Convolutions of many shapes, each of which cuDNN times. Arguments: FOLDER DEVICE."""

import itertools
import sys

import torch

folder, device = sys.argv[1:]
widths = (24, 64, 128, 256) if device == "cuda" else (4,)

torch.backends.cudnn.benchmark = True
torch.manual_seed(0)
features = {}
with torch.no_grad():
    for channels, size, kernel in itertools.product(widths, (7, 14, 28), (1, 3, 5)):
        conv = torch.nn.Conv2d(channels, channels, kernel, padding="same", device=device)
        image = torch.randn(2, channels, size, size, device=device)
        features[f"{channels}x{size}x{kernel}"] = conv(image)
torch.save(features, f"{folder}/features.pt")
