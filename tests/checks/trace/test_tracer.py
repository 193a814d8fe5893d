"""The tracer's digests, its file, and its promise to change nothing."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from twinrun.base.errors import TwinrunError
from twinrun.checks.trace.findings import analyse
from twinrun.checks.trace.roots import differing_inputs
from twinrun.checks.trace.traces import At, LaunchTraces
from twinrun.probe.tracer import hashing

SAMPLE = Path(__file__).parents[2] / "samples" / "trace-v1"


def test_digests_follow_the_logical_order_on_host_and_device(script):
    job = script("""
        from twinrun.probe.tracer import digests
        digests._PIECE_BYTES, digests._DEVICE_WORDS = 64, 48
        x = torch.arange(1.0, 65).reshape(8, 8)
        flipped = x.clone()
        flipped[0, 1::2] *= -1
        for digest in (digests.tensor_digest, lambda t: digests.device_sums(t.contiguous())):
            unlike = [x, x.t(), x.flip(0), x.roll(1), -x, flipped, x * 0, x * -0.0, x.half()]
            assert len(set(map(digest, unlike))) == len(unlike)
            for view in (x.t(), x[1:, ::3], x.half().view(-1)[1:5], x[0].expand(9, 8), x > 3):
                assert digest(view) == digest(view.contiguous().clone())
        x.untyped_storage().resize_(0)
        assert digests.tensor_digest(x) is None
    """)
    job.launch(0, None)


def test_every_order_of_the_same_memory_differs(script):
    job = script("""
        from itertools import permutations
        x = torch.arange(27.0).reshape(3, 3, 3)
        for axes in 2 * list(permutations(range(3))):
            x.permute(axes).sum()
    """)
    with closing(LaunchTraces(job.launch(0, {}))) as launch:
        (trace,) = launch.traces
        sums = [At(trace, number) for number in range(1, len(trace))]
        differing = [[bool(differing_inputs((a, b))) for b in sums[6:]] for a in sums[:6]]
    assert differing == (~np.eye(6, dtype=bool)).tolist()


def test_a_weight_or_a_large_result_is_hashed_once_however_it_is_viewed(script):
    job = script("""
        from twinrun.probe.tracer import memory
        weight = torch.nn.Parameter(torch.from_dlpack(np.ones((300, 200), np.float32)))
        sizes, digest_at = [], memory.digest_at
        memory.digest_at = lambda address, size: sizes.append(size) or digest_at(address, size)
        result = torch.ones(200, 1) + torch.ones(400)
        for _ in range(2):
            torch.nn.functional.linear(weight[torch.tensor([3])], weight)
            (weight @ result, result.t().sum())
        assert sizes.count(weight.nbytes) == sizes.count(result.nbytes) == 1, sizes
    """)
    job.launch(0, {})


@pytest.mark.parametrize(
    "write",
    [
        "x.numpy()[77] = LAUNCH",
        "ctypes.memset(x.data_ptr() + 77, LAUNCH, 1)",
        "ctypes.memset(x.untyped_storage().data_ptr(), 64 + LAUNCH, x.nbytes // 8)",
        "x = torch.zeros(100_000); poke(x)",
        "torch.ops.planted.poke(x)",
    ],
)
def test_a_large_result_that_is_changed_outside_torch_is_read_again(script, write):
    job = script(f"""
        import ctypes
        def poke(x):
            ctypes.memset(x.untyped_storage().data_ptr() + 40, 64 + LAUNCH, 4)
        library.define("poke(Tensor x) -> ()")
        library.impl("poke", poke, "CPU")
        x = torch.ones(100_000) * 3
        x.sum()
        {write}
        save(x + 1)  # read
    """)
    found = job.analyse().divergence
    assert (found.cause, found.line) == ("outside_input", job.line("read"))


def test_tracing_changes_no_bit_of_a_forward_and_backward_pass(script):
    job = script("""
        layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        y = layer(torch.randn(2, 9, 32))
        y.square().sum().backward()
        with torch.inference_mode():
            z = layer.eval()(y)
        save([y.detach(), z, torch.rand(2), *(p.grad for p in layer.parameters())])
    """)
    plain, traced = job.launch(0, None, "plain"), job.launch(0, {}, "traced")
    assert (plain / "out/result.pt").read_bytes() == (traced / "out/result.pt").read_bytes()
    with closing(LaunchTraces(traced)) as launch:
        (trace,) = launch.traces
    assert (trace.failures, trace.cut) == ([], False)
    assert "aten.native_layer_norm_backward" in {site.op for site in trace.sites}


def test_ops_made_of_other_ops_keep_conjugation_and_autocast(script):
    job = script("""
        library.define("square(Tensor x) -> Tensor")
        library.impl("square", lambda x: x @ x, "CPU")
        x, z = torch.randn(6, 6), torch.randn(6, 6, dtype=torch.cfloat)
        results = [torch.linalg.pinv(z)]
        for enabled in (True, False):
            with torch.inference_mode(), torch.autocast("cpu", enabled=enabled):
                results += [torch.fft.hfft(z), torch.linalg.vecdot(z, z), x @ x]
                results += [torch.einsum("ij,jk", x, x), torch.ops.planted.square(x)]
        save([*results, x @ x])
    """)
    plain, traced = job.launch(0, None, "plain"), job.launch(0, {}, "traced")
    assert (plain / "out/result.pt").read_bytes() == (traced / "out/result.pt").read_bytes()


@pytest.mark.parametrize("kept", [0.3, 0.7, 0.9, 0.999])
def test_a_cut_trace_is_partial_and_blames_nothing_else(script, kept):
    job = script("""
        x = race(torch.ones(4))
        for _ in range(9):
            x = x.sin()
        save(x)
    """)
    folders = job.launch_twice()
    (path,) = folders[1].glob("*.trace")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    analysis = job.analyse(folders)
    assert "is cut" in analysis.findings.partial[0]
    if analysis.findings.outcome != "not_traced":
        assert analysis.divergence.op == "planted.race"


def test_the_stored_sample_opens():
    findings = analyse((SAMPLE, SAMPLE), []).findings
    assert (findings.steps, findings.processes, findings.partial) == (4, 1, [])


@pytest.mark.parametrize(
    ("header", "complaint"),
    [(json.dumps({"version": 2}), "Upgrade twinrun"), ('{"form', "cut short"), ("", "cut short")],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, header, complaint):
    (tmp_path / "1.trace").write_text(header)
    with pytest.raises(TwinrunError, match=complaint):
        LaunchTraces(tmp_path)


def test_the_saved_operands_are_those_of_the_guilty_run(script):
    job = script("""
        for turn in range(3):
            if turn == 2:
                torch.seed()
            x = torch.full((4, 9), 0.1 * (turn + 1)).t().bernoulli()
        save(x + torch.rand(9, 4))
    """)
    analysis = job.analyse()
    assert (analysis.divergence.op, analysis.divergence.call) == ("aten.bernoulli", 3)
    folder = job.launch(0, {"save": analysis.save_request}, "saving")
    (saved,) = folder.glob("*.operands")
    saved.rename(folder / "operands.pt")
    shutil.copy(files("twinrun.checks.trace") / "replay_script.py", folder / "replay.py")
    check = f"""
        import runpy, sys
        (x, *_) = torch.load({str(folder / "operands.pt")!r}, weights_only=True)["args"]
        assert x.stride() == (1, 9) and x.allclose(torch.tensor(0.3))
        sys.argv = ["replay.py"]
        assert runpy.run_path({str(folder / "replay.py")!r})["main"]() == 1
    """
    script(check).launch(0, None, "replaying")


def test_the_tracer_needs_neither_numpy_nor_xxhash(tmp_path):
    source = f"""
import sys
sys.modules["numpy"] = sys.modules["xxhash"] = None
import torch
from unittest import mock
from twinrun.probe import tracer
with mock.patch("ctypes.CDLL", side_effect=OSError):
    import twinrun.probe.tracer.hashing
tracer.install({{}}, {str(tmp_path)!r})
torch.ones(3, 2)[1:].exp().tolist()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", source], check=True)
    with closing(LaunchTraces(tmp_path)) as launch:
        (trace,) = launch.traces
        assert (trace.header.digest, len(trace), trace.failures) == ("crc32", 4, [])
        assert trace.step(2).outputs[0].digest == trace.step(3).inputs[0].digest is not None


@pytest.mark.parametrize("size", [0, 1, 17, 241, 70_001])
def test_the_system_library_gives_the_digests_of_xxhash(size, monkeypatch):
    data = np.random.default_rng(size).bytes(size)
    hashing._SystemXxh3.load()
    state = hashing._SystemXxh3()
    state.update(data[: size // 3])
    state.update(memoryview(bytearray(data))[size // 3 :])
    assert state.intdigest() == hashing.digest_of([data], "xxh3")
    held = np.frombuffer(data, np.uint8)
    for maker in (hashing._xxh3, hashing._SystemXxh3):
        monkeypatch.setattr(hashing, "_xxh3", maker)
        assert hashing.digest_at(held.ctypes.data, size) == state.intdigest()


def test_traces_with_different_digests_are_not_compared(script):
    job = script("save(race(torch.ones(4)))")
    folders = job.launch_twice()
    for path in folders[1].glob("*.trace"):
        path.write_text(path.read_text().replace('"xxh3"', '"crc32"'))
    with pytest.raises(TwinrunError, match="others with CRC-32"):
        job.analyse(folders)


def test_each_call_of_a_module_keeps_its_own_place(script):
    job = script("""
        class Outer(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.act = torch.nn.Tanh()

            def forward(self, x):
                x = self.act(x)  # first
                return self.act(x).exp()  # second

        model = Outer()
        model(torch.ones(2))
        model(torch.ones(2))
    """)
    with closing(LaunchTraces(job.launch(0, {}))) as launch:
        sites = [site for site in launch.traces[0].sites if site.op in ("aten.tanh", "aten.exp")]
    assert [(site.module, site.line[1]) for site in sites] == 2 * [
        (("act", "Tanh"), job.line("first")),
        (("act", "Tanh"), job.line("second")),
        (("Outer", "Outer"), job.line("second")),
    ]
    assert len({site.key for site in sites}) == 6


def test_a_non_blocking_copy_is_awaited(script):
    job = script("""
        from twinrun.probe.tracer import recorder
        awaited = []
        recorder._await_copies = awaited.extend
        source = torch.ones(3)
        source.to(torch.float64)
        assert not awaited
        source.to(torch.float64, non_blocking=True)
        torch.zeros(3).copy_(source, non_blocking=True)
        assert [tensor is source for tensor in awaited] == [True, True]
    """)
    job.launch(0, {})
