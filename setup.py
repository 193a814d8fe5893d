"""Builds the kernel. It is optional: without a compiler, the NumPy reference takes its place."""

from setuptools import Extension, setup

kernel = Extension(
    "twinrun.comparison.metrics._kernel",
    sources=["src/twinrun/comparison/metrics/kernel.c"],
    depends=["src/twinrun/comparison/metrics/kernel_loops.h"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    # Fused multiply-adds would make verdicts at a limit depend on the processor.
    extra_compile_args=["-O3", "-ffp-contract=off", "-fno-fast-math", "-Wno-psabi"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
