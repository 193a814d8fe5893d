from twinrun.launching.controls import catalogue


def test_every_control_is_listed_with_whether_it_applies_here(cli):
    rows = {line.split()[0]: line for line in cli("controls").stdout.splitlines() if line}
    assert set(catalogue()) <= set(rows)
    assert " yes " in rows["deterministic-algorithms"]
    assert " no vLLM " in rows["vllm-batch-invariant"]
    assert " opt-in " in rows["urandom"]


def test_a_name_gives_the_lines_to_paste(cli):
    assert "export CUBLAS_WORKSPACE_CONFIG=:4096:8" in cli("controls", "cublas-workspace").stdout
    assert cli("controls", "cublas").returncode == 2
