"""The HTML page: its size, the time it adds, and how soon 100,000 rows can be used."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import twinrun
from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, median_cost, print_table, run_process
from tests.integration.browser import chromium
from twinrun.report.document import strict_json

ROWS = 100_000


def reference_size(folder):
    write_runs(folder)
    compare = [*TWINRUN, "compare", "base", "near", "--contract", "contract.toml"]
    plain = median_cost(compare, runs=3, cwd=folder)
    paged = median_cost([*compare, "--html", "page.html"], runs=3, cwd=folder)
    yield (
        "reference size: the page",
        f"{(folder / 'page.html').stat().st_size / 1e6:.1f} MB",
        "5 MB",
    )
    yield "reference size: time added by --html", f"{paged.wall - plain.wall:.2f} s", "3 s"
    yield "reference size: peak memory with --html", f"{paged.peak_mib:.0f} MiB", ""


def many_rows(folder):
    """Every row fails, and so carries its reasons."""
    values = np.random.default_rng(0).normal(size=(2, ROWS, 4))
    sides = ({f"layer.{n}.weight": row for n, row in enumerate(side)} for side in values)
    (folder / "rows.json").write_bytes(strict_json(twinrun.compare(*sides)))
    page = folder / "rows.html"
    cost = run_process([*TWINRUN, "show", "rows.json", "--format", "html", "-o", page], cwd=folder)
    with chromium() as browser:
        timings = [_times_to_use(browser, page) for _ in range(3)]
    opened, turned = map(statistics.median, zip(*timings, strict=True))
    yield f"{ROWS:,} rows: the page", f"{page.stat().st_size / 1e6:.1f} MB", ""
    yield f"{ROWS:,} rows: show --format html", f"{cost.wall:.2f} s", ""
    yield f"{ROWS:,} rows: opened, with its table filled", f"{opened:.2f} s", "1 s"
    yield f"{ROWS:,} rows: opened, and turned to the next page", f"{turned:.2f} s", ""


def _times_to_use(browser, path):
    with browser.new_page() as page:
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#rows tbody tr")
        opened = time.perf_counter() - started
        page.get_by_role("button", name="Next").first.click()
        page.get_by_text("51 to 100").first.wait_for()
        return opened, time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        results = [*reference_size(Path(name)), *many_rows(Path(name))]
    print_table(["Measure", "Result", "At most"], results)
