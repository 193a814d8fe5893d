"""The environment variables that can move numbers."""

from __future__ import annotations

from collections.abc import Mapping

# An allow-list, because environments also hold secrets. What is missing here neither
# reaches a Ray worker nor stops a resume.
_NUMERIC = (
    *("PYTHONHASHSEED", "OMP_*", "GOMP_*", "KMP_*", "MKL_*", "OPENBLAS_*", "BLIS_*"),
    *("NUMEXPR_*_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NPY_*_CPU_FEATURES"),
    *("ATEN_CPU_CAPABILITY", "ONEDNN_*", "DNNL_*", "CUBLAS*", "CUDNN_*", "NVIDIA_TF32_OVERRIDE"),
    *("CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "PYTORCH_*ALLOC_CONF", "PYTORCH_JIT"),
    *("NCCL_ALGO", "NCCL_PROTO", "NCCL_*CHANNELS", "NCCL_NTHREADS", "NCCL_*_ENABLE"),
    *("NCCL_P2P_*", "TORCHINDUCTOR_*", "TORCHDYNAMO_DISABLE", "TORCH_COMPILE_*", "TORCH_CUDNN_*"),
    *("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "TORCH_BLAS_*", "TRITON_CACHE_AUTOTUNING", "XLA_FLAGS"),
    *("TRITON_F32_DEFAULT", "JAX_ENABLE_X64", "JAX_DEFAULT_MATMUL_PRECISION", "JAX_PLATFORMS"),
    *("TF_*DETERMINISTIC*", "TF_ENABLE_ONEDNN_OPTS", "NVTE_ALLOW_NONDETERMINISTIC_ALGO"),
    *("VLLM_BATCH_INVARIANT", "VLLM_ENABLE_V1_MULTIPROCESSING", "VLLM_ATTENTION_BACKEND"),
    *("VLLM_MARLIN_USE_ATOMIC_ADD", "VLLM_TRITON_FORCE_FIRST_CONFIG"),
)
ADDED_IN_EDITION_2 = (
    *("FLASH_ATTENTION_DETERMINISTIC", "LOKY_MAX_CPU_COUNT", "RAYON_NUM_THREADS"),
    *("OPENCV_FOR_THREADS_NUM", "POLARS_MAX_THREADS", "DASK_NUM_WORKERS"),
    *("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
)
"""A journal of the first edition did not record these."""
_NEVER = ("*_DIR", "*_PATH", "*_ROOT", "*_URL", "*KEY*", "*TOKEN*", "*SECRET*", "*PASS*", "*_LIB_*")


def numeric_variables(environment: Mapping[str, str]) -> dict[str, str]:
    import re  # Late, like all that the job itself may never import.
    from fnmatch import translate

    lists = _NUMERIC + ADDED_IN_EDITION_2, _NEVER
    numeric, never = (re.compile("|".join(map(translate, globs))) for globs in lists)
    names = (name for name in sorted(environment) if numeric.match(name) and not never.match(name))
    return {name: environment[name] for name in names}
