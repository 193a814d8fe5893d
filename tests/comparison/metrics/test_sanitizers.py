"""The kernel's own tests again, on a build with AddressSanitizer and UBSan."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import twinrun

HERE = Path(__file__).parent


def test_kernel_is_clean_under_sanitizers(tmp_path):
    package = tmp_path / "twinrun"
    shutil.copytree(Path(twinrun.__file__).parent, package, ignore=shutil.ignore_patterns("*.so"))
    build = ["gcc", "-shared", "-fPIC", "-O1", "-g", "-ffp-contract=off", "-Wno-psabi"]
    build += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    build += [f"-I{sysconfig.get_path('include')}", "kernel.c", "-o", "_kernel.abi3.so"]
    subprocess.run(build, cwd=package / "comparison/metrics", check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": str(tmp_path),
    }
    script = (
        "import sys, pytest, twinrun.comparison.metrics._kernel as kernel;"
        f"assert kernel.__file__.startswith({str(tmp_path)!r});"
        f"sys.exit(pytest.main(['-qs', '-pno:cacheprovider', {str(HERE / 'test_kernel.py')!r}]))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
