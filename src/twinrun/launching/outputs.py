"""Whether what a launch left behind is evidence, and a digest of its values."""

import glob
import json
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xxhash
from msgspec.structs import replace

from twinrun.base.errors import UnreadableError
from twinrun.comparison.evidence import is_excluded, with_text_rows
from twinrun.comparison.pairing import Pair
from twinrun.comparison.selection import is_selected
from twinrun.contract import Criteria, make_criteria
from twinrun.launching.backends.supervisor import REQUEST
from twinrun.launching.launch import Launch, log_tail
from twinrun.launching.options import LaunchOptions
from twinrun.launching.seal import require_unchanged
from twinrun.sources import collect
from twinrun.sources.formats.tables.cells import Cells
from twinrun.tensors.tensor import Collection, Tensor, row_name

_BLOCK = 1 << 16


@dataclass(frozen=True)
class Remedy:
    """Options under which a launch could be judged, and when they are the right ones."""

    condition: str = "once that is fixed"
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class OutputCheck:
    problem: str | None = None
    """Why the launch cannot be judged, as the rest of a sentence that starts with its name."""
    digest: str = ""
    """Equal when the selected tensors are equal bit for bit."""
    manifest_status: str | None = None
    has_nans: bool = False
    unjudged: dict[str, str | None] = field(default_factory=dict)
    """A digest of each file, stream or string that gave no row."""
    only_numbers: bool = False
    """Whether every tensor is empty, and what is left are Python numbers such as a step."""
    remedy: Remedy = Remedy()


def collect_outputs(launch: Launch, options: LaunchOptions) -> Collection:
    path = launch.place.out / (options.outputs or "")
    found = collect(path) if path.exists() else Collection(str(path))
    return _with_printed(found, launch.place.stdout) if options.stdout else found


def _with_printed(found: Collection, path: Path) -> Collection:
    if not path.is_file() or not path.stat().st_size:
        return found
    found = with_text_rows(found, Criteria())  # A single text file is rows, as when it is alone.
    printed = with_text_rows(collect(path), make_criteria(all_files=True))  # Bytes, if not text.
    stem = "<stdout>" if any(tensor.stem == "stdout" for tensor in found.tensors) else "stdout"
    return replace(
        found,
        single_file=False,
        tensors=[*found.tensors, *(replace(tensor, stem=stem) for tensor in printed.tensors)],
        unreadable=[*found.unreadable, *printed.unreadable],
        files=found.files | printed.files,
    )


def judged_outputs(launch: Launch, criteria: Criteria, options: LaunchOptions) -> Collection:
    """Raises TwinrunError if they are no longer those that the launch left."""
    found = with_text_rows(collect_outputs(launch, options), criteria)
    require_unchanged(launch.place, _files_of(t for t in found.tensors if criteria.selects(t.name)))
    return found


def _files_of(tensors: Iterable[Tensor]) -> dict[Path, Tensor]:
    """The files on disk, each with one of its tensors. An archive stands for its members."""
    paths = {tensor.path: tensor for tensor in tensors if tensor.path}
    return {
        next(each for each in (Path(path), *Path(path).parents) if each.exists()): tensor
        for path, tensor in paths.items()
    }


def check_outputs(
    launch: Launch, earlier: Sequence[Launch], criteria: Criteria, options: LaunchOptions
) -> OutputCheck:
    status, problem = _check_manifest(launch.place.out, options.manifest)
    if problem := launch.failure or problem:
        return OutputCheck(problem, manifest_status=status)
    found = judged_outputs(launch, criteria, options)
    tensors = [tensor for tensor in found.tensors if criteria.selects(tensor.name)]
    files = _files_of(tensors)
    files.pop(launch.place.stdout, None)  # twinrun's own, so neither stale nor shared.
    problem = _unreadable(found, criteria) or _absent(found, tensors, options)
    if problem := problem or _stale(launch, files) or _shared(launch, earlier, files):
        return OutputCheck(problem, manifest_status=status, remedy=_remedy(launch, found, options))
    digest = xxhash.xxh3_128()
    try:
        nans = {t.name: _scan(t, digest) for t in sorted(tensors, key=lambda t: t.name)}
    except UnreadableError as error:
        return OutputCheck(f"left an unreadable output: {error}", manifest_status=status)
    problem = _all_nan(tensors, nans)
    arrays = [tensor for tensor in tensors if not tensor.is_number]
    return OutputCheck(
        problem,
        digest.hexdigest(),
        status,
        has_nans=bool(problem),
        unjudged=_unjudged(found, criteria),
        only_numbers=bool(arrays) and not any(tensor.size for tensor in arrays),
    )


def _unjudged(found: Collection, criteria: Criteria) -> dict[str, str | None]:
    digests = {item.name: item.text or _digest(item.content) for item in found.skipped}
    for path, stem in {tensor.path: tensor.stem for tensor in found.tensors}.items():
        digests |= {row_name(stem, key): text for key, text in found.strings.get(path, {}).items()}
    return {name: digest for name, digest in digests.items() if not is_excluded(name, criteria)}


def _digest(content: Tensor | None) -> str | None:
    with suppress(UnreadableError):
        if content is not None:
            _scan(replace(content, stem="", key=""), digest := xxhash.xxh3_128())
            return digest.hexdigest()
    return None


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


def _absent(found: Collection, selected: list[Tensor], options: LaunchOptions) -> str | None:
    if any(tensor.size for tensor in selected):
        return None
    if selected:
        return "wrote only empty tensors"
    if found.tensors:
        return "wrote no tensor that --include and --exclude select"
    if found.not_compared:
        first = Path(found.not_compared[0]).name
        return (
            f"wrote no tensors, only files such as {first}. "
            "Save arrays as .npy, .pt or the like, or add --all-files"
        )
    if options.stdout:
        return f"printed nothing, and wrote nothing to {found.origin}. Its stderr does not count"
    return (
        f"wrote nothing to {found.origin}. Have it write to {{out}} or $TWINRUN_OUT, name its "
        "fixed output with --collect, or add --stdout if it prints its results"
    )


def _remedy(launch: Launch, found: Collection, options: LaunchOptions) -> Remedy:
    if found.tensors or found.unreadable:
        return Remedy()
    if found.not_compared:
        return Remedy("if those files hold its results", ("--all-files",))
    if not options.stdout and log_tail(launch.place.log):
        return Remedy("if it prints its results", ("--stdout",))
    return Remedy()


def _stale(launch: Launch, paths: dict[Path, Tensor]) -> str | None:
    """Two launches that show the same old file would agree whatever they computed."""
    place = launch.place
    untouched = {place.out / name for name in launch.result.stale}
    for path, tensor in paths.items():
        if path in untouched:
            rows = shlex.quote(f"{glob.escape(tensor.stem)}*")
            return (
                f"did not write {path.name}, which is stale: it was there before the launch. "
                f"If it is not an output, add --exclude {rows}"
            )
    request = place.private / REQUEST  # Its time is by the same clock as the outputs' times.
    if request.exists() and paths and max(map(_changed, paths)) < _changed(request) - 2:
        return f"left only stale files, such as {min(paths).name}, older than the launch itself"
    return None


def _shared(launch: Launch, earlier: Sequence[Launch], paths: Iterable[Path]) -> str | None:
    """A file that each launch rewrites, and links to, would only be compared with itself."""
    out = launch.place.out
    own = launch.place.folder.resolve() / out.name
    for path in paths:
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
        is_text = block.dtype.hasobject
        digest.update(ascii(block.tolist()).encode() if is_text else block.view(np.uint8).data)
        if "float" in block.dtype.name or block.dtype.kind == "c":
            nans = (nans or 0) + int(np.count_nonzero(np.isnan(block)))
    if isinstance(tensor.values, Cells):
        fractions = [cell for cell in tensor.values.items if isinstance(cell, float)]
        nans = int(np.count_nonzero(np.isnan(fractions))) if fractions else None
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
