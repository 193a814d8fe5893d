"""Small engines with known faults."""

import numpy as np
from onnx import TensorProto, helper

from tests.comparison.judges.detections.scenes import scene, shuffled, stacked
from tests.runners.models import save_graph


def verdicts(report):
    """Of the signature, repeat, baseline and batch checks."""
    return tuple(check.verdict for check in report.engine.checks.by_name().values())


def causes(report):
    return [dependence.cause for dependence in report.engine.checks.batch.depends_on]


def double(x):
    return {"y": 2 * x}


def noisy(scale, seed=0):
    random = np.random.default_rng(seed)
    return lambda x: {"y": 2 * x + scale * random.random(x.shape, np.float32)}


def detector(x):
    return stacked(*(scene(int(row[0])) for row in x))


def reordering_detector(x):
    """The same objects, in an order that depends on the batch size."""
    return stacked(*(shuffled(scene(int(row[0])), len(x)) for row in x))


def save_double(path, batch="batch", name="x"):
    ports = ([(port, TensorProto.FLOAT, [batch, 3])] for port in (name, "y"))
    return save_graph(
        path, [helper.make_node("Mul", [name, "two"], ["y"])], *ports, two=np.float32(2)
    )
