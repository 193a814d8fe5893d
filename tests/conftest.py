import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

# Both runtimes report usage by default, and some tests import them directly.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path):
    """Run the real program in the test's own folder. No run may show a traceback of ours."""

    def run(*arguments, **options):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, **options}
        command = [sys.executable, "-m", "twinrun", *map(str, arguments)]
        result = subprocess.run(command, check=False, **options)
        assert "twinrun itself failed" not in (result.stderr or ""), result.stderr
        return result

    return run
