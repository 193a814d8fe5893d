import copy
import linecache

import numpy as np
import pytest
import torch
from torch import nn

from twinrun.checks.locate.modules import open_module
from twinrun.checks.locate.store import Spill, TensorStore


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU()
        self.down, self.scale = nn.Linear(32, 16), 1.0

    def forward(self, x):
        wide = self.up(self.norm(x))
        wide = self.act(wide)
        return x + self.down(wide) * self.scale


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.eval()

    def forward(self, x):
        return self.blocks(x.to(self.blocks[0].norm.weight.dtype))


class Step(nn.Module):
    """A layer, a function under test, and another layer."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(1)
        self.first, self.last, self.function = nn.Linear(16, 16), nn.Linear(16, 16), function
        self.eval()

    def forward(self, x):
        return self.last(self.function(self.first(x.to(self.first.weight.dtype))))


def twins():
    baseline = Net()
    return copy.deepcopy(baseline), baseline


def source_of(place):
    return linecache.getline(place.file, place.line).strip()


def blamed(report):
    return [fault.place.module for fault in report.locate.faults]


def test_a_copy_is_identical(locate):
    report = locate(*twins())
    assert (report.verdict, report.locate.outcome) == ("pass", "identical")
    assert report.locate.paired == report.locate.baseline_tensors > 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_only_rounding(locate, dtype):
    candidate, baseline = twins()
    report = locate(candidate.to(dtype), baseline)
    assert (report.verdict, report.locate.outcome) == ("pass", "rounding")
    assert report.first_difference.module == "blocks.0.norm"
    assert report.locate.recording_changed == {}


def test_a_setting_is_named_with_its_line_and_both_values(locate):
    candidate, baseline = twins()
    candidate.blocks[1].act.approximate = "tanh"
    report = locate(candidate, baseline)
    place = report.first_divergence
    assert (place.module, place.op, place.cause) == ("blocks.1.act", "gelu", "operation")
    assert source_of(place) == "wide = self.act(wide)"
    (change,) = report.locate.faults[0].attributes
    assert (change.name, change.baseline, change.candidate) == ("approximate", "'none'", "'tanh'")


def test_two_bugs_are_both_listed_through_rounding(locate):
    candidate, baseline = twins()
    candidate.blocks[0].up.weight.data[3] *= -1
    candidate.blocks[2].scale = 1.2
    report = locate(candidate.bfloat16(), baseline)
    assert blamed(report) == ["blocks.0.up", "blocks.2"]
    assert report.first_divergence.cause == "weights"
    assert report.locate.faults[0].weights[0].candidate == "blocks.0.up.weight"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_dynamic_int8_is_rounding_and_hides_no_bug(locate):
    candidate, baseline = twins()
    assert locate(torch.ao.quantization.quantize_dynamic(candidate), baseline).verdict == "pass"
    candidate.blocks[1].down.weight.data *= 1.3
    report = locate(torch.ao.quantization.quantize_dynamic(candidate), baseline)
    assert blamed(report) == ["blocks.1.down"]
    assert report.first_divergence.cause == "weights"


def test_autocast_and_inference_mode_are_only_rounding(locate):
    candidate, baseline = twins()

    def mixed(x):
        with torch.inference_mode(), torch.autocast("cpu"):
            return candidate(torch.from_numpy(x))

    report = locate(mixed, baseline)
    assert (report.locate.outcome, report.locate.recording_changed) == ("rounding", {})
    assert report.first_difference.module == "blocks.0.up"


def test_an_exported_program_keeps_its_modules_and_lines(locate, tmp_path):
    candidate, baseline = twins()
    candidate.blocks[2].norm.eps = 0.1
    program = torch.export.export(candidate, (torch.zeros(1, 12, 16),))
    torch.export.save(program, tmp_path / "model.pt2")
    place = locate(tmp_path / "model.pt2", baseline).first_divergence
    assert (place.module, place.node) == ("blocks.2.norm", "layer_norm_2")
    assert source_of(place) == "wide = self.up(self.norm(x))"
    assert blamed(locate(baseline, tmp_path / "model.pt2")) == ["blocks.2.norm"]


def test_a_branch_that_some_lengths_take_is_control_flow(locate):
    candidate = Step(lambda x: x.flip(1) * 2 if x.shape[1] > 8 else x)
    report = locate(candidate, Step(lambda x: x), shapes=[(1, 4, 16), (1, 12, 16)])
    assert report.first_divergence.cause == "control_flow"


def by_slices(x):
    out = torch.empty_like(x)
    out[..., :8] = x[..., 8:].tanh()
    out[..., 8:] = x[..., :8]
    out[:, 0].mul_(2)
    return out.relu_()


def by_cat(x, factor=2):
    out = torch.cat([x[..., 8:].tanh(), x[..., :8]], -1)
    return torch.cat([out[:, :1] * factor, out[:, 1:]], 1).relu()


def test_writes_through_views_are_followed(locate):
    assert locate(Step(by_cat).bfloat16(), Step(by_slices)).locate.outcome == "rounding"
    assert locate(Step(by_slices).bfloat16(), Step(by_cat)).locate.outcome == "rounding"
    wrong = Step(lambda x: by_cat(x, 3)).bfloat16()
    assert blamed(locate(wrong, Step(by_slices))) == ["Step"]


def test_seeded_draws_are_made_again_as_they_were(locate):
    def noisy(x):
        seeded = torch.Generator().manual_seed(3)
        return x * torch.empty(x.shape).bernoulli_(0.5, generator=seeded).to(x.dtype)

    candidate, baseline = Step(noisy).bfloat16(), Step(noisy)
    state = torch.get_rng_state()
    assert locate(candidate, baseline).locate.outcome == "rounding"
    assert torch.equal(torch.get_rng_state(), state)


def through_numpy(x):
    return torch.from_numpy(np.tanh(x.float().numpy())).to(x.dtype)


def through_a_pointer(x):
    out = torch.empty_like(x)
    out.numpy()[:] = np.tanh(x.numpy())
    return out


@pytest.mark.parametrize("function", [through_numpy, through_a_pointer])
def test_code_outside_torch_is_judged_in_a_candidate_and_never_guessed_in_a_baseline(
    locate, function
):
    assert locate(Step(function), Step(torch.tanh)).verdict == "pass"
    assert blamed(locate(Step(function), Step(torch.sin))) == ["Step"]
    report = locate(Step(torch.tanh).bfloat16(), Step(function))
    assert (report.verdict, blamed(report)) == ("inconclusive", [])


def test_a_number_read_from_a_tensor_is_not_taken_for_a_setting(locate):
    def scaled(x):
        return x / x.sum().item()

    candidate = Step(scaled)
    candidate.first.weight.data *= 1.5
    assert blamed(locate(candidate, Step(scaled))) == ["first"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_looked_into(locate):
    candidate, baseline = twins()
    candidate.blocks[1].up.weight.data[3] *= -1
    (fault,) = locate(torch.jit.trace(candidate, torch.zeros(1, 12, 16)), baseline).locate.faults
    assert fault.weights[0].candidate == "blocks.1.up.weight"


def test_a_recording_that_ends_early_blames_only_what_it_holds(locate, monkeypatch):
    monkeypatch.setattr("twinrun.probe.layers.taping.MOST_OPS", 15)
    candidate, baseline = twins()
    candidate.blocks[2].scale = 2
    report = locate(candidate, baseline)
    assert (report.verdict, blamed(report)) == ("inconclusive", [])
    assert "ends early" in report.locate.gaps[0]
    candidate.blocks[0].scale = 2
    assert blamed(locate(candidate, baseline)) == ["blocks.0"]


def test_a_shape_that_depends_on_the_data_does_not_spread_the_blame(locate):
    def positives(x):
        return x[x > 0][:32].reshape(2, 16)

    candidate = Step(positives)
    candidate.first.weight.data[:4] *= -1
    assert blamed(locate(candidate, Step(positives))) == ["first"]


def test_a_function_without_torch_is_refused_by_name(locate):
    with pytest.raises(Exception, match="ran no torch op"):
        locate(lambda x: x + 1, Net())


def record(module, budget):
    spill = Spill(budget)
    x = np.random.default_rng(0).normal(size=(1, 12, 16)).astype("float32")
    return open_module(module).record({"x": x}, TensorStore(spill)), spill


def test_activations_spill_past_the_budget_and_weights_are_never_copied():
    net = Net()
    (held, unused), (spilled, spill) = record(net, 10**9), record(net, 0)
    assert unused.spilled == 0 < spill.spilled
    for key in held.values:
        np.testing.assert_array_equal(spilled.values[key], held.values[key])
    weight = spilled.values["blocks.0.up.weight"]
    assert weight.ctypes.data == net.blocks[0].up.weight.data_ptr()
    spill.close()


def test_a_buffer_is_kept_as_it_was_before_the_model_changed_it():
    norm = nn.BatchNorm1d(12).train()
    norm.forward = lambda x, forward=norm.forward: forward(x)
    recording, _ = record(norm, 10**9)
    assert not recording.values["running_mean"].any()
    assert norm.running_mean.any()


def faulty_backend(graph, example_inputs):
    last = [node for node in graph.graph.nodes if "gelu" in str(node.target)][-1]
    last.kwargs = {"approximate": "tanh"}
    graph.recompile()
    return graph.forward


def test_a_compiler_that_changes_an_op_is_blamed_inside_its_region(locate):
    candidate, baseline = twins()
    report = locate(torch.compile(candidate, backend=faulty_backend), baseline)
    assert blamed(report) == ["blocks.2.act"]
    assert source_of(report.first_divergence) == "wide = self.act(wide)"
    assert report.locate.recording_changed == {}


def test_blocks_that_share_compiled_code_keep_their_own_names(locate):
    candidate, baseline = twins()
    candidate.blocks[1].up.bias.data += 0.5
    for block in candidate.blocks:
        block.compile(backend="eager")
    assert blamed(locate(candidate, baseline)) == ["blocks.1.up"]


def test_a_region_that_writes_to_its_input_does_so_once(locate):
    def doubling(x):
        x.mul_(2)
        return x.sum()

    def step(doubling):
        return Step(lambda x: (doubling(x), x + 1)[1])

    report = locate(step(torch.compile(doubling, backend="eager")), step(doubling))
    assert (report.locate.outcome, report.locate.recording_changed) == ("identical", {})


def test_a_slice_written_to_the_wrong_place_is_blamed_on_its_line(locate):
    def clearing(token):
        def clear(x):
            x[:, token] = 0
            return x

        return Step(clear)

    (fault,) = locate(clearing(4), clearing(3)).locate.faults
    assert source_of(fault.place) == "x[:, token] = 0"
    assert [(each.baseline, each.candidate) for each in fault.attributes] == [("[48]", "[64]")]
