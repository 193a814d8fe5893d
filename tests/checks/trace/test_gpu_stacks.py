"""What attention kernels, tuners, custom collectives and loaders do on a GPU, imitated on a CPU."""

import pytest

from twinrun.checks.trace import explanation
from twinrun.launching.controls import catalogue

ATTENTION = """
    library.define("attend(Tensor q) -> (Tensor, Tensor)")
    library.define("attend_backward(Tensor gradient, Tensor state) -> Tensor")
    library.impl("attend", lambda q: (q.softmax(-1), {state}), "CPU")
    library.impl("attend_backward", lambda gradient, state: {gradient}, "CPU")

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(context, q):
            result, context.state = torch.ops.planted.attend(q)
            return result

        @staticmethod
        def backward(context, gradient):
            return torch.ops.planted.attend_backward(gradient, context.state)

    torch.manual_seed(LAUNCH)
    q = torch.ones(2, 8, requires_grad=True)
    Attention.apply(q).sum().backward()
    save(q.grad)
"""

TRITON = """
    import ctypes, sys, types
    from twinrun.probe import imports

    class JITFunction:
        def __init__(self, fn):
            self.fn = fn

        def run(self, *args, **kwargs):
            self.fn(*args, **kwargs)

    for watch in imports._waiting.pop("triton.runtime.jit"):
        watch(types.SimpleNamespace(JITFunction=JITFunction))

    @JITFunction
    def kernel(x, y, BLOCK):
        ctypes.c_float.from_address(getattr(y, "base", y).data_ptr()).value = BLOCK or 5 + LAUNCH

    x, y = torch.ones(1), torch.empty(1)
"""

TWO_RANKS = """
    import os, sys, types
    import torch.distributed as dist
    from torch.distributed._functional_collectives import wait_tensor

    def reduced(tensor, *_):
        dist.all_reduce(total := tensor.clone())
        return total

    def reduce_in_place(tensor, group_name):
        dist.all_reduce(tensor)

    library.define("reduce(Tensor tensor, str group_name) -> Tensor")
    library.define("reduce_(Tensor(a!) tensor, str group_name) -> ()")
    library.define("fused(Tensor x) -> Tensor")
    for name, function in dict(reduce=reduced, reduce_=reduce_in_place, fused=reduced).items():
        library.impl(name, function, "CPU")
    ops = torch.ops

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = int((child := os.fork()) == 0)
    dist.init_process_group("gloo", f"file://{{OUT}}/../store", rank=rank, world_size=2)
    group = dist.group.WORLD.group_name
    x = torch.ones(4)
    if rank == 1:
        x = race(x)
    total = ({collective}) * 2
    if rank == 0:
        save(total)
        os.waitpid(child, 0)
"""


def test_unwritten_rng_state_does_not_hide_a_race_in_the_backward_pass(script):
    source = ATTENTION.format(state="torch.full((2,), LAUNCH)", gradient="gradient + LAUNCH")
    found = script(source).analyse().divergence
    assert (found.cause, found.op) == ("race", "planted.attend_backward")


def test_rng_state_that_dropout_drew_is_followed(script):
    source = ATTENTION.format(state="torch.randint(999, (2,))", gradient="gradient * state[0]")
    found = script(source).analyse().divergence
    assert (found.cause, found.op) == ("random", "planted.attend")


def test_a_tensor_inside_a_descriptor_is_an_operand(script):
    job = script(f"""{TRITON}
    kernel.run(types.SimpleNamespace(base=x), types.SimpleNamespace(base=y), BLOCK=0)
    save(y * 2)
    """)
    found = job.analyse().divergence
    assert (found.cause, found.op) == ("race", "triton.kernel")


@pytest.mark.parametrize(
    ("trials", "cause", "control"),
    [("4 + LAUNCH", "tuning", "triton-tuning-off"), ("0", "outside_input", "hash-seed")],
)
def test_a_setting_is_tuned_if_the_kernel_was_timed_under_several(script, trials, cause, control):
    job = script(f"""{TRITON}
    for block in (16, 32, 64):
        for _ in range({trials}):
            kernel.run(x, y, BLOCK=block)
    kernel.run(x, y, BLOCK=(16, 32)[LAUNCH])
    save(y * 2)
    """)
    found = job.analyse().divergence
    assert (found.cause, found.op, found.controls[0]) == (cause, "triton.kernel", control)


@pytest.mark.parametrize(
    "collective",
    [
        "ops.planted.reduce(x, 'tp:0')",
        "ops.planted.reduce_(x, 'tp:0') or x",
        "ops.planted.fused(x)",
        "wait_tensor(ops._c10d_functional_autograd.all_gather_into_tensor(x, 2, group))",
    ],
)
def test_a_custom_collective_leads_to_the_rank_that_sent_the_difference(script, collective):
    analysis = script(TWO_RANKS.format(collective=collective)).analyse()
    assert (analysis.divergence.op, analysis.divergence.rank) == ("planted.race", 1)
    assert (analysis.findings.partial, analysis.findings.others) == ([], [])


@pytest.mark.parametrize(
    ("result", "cause", "comment"),
    [
        ("torch.cat(batches)", "batch_order", "loader"),
        ("race(torch.cat(sorted(batches, key=float)))", "race", "result"),
    ],
)
def test_batches_out_of_turn_are_blamed_only_if_their_order_matters(script, result, cause, comment):
    job = script(f"""
        import os, time
        class Samples(torch.utils.data.Dataset):
            __len__ = lambda self: 2
            def __getitem__(self, index):
                while index == LAUNCH and not os.path.exists(f"{{OUT}}/../first"):
                    time.sleep(0.01)
                return torch.tensor(index + 1.0)
        loader = torch.utils.data.DataLoader(Samples(), num_workers=2, in_order=False)  # loader
        batches = []
        for batch in loader:
            batches.append(batch * 2)
            open(f"{{OUT}}/../first", "w").close()
        save({result})  # result
    """)
    found = job.analyse().divergence
    assert (found.cause, found.line) == (cause, job.line(comment))
    assert ("in_order=True" in found.advice) == (cause == "batch_order")


@pytest.mark.parametrize("shift", ["", "\n\n"])
def test_scripts_under_different_names_are_aligned(script, shift):
    job = script("""
        x = torch.ones(4) * 2
        y = race(x * 3)  # guilty
        save(y * 4)
    """)
    first, line = job.launch(0, {}), job.line("guilty")
    source = job.path.read_text()
    job.path = job.path.with_name("copy.py")
    job.path.write_text(shift + source)
    found = job.analyse((first, job.launch(1, {}))).divergence
    assert (found.cause, found.op, found.line) == ("race", "planted.race", line)


def test_every_control_that_trace_advises_exists():
    assert {name for _, names in explanation._REMEDIES.values() for name in names} <= set(
        catalogue()
    )
