"""Just enough of Triton to run jobs/autotuned.py on a CPU. The real one is a gigabyte."""

from triton.runtime.autotuner import Autotuner, Config
from triton.runtime.jit import JITFunction as jit

__all__ = ["Config", "autotune", "jit"]


def autotune(configs, key):
    return lambda kernel: Autotuner(kernel, configs)
