import sys

import pytest

from tests.probe.probing import probed
from twinrun.launching.controls.injection import launch_environment


def test_only_sitecustomize_and_one_package_go_on_the_path(tmp_path):
    variables = launch_environment((), {"PYTHONPATH": "/theirs"}, tmp_path)
    assert variables == {"PYTHONPATH": f"{tmp_path}/site:/theirs"}
    names = {path.name for path in (tmp_path / "site").iterdir()}
    assert names == {"sitecustomize.py", "_twinrun_probe", "__pycache__"}


def test_the_probe_comes_compiled_and_keeps_its_sources(tmp_path):
    code = """
import _twinrun_probe.startup as startup
def refuse(*_): raise AssertionError("compiled anew")
startup.__loader__.source_to_code = refuse
print(startup.__loader__.get_code(startup.__name__).co_filename == startup.__file__)
print(startup.start.__code__.co_filename == startup.__file__)
"""
    assert probed(tmp_path, code, env={"PYTHONDONTWRITEBYTECODE": "1"}).words == ["True", "True"]
    assert len(probed(tmp_path, "", command=(sys.executable, "-O")).receipts) == 1


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text("MARK = 'theirs'; print('ran')")
    code = "import sitecustomize; print(sitecustomize.MARK)"
    run = probed(tmp_path, code, "seed", env={"PYTHONPATH": str(tmp_path / "theirs")})
    assert run.words == ["ran", "theirs"]
    assert len(run.receipts) == 1


def test_the_probe_imports_no_library_itself(tmp_path):
    code = "import sys; print(*{'torch', 'numpy', 'twinrun'} & set(sys.modules))"
    run = probed(tmp_path, code, "seed", "entropy", "deterministic-algorithms")
    assert run.words == []


def test_a_look_for_a_module_does_not_use_up_its_hook(tmp_path):
    code = """
import importlib.util, numpy
importlib.util.find_spec("numpy.random")
import numpy.random
print(numpy.random.rand(), type(numpy.random.__loader__).__name__)
"""
    assert probed(tmp_path, code, "seed").words == ["0.5488135039273248", "SourceFileLoader"]


@pytest.mark.parametrize("flag", ["-I", "-E", "-S"])
def test_an_interpreter_that_ignores_the_probe_leaves_no_proof(tmp_path, flag):
    run = probed(tmp_path, "", "seed", "single-thread", command=(sys.executable, flag))
    assert (run.state("seed"), run.state("single-thread")) == ("not_applied", "unconfirmed")


def test_a_wrapper_that_clears_the_environment_proves_nothing(tmp_path):
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'], env={})"
    assert probed(tmp_path, code, "seed").state("seed") == "unconfirmed"


def test_a_variable_that_the_script_changes_did_not_apply(tmp_path):
    run = probed(tmp_path, "import os; os.environ['OMP_NUM_THREADS'] = '8'", "single-thread")
    status = run.statuses["single-thread"]
    assert (status.state, status.reason) == (
        "not_applied",
        "OMP_NUM_THREADS was '8', not '1'",
    )


@pytest.mark.parametrize(("method", "forked"), [("fork", True), ("spawn", False)])
def test_workers_leave_receipts_however_they_exit(tmp_path, method, forked):
    code = f"""
import multiprocessing, os
if __name__ == "__main__":
    worker = multiprocessing.get_context("{method}").Process(target=os.getpid)
    worker.start()
    worker.join()
    print(worker.pid)
"""
    run = probed(tmp_path, code, "seed")
    (receipt,) = [receipt for receipt in run.receipts if receipt.pid == int(run.words[0])]
    assert (receipt.finished, receipt.forked) == (True, forked)


def test_a_receipt_holds_the_rank_and_no_secret(tmp_path):
    env = {"RANK": "3", "WORLD_SIZE": "4", "NCCL_ALGO": "Ring", "VLLM_API_KEY": "hunter2"}
    (receipt,) = probed(tmp_path, "", env=env).receipts
    assert (receipt.rank, receipt.world_size, receipt.environment["NCCL_ALGO"]) == (3, 4, "Ring")
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*.json"))
