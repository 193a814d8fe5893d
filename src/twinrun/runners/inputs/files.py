"""Samples stored one a file: images, or tensors keyed by input name."""

from pathlib import Path

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.base.ordering import natural_key
from twinrun.tensors.dtypes import Array

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
TENSOR_SUFFIXES = frozenset({".npy", ".npz", ".pb", ".pt", ".pth", ".safetensors"})


def list_files(folder: Path) -> list[Path]:
    """The files under `folder`, in natural order, without hidden ones."""
    files = [
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    ]
    return sorted(files, key=lambda path: natural_key(str(path)))


def samples_among(files: list[Path], folder: Path) -> list[Path]:
    """The images, or the tensor files."""
    files = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES | TENSOR_SUFFIXES]
    if not files:
        known = " ".join(sorted(IMAGE_SUFFIXES) + sorted(TENSOR_SUFFIXES))
        raise TwinrunError(
            f"{folder} holds no images or tensor files ({known}). For a video, name the file."
        )
    if odd := next((path for path in files if is_image(path) != is_image(files[0])), None):
        raise TwinrunError(
            f"{folder} mixes images and tensor files, such as {files[0].name} and {odd.name}. "
            "Keep one kind in the folder."
        )
    return files


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(path: Path) -> Array:
    """Height x width x 3 RGB, turned upright as its EXIF tag says."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise TwinrunError(
                    f"{path} has more than 8 bits a channel, and RGB would clip it. "
                    "Save the samples as tensor files."
                )
            return np.array(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TwinrunError(
            f"cannot read the image {path}: {error}. Replace or remove it."
        ) from None


def read_tensors(path: Path) -> dict[str, Array]:
    """The file's tensors by key. A bare tensor is keyed by ""."""
    from twinrun.sources import collect

    collection = collect(path)
    if collection.unreadable:
        raise TwinrunError(collection.unreadable[0].message)
    arrays = {tensor.key: tensor.read() for tensor in collection.tensors if not tensor.is_number}
    if not arrays:
        raise TwinrunError(f"{path} holds no tensors. Save one sample in it, or remove it.")
    return arrays
