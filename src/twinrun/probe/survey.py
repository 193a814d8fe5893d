"""What this process has used, read without importing a library or starting a device."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

_LIBRARIES = """
    numpy torch triton jax tensorflow vllm sglang transformers diffusers onnxruntime openvino
    tensorrt cupy scipy
"""
_POOLS = "joblib numba numexpr cv2 tokenizers polars dask"
USED_IF_IMPORTED = {
    "numpy": ("numpy",),
    "torch": ("torch",),
    "inductor": ("torch._inductor.graph",),
    "xla": ("jaxlib", "tensorflow", "torch_xla"),
    "vllm": ("vllm",),
    "triton": ("triton.runtime.autotuner",),
    "transformers": ("transformers",),
}


def imported() -> list[str]:
    """The libraries that decide which lines of a cure are worth printing."""
    return [name for name in (_LIBRARIES + _POOLS).split() if name in sys.modules]


def uses_by_import() -> list[str]:
    return [use for use, names in USED_IF_IMPORTED.items() if any(map(sys.modules.get, names))]


def uses() -> list[str]:
    """The parts of the stack in use, by the names that the catalogue's `needs` give them."""
    found = set(uses_by_import())
    mapped = attempt(_mapped_files) or ""
    torch = sys.modules.get("torch")
    if "/dev/nvidia" in mapped or (torch and attempt(lambda: torch.cuda.is_initialized())):
        found.add("cuda")
    if "libmkl" in mapped or (torch and attempt(lambda: torch._C.has_mkl)):
        found.add("mkl")
    return sorted(found)


def versions() -> dict[str, str]:
    found: dict[str, Any] = {"python": ".".join(map(str, sys.version_info[:3]))}
    for name in _LIBRARIES.split():
        found[name] = getattr(sys.modules.get(name), "__dict__", {}).get("__version__")
    if torch := sys.modules.get("torch"):
        found["cuda"] = attempt(lambda: torch.version.cuda)
        if attempt(lambda: torch.cuda.is_initialized()):
            found["cudnn"] = attempt(lambda: torch.backends.cudnn.version())
            found["nccl"] = attempt(lambda: ".".join(map(str, torch.cuda.nccl.version())))
            found["nvidia-driver"] = attempt(lambda: _read("/sys/module/nvidia/version").strip())
    return {name: str(version) for name, version in found.items() if version}


def devices() -> list[str]:
    """The processor, then each GPU if the job started CUDA."""
    names = [attempt(_processor) or os.uname().machine]
    cuda: Any = sys.modules.get("torch.cuda")
    if cuda and attempt(lambda: cuda.is_initialized()):
        names += attempt(lambda: list(map(cuda.get_device_name, range(cuda.device_count())))) or []
    return names


def threads() -> Any:
    torch = sys.modules.get("torch")
    return attempt(lambda: torch.get_num_threads()) if torch else None


def torch_seed() -> Any:
    torch = sys.modules.get("torch")
    return attempt(lambda: torch.initial_seed()) if torch else None


def torch_flags() -> dict[str, str]:
    torch: Any = sys.modules.get("torch")
    readers = {
        "deterministic_algorithms": lambda: torch.are_deterministic_algorithms_enabled(),
        "float32_matmul_precision": lambda: torch.get_float32_matmul_precision(),
        "default_dtype": lambda: torch.get_default_dtype(),
        "cpu_capability": lambda: torch.backends.cpu.get_cpu_capability(),
        "cudnn.benchmark": lambda: torch.backends.cudnn.benchmark,
        "cudnn.deterministic": lambda: torch.backends.cudnn.deterministic,
    }
    values = {name: attempt(read) for name, read in readers.items()} if torch else {}
    return {f"torch.{name}": str(value) for name, value in values.items() if value is not None}


def ran_other_programs() -> bool:
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0


def attempt(read: Callable[[], Any]) -> Any:
    """A release that lacks one reading must not cost the whole receipt."""
    try:
        return read()
    except Exception:
        return None


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _mapped_files() -> str:
    return _read("/proc/self/maps")


def _processor() -> str:
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        return next(line for line in file if line.startswith("model name")).split(":")[1].strip()
