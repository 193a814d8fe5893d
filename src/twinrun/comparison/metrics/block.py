"""Measuring one pair of blocks: by the kernel where it can, else by the NumPy reference."""

from twinrun.comparison.metrics.figures import BlockFigures, Found, Metrics, Oddity, Spot, Tolerance
from twinrun.tensors.dtypes import Array, dtype_name
from twinrun.tensors.lazy import np

try:
    from twinrun.comparison.metrics import _kernel
except ImportError:
    _kernel = None  # type: ignore[assignment]
kernel = _kernel

_NAMES = "uint8 int8 uint16 int16 uint32 int32 int64 float16 bfloat16 float32 float64"
KERNEL_TYPES = {name: code for code, name in enumerate(_NAMES.split())}


def kernel_in_use() -> str:
    return f"C kernel, {kernel.instruction_set()}" if kernel else "NumPy reference, no C kernel"


def measure_block(baseline: Array, candidate: Array, tolerance: Tolerance, start: int) -> Metrics:
    """Measure two flat blocks whose first elements lie at position `start` of their tensors."""
    oddities: dict[Oddity, Found] = {}
    kept = None
    figures = _by_kernel(baseline, candidate, tolerance)
    if figures is None and not (_is_plain(baseline) and _is_plain(candidate)):
        return measure_block(_plain(baseline), _plain(candidate), tolerance, start)

    def spot(index: int) -> Spot:
        return Spot(start + index, baseline.item(index), candidate.item(index))

    if figures is None:
        from twinrun.comparison.metrics.reference import measure_finite

        b, c = _native(baseline), _native(candidate)
        finite = np.isfinite(b) & np.isfinite(c)
        if not finite.all():
            oddities = {
                kind: Found(int(np.count_nonzero(places)), spot(int(places.argmax())))
                for kind, places in _odd_places(b, c).items()
                if places.any()
            }
            kept = np.flatnonzero(finite)
            b, c = b[kept], c[kept]
            figures = _by_kernel(b, c, tolerance)
        figures = figures or measure_finite(b, c, tolerance)

    differing, outside, max_abs, largest, excess, furthest, peak, error, old, new, dot = figures
    if differing and kept is not None:
        largest, furthest = int(kept[largest]), int(kept[furthest])
    worst = spot(largest) if differing else None
    far = (worst if worst and furthest == largest else spot(furthest)) if excess else None
    count = baseline.size if kept is None else kept.size
    return Metrics(
        count, differing, outside, max_abs, worst, excess, far, peak, error, old, new, dot, oddities
    )


def _is_plain(block: Array) -> bool:
    return dtype_name(block.dtype) in KERNEL_TYPES or block.itemsize >= 8


def _plain(block: Array) -> Array:
    """Booleans as 0 and 1; fp8 and the other small types as a NumPy type that holds them."""
    name = dtype_name(block.dtype)
    if name == "bool":
        return np.minimum(block.view(np.uint8), 1)
    if _is_plain(block):
        return block
    return block.astype(np.complex64 if "complex" in name else np.float32)


def _native(block: Array) -> Array:
    """NumPy is slow on float16, and its promotion rules do not know bfloat16."""
    return block.astype(np.float32) if "float16" in dtype_name(block.dtype) else block


def _by_kernel(baseline: Array, candidate: Array, tolerance: Tolerance) -> BlockFigures | None:
    baseline_type = KERNEL_TYPES.get(dtype_name(baseline.dtype))
    candidate_type = KERNEL_TYPES.get(dtype_name(candidate.dtype))
    if kernel is None or baseline_type is None or candidate_type is None:
        return None
    return kernel.measure(
        baseline, baseline_type, candidate, candidate_type, baseline.size, tolerance
    )


def _odd_places(baseline: Array, candidate: Array) -> dict[Oddity, Array]:
    baseline_nan, candidate_nan = np.isnan(baseline), np.isnan(candidate)
    infinite = (np.isinf(baseline) | np.isinf(candidate)) & ~(baseline_nan | candidate_nan)
    return {
        "both_nan": baseline_nan & candidate_nan,
        "baseline_nan": baseline_nan & ~candidate_nan,
        "candidate_nan": candidate_nan & ~baseline_nan,
        "same_infinity": infinite & (baseline == candidate),
        "other_infinity": infinite & (baseline != candidate),
    }
