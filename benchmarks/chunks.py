"""Runs of a chunked video model at the reference size: 40 files and 291 MB a side."""

import os
from pathlib import Path

CONTRACT = """
[[rule]]
kind = "latent"
match = "*latent_*"
atol = 0.03
rtol = 0.03
relative_l2 = 0.01
finite = true

[[rule]]
kind = "pixels"
match = "*pixels_*"
rescale = { from = [0, 255], to = [-1, 1] }
max_abs = 0.03
rmse = 0.01
"""


def write_runs(folder: Path) -> None:
    """Write `base`, its copy `same`, and `near`, which differs everywhere within `contract.toml`.

    `large/` holds each of the three ten times over, as hard links.
    """
    import torch

    random = torch.Generator().manual_seed(0)
    for prefix in ("", "steady_"):
        for chunk in range(10):
            latent = torch.randn(1, 16, 3, 60, 104, generator=random)
            shape = (1, 3, 12 if chunk else 9, 480, 832)
            pixels = torch.randint(2, 250, shape, generator=random, dtype=torch.uint8)
            errors = {
                "latent": 1e-3 * torch.randn(latent.shape, generator=random),
                "pixels": torch.randint(0, 2, shape, generator=random, dtype=torch.uint8),
            }
            for kind, tensor in (("latent", latent), ("pixels", pixels)):
                runs = {"base": tensor, "same": tensor, "near": tensor + errors[kind]}
                for run, values in runs.items():
                    path = folder / run / f"{prefix}{kind}_{chunk:02}.pt"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    torch.save(values, path)
                    for copy in range(10):
                        link = folder / "large" / run / f"part{copy}" / path.name
                        link.parent.mkdir(parents=True, exist_ok=True)
                        os.link(path, link)
    (folder / "contract.toml").write_text(CONTRACT)
