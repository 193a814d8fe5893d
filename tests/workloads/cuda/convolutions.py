"""Convolutions of many shapes, for each of which cuDNN times its algorithms."""

import itertools
import sys

import torch

torch.backends.cudnn.benchmark = True
torch.manual_seed(0)
features = {}
with torch.no_grad():
    for channels, size, kernel in itertools.product((24, 64, 128, 256), (7, 14, 28), (1, 3, 5)):
        conv = torch.nn.Conv2d(channels, channels, kernel, padding="same", device="cuda")
        image = torch.randn(2, channels, size, size, device="cuda")
        features[f"{channels}x{size}x{kernel}"] = conv(image).cpu()
torch.save(features, f"{sys.argv[1]}/features.pt")
