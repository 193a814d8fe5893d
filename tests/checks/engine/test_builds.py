"""Builds that differ in precision or in names, and what to run once they disagree."""

import shlex
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

import twinrun
from tests.checks.engine.engines import double, save_double, verdicts
from tests.runners.models import save_graph
from twinrun.base.errors import TwinrunError
from twinrun.render.text import render_text

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT


def headline(report):
    return render_text(report).splitlines()[0]


def save_norm(path, inner):
    """x / sqrt(mean(x * x)), computed in `inner`, between float16 ends."""
    nodes = [
        helper.make_node("Cast", ["x"], ["a"], to=inner),
        helper.make_node("Mul", ["a", "a"], ["b"], name="square"),
        helper.make_node("ReduceMean", ["b"], ["c"]),
        helper.make_node("Sqrt", ["c"], ["d"]),
        helper.make_node("Div", ["a", "d"], ["e"]),
        helper.make_node("Cast", ["e"], ["y"], to=HALF),
    ]
    return save_graph(path, nodes, [("x", HALF, [1, 3])], [("y", HALF, [1, 3])])


def test_a_pass_does_not_speak_for_float16_that_ran_as_float32(check, samples, tmp_path):
    half, mixed = (
        save_norm(tmp_path / "half.onnx", HALF),
        save_norm(tmp_path / "mixed.onnx", SINGLE),
    )
    options = {"cast_inputs": True, "atol": 0.01}
    assert "float16 did not run" in headline(check(half, baseline=mixed, **options))
    np.savez(samples / "s2.npz", x=np.float32([[1, 400, 2]]))
    report = check(half, baseline=mixed, **options)
    assert "but node 'square' overflows float16" in headline(report)
    assert report.engine.next_command[-2:] == ["--frames", "2"]
    assert headline(check(mixed, **options)) == "PASS  the signature and repeat checks hold"


def test_an_fp16_build_meets_its_fp32_original(check, samples, tmp_path):
    ports = ([(name, HALF, ["n", 3])] for name in ("pixels", "output_0"))
    half = save_graph(
        tmp_path / "half.onnx", [helper.make_node("Add", ["pixels"] * 2, ["output_0"])], *ports
    )
    options = {"baseline": save_double(tmp_path / "old.onnx"), "allow_dtype_change": True}
    assert "Add --cast-inputs" in check(half, **options).errors[0]
    assert verdicts(check(half, cast_inputs=True, **options)) == ("pass",) * 4
    np.savez(samples / "s0.npz", x=np.float32([[1, 1e5, 2]]))
    assert "it holds 100000" in check(half, cast_inputs=True, **options).errors[0]


def test_sole_outputs_pair_and_others_need_a_new_name(check):
    assert check(lambda x: {"z": 2 * x}, baseline=double).passed
    assert check(lambda x: {"z": 3 * x}, baseline=double).verdict == "fail"

    def old(x):
        return {"y": 2 * x, "same": x}

    def new(x):
        return {"z": 2 * x + 1, "same": x}

    contract = {"rule": [{"match": "y", "atol": 1}], "map": [{"from": "z", "to": "y"}]}
    assert check(new, baseline=old, atol=1).summary.missing == 12
    assert verdicts(check(new, baseline=old, contract=contract)) == ("pass",) * 4
    assert check(new, baseline=old, rename=[("z", "y")], atol=1).passed
    assert check(new, baseline=old, rename=[("z", "y")], atol=0.5).verdict == "fail"


def wide(x):
    return np.sin(x.astype(np.float64) * np.linspace(1, 2, 200)[:, None, None]).swapaxes(0, 1)


def test_a_reference_sets_the_limit_for_every_check(check, tmp_path):
    def rounded(shift):
        return lambda x: (wide(x) + shift * len(x)).astype(np.float16)

    options = {"baseline": rounded(0), "reference": lambda x: wide(x)}
    assert verdicts(check(rounded(2e-5), save=tmp_path / "out", **options)) == ("pass",) * 4
    assert np.load(tmp_path / "out/reference/s0.npz")["output"].dtype == np.float64
    assert verdicts(check(rounded(0.02), **options))[2] == "fail"
    with pytest.raises(TwinrunError, match="Add --baseline"):
        check(rounded(0), reference=wide)


def test_a_reference_that_fails_convicts_nobody(check):
    report = check(lambda x: x + 1e-3, baseline=lambda x: x, reference=lambda x: 1 / 0)
    assert (report.verdict, report.errors[0][:16]) == ("error", "reference on s0:")


def test_a_judge_is_used_in_every_check(check):
    def shifted(x):
        return x + 3 * len(x)

    assert verdicts(check(shifted, baseline=lambda x: x, judge="logits")) == ("pass",) * 4
    assert verdicts(check(lambda x: -x, baseline=lambda x: x, judge="logits"))[2] == "fail"


def test_samples_are_pooled_for_a_judge(check):
    def logits(error_of_sample):
        return lambda x: {"a[0]": x / 10 + [0, 1, 0] * error_of_sample(x[:, :1]), "ids": x[:, 0]}

    # Each build is closest to the reference on the sample where the other is furthest.
    options = {
        "baseline": logits(lambda at: 1e-4 + 0.01 * at),
        "reference": logits(lambda at: 0 * at),
        "judge": "a[0]=logits",
        "exclude": "ids",
    }
    report = check(logits(lambda at: 0.05 - 0.01 * at), **options)
    assert verdicts(report) == ("pass",) * 4
    assert report.rows[0].name == "baseline/s0:a[0]"
    report = check(logits(lambda at: 3.0 * (at == 4)), **options)
    assert "baseline/s4" in [t.name for t in report.engine.trials if t.verdict == "fail"]


def test_a_mean_is_over_all_samples_as_in_compare(check, tmp_path):
    def new(x):
        return x / 10 + np.float32([0, 0, 0.3]) * (x[:, :1] == 1)

    report = check(new, baseline=lambda x: x / 10, judge="logits", save=tmp_path / "out")
    later = twinrun.compare(tmp_path / "out/baseline", tmp_path / "out/candidate", judge="logits")
    alone = check(new, baseline=lambda x: x / 10, judge="logits", frames=[1], batches=[1])
    assert (report.verdict, later.verdict, alone.verdict) == ("pass", "pass", "fail")


def test_an_engine_is_known_under_any_spelling(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.onnx").symlink_to(save_double(tmp_path / "m.onnx"))
    shutil.copy("m.onnx", "copy.onnx")
    (tmp_path / "net.py").write_text("run = lambda x: x\nother = lambda x: x")
    for candidate, baseline, same in [
        ("m.onnx", "./m.onnx@CPU", True),
        ("m.onnx", "link.onnx", True),
        ("m.onnx", "copy.onnx", False),
        ("python:net.py:run", "python:./net.py:run", True),
        ("python:net.py:run", "python:net.py:other", False),
    ]:
        report = check(candidate, baseline=baseline, batches=[1])
        assert (report.passed, "compared with itself" in headline(report)) == (True, same)


def test_a_provider_option_that_nothing_takes_is_named(check, tmp_path):
    options = {"provider_options": {"use_tf32": 0}}
    report = check(save_double(tmp_path / "m.onnx"), **options)
    assert headline(report).endswith("--provider-option use_tf32 had no effect")
    with pytest.raises(TwinrunError, match="no engine runs in it"):
        check(double, **options)


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_inputs_in_an_archive(samples, tmp_path, form):
    archive = shutil.make_archive(tmp_path / "kept", form, tmp_path, "samples")
    report = twinrun.engine(double, baseline=lambda x: x + x, inputs=archive)
    assert (report.passed, [frame.name for frame in report.engine.frames][-1]) == (True, "s5")
    assert report.engine.frames[0].path.startswith(archive)


def test_what_signs_the_address_of_the_inputs_stays_out_of_the_report(cli, samples, tmp_path):
    shutil.make_archive(tmp_path / "kept", "zip", tmp_path, "samples")
    (tmp_path / "net.py").write_text("run = lambda x: x + len(x)")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        inputs = f"http://127.0.0.1:{server.server_port}/kept.zip?signature=private"
        try:
            result = cli("engine", "python:net.py:run", "--inputs", inputs, "--json", "-")
        finally:
            server.shutdown()
    assert (result.returncode, "private" in result.stdout + result.stderr) == (1, False)


def test_where_locate_cannot_go_on_the_command_runs_only_what_failed(cli, samples, tmp_path):
    (tmp_path / "net.py").write_text("run = lambda x: x + (len(x) > 2)")
    options = ("--batches=1-4", "--save", "out", "--atol", "0.1")
    result = cli("engine", "python:net.py:run", "--inputs", samples, *options)
    _, *arguments = shlex.split(result.stdout.splitlines()[-1])
    assert arguments[-6:] == ["--atol", "0.1", "--frames", "0,1,2", "--batches", "3"]
    assert cli(*arguments).stdout.startswith("FAIL  batches differ")


def test_the_locate_command_pastes_back(cli, tmp_path):
    ports = [[(name, SINGLE, ["n", 3, 4, 2])] for name in "xy"]
    for name, operation in (("old one", "Relu"), ("new", "Abs")):
        node = helper.make_node(operation, ["x"], ["y"], name="activation")
        save_graph(tmp_path / f"{name}.onnx", [node], *ports)
    (tmp_path / "my photos").mkdir()
    for number, level in enumerate([255, 0, 100]):
        Image.new("RGB", (9, 7), (level,) * 3).save(tmp_path / f"my photos/{number}.png")
    engines = ("new.onnx", "--baseline", "old one.onnx")
    options = ("--inputs", "my photos", "--size", "4x2", "--mean", "0.5", "--atol", "0.01")
    result = cli("engine", *engines, *options)
    program, *arguments = shlex.split(result.stdout.splitlines()[-1])
    assert (result.returncode, program) == (1, "twinrun")
    assert arguments[-4:] == ["--atol", "0.01", "--frames", "1"]
    located = cli(*arguments)
    assert (located.returncode, "activation" in located.stdout) == (1, True), located.stderr
