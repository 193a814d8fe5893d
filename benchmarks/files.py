"""Many small files, and large tensors that are not stored in order:  python -m benchmarks.files"""

import io
import os
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import TWINRUN, print_table, run_process

PAIRS_A_SECOND = 3000
PEAK_MIB = 150
GROWTH = 1.5
"""How much more an element, or a file, may cost in the larger run than in the smaller."""
SMALL_FILE_COUNTS = (10_000, 100_000)
LARGE_MIB = (64, 256)


def compare(folder, runs=1):
    """Every pair differs, so that no short cut for equal data is taken."""
    command = [*TWINRUN, "compare", folder / "a", folder / "b", "--atol", "2"]
    return sorted(run_process(command) for _ in range(runs))[runs // 2]


def met(holds):
    return "yes" if holds else "**no**"


def small_file(suffix, values):
    file = io.BytesIO()
    if suffix == ".pt":
        torch.save(torch.from_numpy(values), file)
    else:
        np.save(file, values)
    return file.getvalue()


def small_files(suffix):
    rows, first_rate = [], None
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder, written = Path(temporary), 0
        for count in SMALL_FILE_COUNTS:
            for side in "ab":
                (folder / side).mkdir(exist_ok=True)
                # Fifty shapes, so that the files do not all share one header.
                files = [small_file(suffix, generator.random(200 + i, "f4")) for i in range(50)]
                for index in range(written, count):
                    (folder / side / f"x_{index}{suffix}").write_bytes(files[index % 50])
            written = count
            for side in "ab":  # Writing so many can push the first out of the cache.
                for entry in os.scandir(folder / side):
                    with open(entry, "rb", buffering=0) as file:
                        file.read()
            cost = compare(folder, runs=5 if count == SMALL_FILE_COUNTS[0] else 1)
            rate = count / cost.wall
            first_rate = first_rate or rate
            holds = rate >= PAIRS_A_SECOND and first_rate / rate <= GROWTH
            figures = (f"{cost.wall:.1f}", f"{rate:,.0f}", f"{cost.peak_mib:.0f}")
            rows.append((f"{count:,} {suffix}", *figures, met(holds)))
    return rows


def transposed(values, folder):
    torch.save(torch.from_numpy(values.reshape(8192, -1)).T, folder / "x.pt")


def channels_last(values, folder):
    torch.save(
        torch.from_numpy(values.reshape(1, -1, 512, 128)).permute(0, 3, 1, 2), folder / "x.pt"
    )


def compressed_transposed(values, folder):
    np.savez_compressed(folder / "x.npz", values.reshape(8192, -1).T)


LAYOUTS = {
    "contiguous": lambda values, folder: torch.save(torch.from_numpy(values), folder / "x.pt"),
    "transposed": transposed,
    "channels-last": channels_last,
    "compressed": lambda values, folder: np.savez_compressed(folder / "x.npz", values),
    "compressed and transposed": compressed_transposed,
}


def large_tensor(write, mib):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for seed, side in enumerate("ab"):
            (folder / side).mkdir()
            # A repeated stretch keeps the writing of the compressed files short.
            stretch = np.random.default_rng(seed).random(4099, "f4")
            write(np.resize(stretch, mib << 18), folder / side)
        return min((compare(folder) for _ in range(2)), key=lambda cost: cost.wall)


def large_tensors():
    rows, contiguous = [], None
    for name, write in LAYOUTS.items():
        small, large = (large_tensor(write, mib) for mib in LARGE_MIB)
        contiguous = contiguous or large
        growth = large.wall / small.wall * LARGE_MIB[0] / LARGE_MIB[1]
        peak = max(small.peak_mib, large.peak_mib)
        figures = (f"{large.wall:.2f}", f"{large.wall / contiguous.wall:.1f}x", f"{growth:.2f}x")
        rows.append((name, *figures, f"{peak:.0f}", met(growth <= GROWTH and peak <= PEAK_MIB)))
    return rows


def main():
    header = ("Pairs of files", "Seconds", "Pairs a second", "Peak MiB")
    rows = small_files(".npy") + small_files(".pt")
    print_table((*header, f"At least {PAIRS_A_SECOND:,} a second"), rows)
    small, large = LARGE_MIB
    header = (f"{large} MiB a side", "Seconds", "Of contiguous", f"Cost a byte, of {small} MiB")
    print_table((*header, "Peak MiB", f"Within {GROWTH}x and {PEAK_MIB} MiB"), large_tensors())


if __name__ == "__main__":
    main()
