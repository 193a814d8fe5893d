import subprocess
from pathlib import Path

import pytest

from twinrun.base.errors import TwinrunError
from twinrun.launching.controls import catalogue, find_controls
from twinrun.launching.controls.injection import control_variables
from twinrun.launching.controls.paste import python_lines, shell_lines
from twinrun.probe.hooks import HOOKS

CONTROLS = list(catalogue().values())


def test_every_control_does_something_that_can_be_pasted():
    for control in CONTROLS:
        assert control.cures
        assert control.source
        assert shell_lines([control]) or python_lines([control]), control.name
        compile("\n".join(python_lines([control])), control.name, "exec")
    assert {control.hook for control in CONTROLS} == {*HOOKS, None}
    assert {control.instead_of for control in CONTROLS} <= {*catalogue(), None}


def test_controls_that_change_precision_are_opt_in():
    for name in ("tf32-off", "full-precision-reductions", "math-attention", "urandom"):
        assert catalogue()[name].opt_in


def test_the_manual_lists_every_control():
    manual = (Path(__file__).parents[3] / "docs/controls.md").read_text()
    assert [name for name in catalogue() if f"| `{name}` |" not in manual] == []


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(TwinrunError, match="Did you mean 'hash-seed'"):
        find_controls(["hashseed"])


def test_clashing_controls_are_refused():
    with pytest.raises(TwinrunError, match="nccl-ring and nccl-tree give NCCL_ALGO different"):
        find_controls(["nccl-ring", "nccl-tree"])


def test_pasted_lines_set_what_a_launch_gets_and_keep_the_users_flags():
    controls = find_controls(["xla-deterministic", "cublas-workspace"])
    base = {"XLA_FLAGS": "--mine"}
    script = "\n".join([*shell_lines(controls), 'echo "$XLA_FLAGS|$CUBLAS_WORKSPACE_CONFIG"'])
    printed = subprocess.check_output(["/bin/sh", "-c", script], env=base, text=True).strip()
    variables = control_variables(controls, base)
    assert printed == "--mine --xla_gpu_deterministic_ops=true|:4096:8"
    assert printed == f"{variables['XLA_FLAGS']}|{variables['CUBLAS_WORKSPACE_CONFIG']}"
