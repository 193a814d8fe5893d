"""A model in FP16 on the device, against the same model in FP32."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import twinrun
from twinrun.render.text import render_text


@pytest.mark.parametrize(("eps", "guilty"), [(1e-5, None), (1e-1, "4")])
def test_rounding_passes_and_a_changed_layer_is_named(device, tmp_path, eps, guilty):
    torch.manual_seed(0)
    layers = [(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(3)]
    baseline = nn.Sequential(*(layer for block in layers for layer in block)).eval().to(device)
    candidate = copy.deepcopy(baseline).half()
    candidate[4].eps = eps
    for number, sample in enumerate(np.random.default_rng(0).normal(size=(2, 1, 16, 64))):
        np.save(tmp_path / f"sample_{number}.npy", sample.astype("float32"))
    report = twinrun.locate(candidate, baseline=baseline, inputs=tmp_path, cast_inputs=True)
    blamed = report.first_divergence and report.first_divergence.module
    assert (report.verdict, blamed) == ("fail" if guilty else "pass", guilty), render_text(report)
