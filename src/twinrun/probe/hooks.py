"""The controls that take more than a variable or a flag. The catalogue names them by key."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

from .callers import find_caller
from .listings import sort_listings
from .switches import Switch

SEED = 0


def _seed(switch: Switch) -> None:
    streams = switch.streams()

    def seed_python(random: Any) -> None:
        random.seed(SEED)
        # Registered after the hook with which `random` reseeds itself from the system.
        os.register_at_fork(after_in_child=lambda: random.seed(streams.bits("fork", 64)))

    switch.on_import("random", seed_python)
    switch.on_import("numpy.random", lambda random: random.seed(SEED))
    switch.on_import("torch", lambda torch: torch.manual_seed(SEED))
    switch.on_import("onnxruntime", lambda runtime: runtime.set_seed(SEED))


def _entropy(switch: Switch) -> None:
    streams = switch.streams()

    def draw(library: str, bits: int) -> int:
        switch.note_caller(library)
        return streams.bits(library, bits)

    def cover_numpy(random: Any) -> None:
        module = random.bit_generator
        switch.expect("NumPy's source of entropy", lambda: module.randbits is ours, True)
        ours = partial(draw, "numpy")
        if hasattr(module, "randbits"):
            module.randbits = ours

    def cover_python(random: Any) -> None:
        original = random.Random.seed

        def seed(self: Any, a: Any = None, version: int = 2) -> None:
            # Names of temporary files must stay unpredictable.
            if a is None and "tempfile" not in find_caller().modules:
                a = draw("random", 128)
            original(self, a, version)

        random.Random.seed = seed
        random.seed = random._inst.seed

    def cover_torch(torch: Any) -> None:
        def seed() -> Any:
            return torch.manual_seed(draw("torch", 63)).initial_seed()

        torch.seed = torch.random.seed = seed

    switch.on_import("numpy.random", cover_numpy)
    switch.on_import("random", cover_python)
    switch.on_import("torch", cover_torch)


def _urandom(switch: Switch) -> None:
    streams = switch.streams()

    def urandom(size: int) -> bytes:
        switch.note_caller("random", "secrets", "uuid", "numpy")
        return streams.take("urandom", size)

    os.urandom = urandom
    switch.on_import("random", lambda random: setattr(random, "_urandom", urandom))


def _hash_seed(switch: Switch) -> None:
    switch.expect("sys.flags.hash_randomization", lambda: sys.flags.hash_randomization, 0)


def _single_thread(switch: Switch) -> None:
    def watch(torch: Any) -> None:
        switch.expect("torch.get_num_threads()", torch.get_num_threads, 1)

    def hold_joblib(module: Any) -> None:
        """Its variable bounds `n_jobs=-1`, and not a number that the script gives."""
        original = module.Parallel.__init__

        @wraps(original)
        def init(parallel: Any, *args: Any, **options: Any) -> None:
            original(parallel, *args, **options)
            if (parallel.n_jobs or 1) > 1:
                switch.note_caller("joblib")
                parallel.n_jobs = 1

        module.Parallel.__init__ = init

    switch.on_import("torch", watch)
    switch.on_import("joblib.parallel", hold_joblib)


def _deterministic_algorithms(switch: Switch, warn_only: bool = False) -> None:
    def apply(torch: Any) -> None:
        torch.use_deterministic_algorithms(True, warn_only=warn_only)
        enabled = torch.are_deterministic_algorithms_enabled
        switch.expect("torch.are_deterministic_algorithms_enabled()", enabled, True)

    switch.on_import("torch", apply)


def _cudnn_benchmark_off(switch: Switch) -> None:
    """Benchmarking is off until a script turns it on, so this control must outlast the script."""

    def hold_off(torch: Any) -> None:
        original = torch._C._set_cudnn_benchmark

        def keep_off(wanted: bool) -> None:
            if wanted:
                switch.note_caller("torch", "contextlib")
            original(False)

        torch._C._set_cudnn_benchmark = keep_off
        vars(type(torch.backends.cudnn))["benchmark"].setter = keep_off
        switch.expect("torch.backends.cudnn.benchmark", torch._C._get_cudnn_benchmark, False)

    switch.on_import("torch", hold_off)


def _inductor_deterministic(switch: Switch) -> None:
    """Dynamo clears the flag after each compile, so it is set again before the next."""

    def renew(dynamo: Any) -> None:
        config: Any = import_module("torch._inductor.config")
        switch.expect("Inductor's support for it", lambda: hasattr(config, "deterministic"), True)
        if hasattr(config, "deterministic"):
            callback = dynamo.on_compile_start(lambda *_: setattr(config, "deterministic", True))
            kept = dynamo.callback_handler.start_callbacks  # torch._dynamo.reset() empties it.
            switch.expect("keeping it across compiles", lambda: callback in kept, True)

    switch.on_import("torch._dynamo", renew)


def _triton_tuning_off(switch: Switch) -> None:
    """Every config that can run gets the same time, so the tuner takes the first of them."""

    def run_once(kernel: Callable[[], object], *_: Any, **__: Any) -> list[float]:
        kernel()
        return [0.0] * 3

    def apply(module: Any) -> None:
        original = module.Autotuner._bench

        def bench(tuner: Any, *args: Any, **options: Any) -> list[float]:
            tuner.do_bench = run_once  # Before Triton 3.2 this is unused, and the time is ignored.
            times = original(tuner, *args, **options)
            failed = float("inf") in (times if isinstance(times, (list, tuple)) else [times])
            return [float("inf") if failed else 0.0] * 3

        module.Autotuner._bench = bench

    switch.on_import("triton.runtime.autotuner", apply)


def _jit_fuser_off(switch: Switch) -> None:
    def apply(torch: Any) -> None:
        torch._C._jit_set_texpr_fuser_enabled(False)
        switch.expect("the TorchScript fuser", torch._C._jit_texpr_fuser_enabled, False)

    switch.on_import("torch", apply)


def _math_attention(switch: Switch) -> None:
    def apply(torch: Any) -> None:
        cuda = torch.backends.cuda
        for backend in ("flash", "mem_efficient", "cudnn"):
            if hasattr(cuda, f"enable_{backend}_sdp"):
                getattr(cuda, f"enable_{backend}_sdp")(False)
                switch.expect(
                    f"{backend} attention", getattr(cuda, f"{backend}_sdp_enabled"), False
                )

    switch.on_import("torch", apply)


HOOKS: dict[str, Callable[[Switch], None]] = {
    "seed": _seed,
    "entropy": _entropy,
    "urandom": _urandom,
    "hash-seed": _hash_seed,
    "single-thread": _single_thread,
    "deterministic-algorithms": _deterministic_algorithms,
    "deterministic-algorithms-warn": partial(_deterministic_algorithms, warn_only=True),
    "cudnn-benchmark-off": _cudnn_benchmark_off,
    "inductor-deterministic": _inductor_deterministic,
    "triton-tuning-off": _triton_tuning_off,
    "listing-order": sort_listings,
    "jit-fuser-off": _jit_fuser_off,
    "math-attention": _math_attention,
}
