"""A real video pipeline's chunks: a rerun is identical, and bfloat16 gets the right figures."""

import pytest
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel

import twinrun


@torch.no_grad()
def generate(folder, dtype=torch.float32):
    folder.mkdir()
    torch.manual_seed(0)
    sizes = {"attention_head_dim": 12, "text_dim": 32, "freq_dim": 32, "ffn_dim": 32}
    transformer = WanTransformer3DModel(num_attention_heads=2, num_layers=2, **sizes).eval()
    vae = AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1).eval()
    text = torch.randn(1, 8, 32)
    for chunk in range(3):
        latent = torch.randn(1, 16, 3, 8, 8)
        for time in (1000, 500):
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                latent = latent - 0.5 * transformer(latent, torch.tensor([time]), text).sample
        pixels = ((vae.decode(latent).sample + 1) * 127.5).round().to(torch.uint8)
        torch.save(latent, folder / f"latent_{chunk:02}.pt")
        torch.save(pixels[0].permute(1, 2, 3, 0), folder / f"pixels_{chunk:02}.pt")
    return folder


def test_a_rerun_and_a_bfloat16_variant(tmp_path):
    baseline = generate(tmp_path / "baseline")
    rerun = twinrun.compare(baseline, generate(tmp_path / "rerun"))
    assert [row.status for row in rerun.rows] == ["identical"] * 6

    report = twinrun.compare(baseline, generate(tmp_path / "half", torch.bfloat16))
    assert report.summary.failed == 6
    for row in report.rows:
        old, new = (torch.load(path).double() for path in (row.baseline_path, row.candidate_path))
        error = new - old
        assert row.max_abs == error.abs().max() == error[row.worst.index].abs()
        assert row.rmse == pytest.approx(error.square().mean().sqrt().item(), rel=1e-12)
        assert row.relative_l2 == pytest.approx((error.norm() / old.norm()).item(), rel=1e-12)
