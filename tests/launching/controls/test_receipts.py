import json
from pathlib import Path

import msgspec
import pytest

from twinrun.base.errors import TwinrunError
from twinrun.checks.bisect.candidates import choose_candidates
from twinrun.launching.controls import find_controls
from twinrun.launching.controls.receipts import check_controls, launch_settings, read_receipts

SAMPLE = Path(__file__).parents[2] / "samples/receipt-v1.json"


def stored(folder, text):
    (folder / "receipts").mkdir(exist_ok=True)
    (folder / "receipts/one.json").write_text(text)
    return read_receipts(folder)


@pytest.fixture
def receipt(tmp_path):
    """The sample, which a torch job on a CPU left, with some fields changed."""
    (sample,) = stored(tmp_path, SAMPLE.read_text())
    return lambda **changes: msgspec.structs.replace(sample, **changes)


def state(name, *receipts):
    (status,) = check_controls(find_controls([name]), receipts)
    return status.state


def candidates(*receipts):
    return {control.name for control in choose_candidates((), receipts)[0]}


def test_a_stored_receipt_opens(receipt):
    settings = launch_settings([receipt()])
    assert (settings["torch"], settings["PYTHONHASHSEED"]) == ("2.13.0+cpu", "0")


def test_a_newer_or_damaged_receipt_is_refused(tmp_path):
    with pytest.raises(TwinrunError, match="format version 2"):
        stored(tmp_path, json.dumps({"version": 2}))
    with pytest.raises(TwinrunError, match=r"one\.json"):
        stored(tmp_path, "{")


def test_one_rank_that_reads_back_wrong_is_enough(receipt):
    odd = receipt(rank=1, problems={"single-thread": ["threads were 4"]})
    (status,) = check_controls(find_controls(["single-thread"]), [receipt(rank=0), odd])
    assert (status.state, status.reason) == ("not_applied", "in rank 1, threads were 4")


def test_a_wrapper_does_not_vouch_for_the_job(receipt):
    wrapper = receipt(uses=(), ran_other_programs=True)
    assert state("seed", wrapper) == "unconfirmed"
    assert state("seed", wrapper, receipt(finished=False)) == "unconfirmed"
    assert state("seed", wrapper, receipt()) == "applied"


def test_controls_that_cannot_matter_are_skipped(receipt):
    plain = {"seed", "hash-seed", "entropy", "single-thread"}
    on_gpu = receipt(uses=("torch", "cuda"))
    assert candidates(receipt(uses=("numpy",))) == plain
    assert "deterministic-algorithms" in candidates(receipt())
    assert "cudnn-benchmark-off" in candidates(on_gpu) - candidates(receipt())
    ranks = receipt(uses=on_gpu.uses, world_size=2)
    assert candidates(ranks) - candidates(on_gpu) == {"nccl-ring", "nccl-tree"}


def test_nothing_is_skipped_on_the_word_of_a_process_that_did_not_finish(receipt):
    killed = receipt(finished=False, uses=("torch",))
    assert "cublas-workspace" in candidates(receipt(), killed)


def test_without_receipts_only_variables_are_tried():
    assert {"hash-seed", "single-thread", "cublas-workspace"} <= candidates()
    assert not {"seed", "entropy", "deterministic-algorithms"} & candidates()


def test_ranks_that_differ_show_both_values(receipt):
    assert launch_settings([receipt(threads=2), receipt(threads=8)])["threads"] == "2 | 8"
