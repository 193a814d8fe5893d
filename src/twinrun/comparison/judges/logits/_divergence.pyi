from twinrun.tensors.dtypes import Array

def measure(
    before: Array, after: Array, old_peaks: Array, new_peaks: Array, out: Array, /
) -> None: ...
