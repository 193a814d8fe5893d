"""Whether what a launch left behind is evidence, and a digest of its values."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from twinrun.base.errors import UnreadableError
from twinrun.comparison.compare import is_selected
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria
from twinrun.launching.backends.supervisor import REQUEST
from twinrun.launching.launch import Launch
from twinrun.launching.options import LaunchOptions
from twinrun.sources import collect
from twinrun.tensors.tensor import Collection, Tensor

_BLOCK = 1 << 16


@dataclass(frozen=True)
class OutputCheck:
    problem: str | None = None
    """Why the launch cannot be judged, as the rest of a sentence that starts with its name."""
    digest: str = ""
    """Equal when the selected tensors are equal bit for bit."""
    manifest_status: str | None = None
    has_nans: bool = False


def collect_outputs(launch: Launch, options: LaunchOptions) -> Collection:
    path = launch.place.out / (options.outputs or "")
    return collect(path) if path.exists() else Collection(str(path))


def check_outputs(
    launch: Launch, earlier: Sequence[Launch], criteria: Criteria, options: LaunchOptions
) -> OutputCheck:
    status, problem = _check_manifest(launch.place.out, options.manifest)
    if problem := launch.failure or problem:
        return OutputCheck(problem, manifest_status=status)
    found = collect_outputs(launch, options)
    tensors = [tensor for tensor in found.tensors if criteria.selects(tensor.name)]
    problem = _unreadable(found, criteria) or _absent(found, tensors) or _stale(launch, tensors)
    if problem := problem or _shared(launch, earlier, tensors):
        return OutputCheck(problem, manifest_status=status)
    digest = xxhash.xxh3_128()
    try:
        nans = {t.name: _scan(t, digest) for t in sorted(tensors, key=lambda t: t.name)}
    except UnreadableError as error:
        return OutputCheck(f"left an unreadable output: {error}", manifest_status=status)
    problem = _all_nan(tensors, nans)
    return OutputCheck(problem, digest.hexdigest(), status, has_nans=bool(problem))


def _check_manifest(
    out: Path, required: Mapping[str, object] | None
) -> tuple[str | None, str | None]:
    """The manifest's status, and what is wrong with it."""
    if required is None:
        return None, None
    name = str(required["path"])
    try:
        manifest = json.loads((out / name).read_bytes())
    except OSError as error:
        return None, f"left no manifest at {name}: {error.strerror}"
    except (ValueError, RecursionError) as error:
        return None, f"left a manifest, {name}, that is not JSON: {error}"
    fields = manifest if isinstance(manifest, dict) else {}
    status = str(fields["status"]) if "status" in fields else None
    for key, wanted in required.items():
        if key != "path" and fields.get(key) != wanted:
            found = f"{key} = {fields[key]!r}" if key in fields else f"no {key}"
            return status, f"left {found} in {name}, where {wanted!r} is required"
    return status, None


def _unreadable(found: Collection, criteria: Criteria) -> str | None:
    for each in found.unreadable:
        if is_selected(Pair(each.name, each.stem, errors=(each,)), criteria):
            return f"left an unreadable output: {each.message}"
    return None


def _absent(found: Collection, selected: list[Tensor]) -> str | None:
    if any(tensor.size for tensor in selected):
        return None
    if selected:
        return "wrote only empty tensors"
    if found.tensors:
        return "wrote no tensor that --include and --exclude select"
    if found.not_compared:
        first = Path(found.not_compared[0]).name
        return f"wrote no tensors, only files such as {first}. Save arrays as .npy, .pt or the like"
    return (
        f"wrote nothing to {found.origin}. "
        "Have it write to {out} or $TWINRUN_OUT, or name its fixed output with --collect"
    )


def _stale(launch: Launch, tensors: list[Tensor]) -> str | None:
    """Two launches that show the same old file would agree whatever they computed."""
    place = launch.place
    paths = {Path(tensor.path): tensor for tensor in tensors if tensor.path}
    untouched = {place.out / name for name in launch.result.stale}
    for path, tensor in paths.items():
        if path in untouched:
            return (
                f"did not write {path.name}, which is stale: it was there before the launch. "
                f"If it is not an output, add --exclude '{tensor.stem}*'"
            )
    request = place.private / REQUEST  # Its time is by the same clock as the outputs' times.
    if request.exists() and paths and max(map(_changed, paths)) < _changed(request) - 2:
        return f"left only stale files, such as {min(paths).name}, older than the launch itself"
    return None


def _shared(launch: Launch, earlier: Sequence[Launch], tensors: list[Tensor]) -> str | None:
    """A file that each launch rewrites, and links to, would only be compared with itself."""
    out = launch.place.out
    own = launch.place.folder.resolve() / out.name
    for path in map(Path, dict.fromkeys(tensor.path for tensor in tensors if tensor.path)):
        if not (target := path.resolve()).is_relative_to(own):
            return f"left {path.name} as a link to {target}, which launches share. Write a copy"
        if path.stat().st_nlink > 1:
            for twin in (each.place.out / target.relative_to(own) for each in earlier):
                if twin.exists() and twin.samefile(path):
                    return f"left {path.name} as a hard link to the file {twin}. Write a copy"
    return None


def _changed(path: Path) -> float:
    return os.stat(path).st_mtime


def _scan(tensor: Tensor, digest: xxhash.xxh3_128) -> int | None:
    """Add the tensor to the digest. Its count of NaNs; None for a type that has none."""
    digest.update(ascii((tensor.name, tensor.dtype, tensor.shape)).encode())
    nans = None
    for block in tensor.values.blocks(0, tensor.size, _BLOCK):
        digest.update(block.view(np.uint8).data)
        if "float" in block.dtype.name or block.dtype.kind == "c":
            nans = (nans or 0) + int(np.count_nonzero(np.isnan(block)))
    tensor.values.verify()
    return nans


def _all_nan(tensors: list[Tensor], nans: dict[str, int | None]) -> str | None:
    """One NaN scalar beside real values is taken for a placeholder, such as a loss not computed."""
    floats = [tensor for tensor in tensors if nans[tensor.name] is not None]
    blank = [tensor for tensor in floats if nans[tensor.name] == tensor.size]
    for tensor in blank:
        if tensor.size > 1 or len(blank) == len(floats):
            return f"gave only NaN in {tensor.name}. If that is meant, leave it out with --exclude"
    return None
