"""A toy detector of red, green and blue discs, in three builds."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

Outputs = dict[str, NDArray[Any]]
QUERIES = 8


def original(images: NDArray[Any]) -> Outputs:
    boxes, logits = zip(*map(_detect, images), strict=True)
    return {"boxes": np.stack(boxes), "logits": np.stack(logits)}


def rebuilt(images: NDArray[Any]) -> Outputs:
    """Half precision, and a final sort by score."""
    outputs = original(images.astype(np.float16))
    order = np.argsort(-outputs["logits"].max(axis=2, keepdims=True), axis=1, kind="stable")
    return {name: np.take_along_axis(values, order, axis=1) for name, values in outputs.items()}


def bgr_bug(images: NDArray[Any]) -> Outputs:
    return rebuilt(images[:, ::-1])


def _detect(image: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each colourful patch is an object, and the channel that stands out is its class."""
    _, height, width = image.shape
    colour = image - image.mean(axis=0)
    patches, _ = ndimage.label(colour.max(axis=0) > 0.15)
    boxes, logits = np.zeros((QUERIES, 4), np.float32), np.full((QUERIES, 3), -8, np.float32)
    for query, (rows, columns) in enumerate(ndimage.find_objects(patches)[:QUERIES]):
        corners = columns.start, rows.start, columns.stop, rows.stop
        boxes[query] = np.divide(corners, (width, height, width, height))
        logits[query] = 10 * colour[:, patches == query + 1].mean(axis=1)
    return boxes, logits


def draw_frames(folder: Path) -> None:
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(4):
        picture = Image.new("RGB", (320, 200), (226, 226, 222))
        for slot in range(3):
            x, y = 55 + 105 * slot, int(random.integers(55, 145))
            radius = int(random.integers(22, 44))
            colour = random.integers(50, 90, 3)
            colour[(index + slot) % 3] = random.integers(180, 240)
            disc = (x - radius, y - radius, x + radius, y + radius)
            ImageDraw.Draw(picture).ellipse(disc, tuple(colour.tolist()))
        picture.save(folder / f"frame_{index}.png")
