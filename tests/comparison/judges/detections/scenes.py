"""Synthetic detector outputs: a few confident objects among many rows of background."""

import numpy as np

TABLE = {"boxes": "dets", "box_format": "cxcywh", "logits": "labels", "activation": "sigmoid"}
CONTRACT = {"detections": TABLE}
OBJECTS = 3


def logit(probability):
    return np.log(probability / (1 - probability))


def scene(seed=0, rows=20, classes=5, objects=OBJECTS):
    """One image, without an image axis. Row i < objects is of class i, with the score 0.9."""
    random = np.random.default_rng(seed)
    dets = np.hstack([random.uniform(0.2, 0.8, (rows, 2)), random.uniform(0.05, 0.2, (rows, 2))])
    labels = random.uniform(-8, -5, (rows, classes))
    labels[range(objects), range(objects)] = logit(0.9)
    return {"dets": dets.astype(np.float32), "labels": labels.astype(np.float32)}


def shuffled(outputs, seed=0):
    """No row stays in its place."""
    order = np.random.default_rng(seed).permutation(len(outputs["dets"]))
    moved = np.empty_like(order)
    moved[order] = np.roll(order, 1)
    return {name: array[moved] for name, array in outputs.items()}


def stacked(*images):
    return {name: np.stack([image[name] for image in images]) for name in images[0]}


def decoded(outputs):
    """As after post-processing: corners, scores and classes."""
    centres, sizes = outputs["dets"][..., :2], outputs["dets"][..., 2:]
    return {
        "boxes": 640 * np.concatenate([centres - sizes / 2, centres + sizes / 2], -1),
        "scores": 1 / (1 + np.exp(-outputs["labels"].max(-1))),
        "classes": outputs["labels"].argmax(-1),
    }
