"""Ops that do the same work under different names."""

import re
from functools import cache

from twinrun.checks.locate.recording import Op

# The first pattern that fits the start of a name, in lower case and without underscores.
_FAMILIES = {
    "attention": r".*attention",
    "matmul": r".*(matmul|gemm|fullyconnected)|linear|(add|badd|scaled|int)?b?mm$|einsum",
    "conv": r"(?!convert).*conv",
    "quantize": r"(dynamic|de|fake)?quantize",
    "softmax": r"(safe)?softmax",
    "layernorm": r".*layernorm|mvn",
    "batchnorm": r".*batchnorm",
    "gelu": r".*gelu",
    "resize": r"resize|upsample|interpolate",
    "pad": r"(constant|reflection|replication)?pad",
    "mean": r"(reduce)?mean|.*(avg|average)pool",
    "sum": r"(reduce|cum)?sum",
    "maxpool": r"maxpool",
    "gather": r"gather|embedding|indexselect",
    "concat": r"cat$|concat",
    "mul": r"mul$|multiply",
    "div": r"div$|divide",
    "sub": r"r?sub$|subtract",
    "pow": r"pow",
}
PRODUCTS = frozenset({"matmul", "conv", "attention"})
SUMS = PRODUCTS | {"mean", "sum"}
"""Their result depends on the order in which many terms are added."""


def family(op: Op) -> str:
    return _family(op.kind)


@cache
def _family(kind: str) -> str:
    name = kind.lower().replace("_", "").removeprefix("qlinear")
    return next((known for known, start in _FAMILIES.items() if re.match(start, name)), name)
