"""The KL divergence of each row of logits: by the C kernel where it was built, else by NumPy."""

import numpy as np

from twinrun.tensors.dtypes import Array

try:
    from twinrun.comparison.judges.logits import _divergence as kernel
except ImportError:
    kernel = None  # type: ignore[assignment]


def kl_of_rows(before: Array, after: Array, old_peaks: Array, new_peaks: Array) -> Array:
    """The peaks are each row's largest logit. A row with an infinity gives NaN or infinity."""
    if kernel and before.dtype == np.float32:
        kl = np.empty(len(before))
        kernel.measure(before, after, old_peaks, new_peaks, kl)
    else:
        old, new = before - old_peaks[:, None], after - new_peaks[:, None]
        change = old - new
        old_total, new_total = (np.exp(side, out=side).sum(axis=1) for side in (old, new))
        kl = np.einsum("ij,ij->i", old, change) / old_total + np.log(new_total / old_total)
    return np.maximum(kl, 0)
