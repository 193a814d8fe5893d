"""Builds the C kernels. They are optional: without a compiler, NumPy takes their place."""

from glob import glob

from setuptools import Extension, setup


def kernel(package: str, name: str) -> Extension:
    folder = "src/" + package.replace(".", "/")
    return Extension(
        f"{package}._{name}",
        sources=[f"{folder}/{name}.c"],
        depends=sorted(glob(f"{folder}/*.h")),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        # Fused multiply-adds would make verdicts at a limit depend on the processor.
        extra_compile_args=["-O3", "-ffp-contract=off", "-fno-fast-math", "-Wno-psabi"],
        py_limited_api=True,
        optional=True,
    )


setup(
    ext_modules=[
        kernel("twinrun.comparison.metrics", "kernel"),
        kernel("twinrun.comparison.judges.logits", "divergence"),
        kernel("twinrun.sources.storage", "reads"),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
