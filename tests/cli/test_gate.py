import json

import numpy as np
import pytest


@pytest.fixture
def launch(tmp_path):
    random = np.random.default_rng(0)
    signal = random.standard_normal(3000)

    def run(name, noise=1e-5, gain=1.0):
        (tmp_path / name).mkdir()
        for step in range(3):
            values = gain * signal + noise * random.standard_normal(signal.size)
            np.save(tmp_path / name / f"latent_{step}.npy", values)
        return name

    return run


def test_from_launches_to_a_gate(cli, launch, tmp_path):
    runs = [launch(f"r{number}") for number in range(4)]
    assert cli("calibrate", *runs, "-o", "contract.toml").returncode == 0
    assert "3 tensors in" in cli("snapshot", "r0", "-o", "golden.snapshot.json").stdout
    gate = "compare", "--contract", "contract.toml", "golden.snapshot.json"
    assert cli(*gate, launch("rerun")).returncode == 0
    result = cli(*gate, launch("changed", gain=1.001), "--html", "r.html", "--junit", "r.xml")
    assert result.returncode == 1
    assert "estimated from the snapshot" in result.stdout
    assert "latent_2" in (tmp_path / "r.html").read_text()

    result = cli("compare", "r0", "changed", "--noise", "r1", "--noise", "r2", "--json", "-")
    assert result.returncode == 1
    assert json.loads(result.stdout)["rows"][0]["noise"]["ratio"] == pytest.approx(71, rel=0.1)


def test_only_a_sound_calibration_replaces_an_earlier_one(cli, launch, tmp_path):
    contract = tmp_path / "contract.toml"
    for runs in ((launch("a"), launch("b")), ("a", "b", launch("c"))):
        assert cli("calibrate", *runs, "-o", contract.name).returncode == 0
    result = cli("calibrate", "a", launch("wild", noise=1), "-o", contract.name)
    assert result.returncode == 3
    assert "about as much as the signal" in result.stdout
    assert "from 3 launches" in contract.read_text()


def test_a_launch_that_widens_the_contract_is_named(cli, launch):
    runs = launch("a"), launch("stale", gain=1.05), launch("b"), launch("c")
    result = cli("calibrate", *runs, "-o", "contract.toml")
    assert "(a, b, c | stale)" in result.stderr
    assert "up to relative_l2 0.15 will pass" in result.stderr


def test_a_snapshot_is_no_noise_run(cli, launch):
    cli("snapshot", launch("a"), "-o", "a.snapshot.json")
    result = cli("compare", "a", launch("b"), "--noise", "a.snapshot.json")
    assert (result.returncode, "is a snapshot" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("calibrate a -o c.toml", "at least two runs"),
        ("calibrate a ./a/ -o c.toml", "given twice"),
        ("calibrate a b -o c.toml --margin nan", "1 or more"),
        ("calibrate a b -o c.yaml", "Name it c.toml"),
        ("calibrate a b -o notes.txt", "not replaced"),
        ("snapshot a -o notes.txt", "not replaced"),
        ("snapshot b -o s.snapshot.json", "No snapshot was written"),
    ],
)
def test_bad_usage_writes_nothing(cli, launch, tmp_path, arguments, complaint):
    launch("a")
    cut = tmp_path / launch("b") / "latent_1.npy"
    cut.write_bytes(cut.read_bytes()[:-8])
    (tmp_path / "notes.txt").write_text("mine")
    result = cli(*arguments.split())
    assert result.returncode == 2
    assert complaint in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "mine"
