"""Jobs whose fault lies in how they call a real library."""

import pytest

from tests.workloads.answers import FOLDER, bisect_workload, is_right, launch_count
from twinrun.render.text import render_text


def faulty_line(name):
    lines = (path := FOLDER / f"{name}.py").read_text().splitlines()
    return f"{path}:{next(n for n, line in enumerate(lines, 1) if '# the fault' in line)}"


def cured(name, folder):
    report = bisect_workload(name, folder)
    assert is_right(name, report), render_text(report)
    return report


@pytest.mark.parametrize("name", ["augment_photos", "graph_embedding"])
def test_the_line_to_change_is_the_users_own_with_the_librarys_beneath(tmp_path, name):
    report = cured(name, tmp_path)
    cure, line = report.bisect.cure, faulty_line(name)
    assert cure.sites == {"entropy": [line]}
    assert "/scipy/" in cure.library_sites[line]
    assert f"{line}\n      through {cure.library_sites[line]}\n" in render_text(report)
    assert launch_count(report) <= 11


def test_one_thread_reaches_joblib(tmp_path):
    shell = cured("forest_regression", tmp_path).bisect.cure.shell
    assert "export LOKY_MAX_CPU_COUNT=1" in shell
    assert not any("POLARS" in line for line in shell)


def test_the_seed_reaches_onnx_runtime(tmp_path):
    python = cured("voice_synthesis", tmp_path).bisect.cure.python
    assert {"import onnxruntime", "onnxruntime.set_seed(0)"} <= set(python)
    assert "import torch" not in python


def test_shuffled_listings_name_the_line_that_lists(tmp_path):
    sites = cured("split_shards", tmp_path).bisect.cure.sites
    assert sites == {"listing-order": [faulty_line("split_shards")]}


def test_a_loader_that_is_out_of_order_is_named(tmp_path):
    (lead,) = cured("train_with_workers", tmp_path).bisect.leads
    assert lead.startswith(faulty_line("train_with_workers"))
    assert lead.endswith("Pass in_order=True")
