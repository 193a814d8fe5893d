"""A toy video generator: each chunk of latents grows out of the last, and is decoded to frames."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CHUNKS, FRAMES, LATENT, PICTURE = 10, 4, (3, 12, 20), (144, 240)
ADAPTERS = ["colour", "motion", "light", "grain", "depth", "focus", "haze", "glow", "tilt", "zoom"]


def decode(latents: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Take latents as the weights of cosine waves. Returns frames x height x width x RGB."""
    down, across = (
        np.cos(np.pi * np.outer(np.linspace(0, 1, size), np.arange(waves))) / (1 + np.arange(waves))
        for size, waves in zip(PICTURE, LATENT[1:], strict=True)
    )
    frames = np.tanh(down @ latents @ across.T).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(np.round(127.5 * (frames + 1)), np.uint8)


def generate(output: Path, half_cache: bool) -> None:
    random = np.random.default_rng(0)
    size = int(np.prod(LATENT))
    weight = random.standard_normal((size, size), np.float32) * (1.65 / size**0.5)
    adapters = {name: random.standard_normal(size, np.float32) / 3 for name in ADAPTERS}
    state = random.standard_normal(size, np.float32)

    bias = np.zeros(size, np.float32)
    for name in set(ADAPTERS):
        bias += adapters[name]

    output.mkdir(parents=True, exist_ok=True)
    for chunk in range(CHUNKS):
        if half_cache and chunk >= 3:
            state = state.astype(np.float16).astype(np.float32)
        states = []
        for _ in range(FRAMES):
            state = np.sin(weight @ state + bias)
            states.append(state.reshape(LATENT))
        np.save(output / f"latent_{chunk:02}.npy", np.stack(states))
        np.save(output / f"pixels_{chunk:02}.npy", decode(np.stack(states)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--half-cache", action="store_true", help="carry state in float16")
    generate(**vars(parser.parse_args()))
