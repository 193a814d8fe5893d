"""Each script has one true cause, on the line marked `# guilty`, and often a decoy before it."""

import pytest

from twinrun.contract import Criteria

RACE = "planted.race"
CASES = {
    "overwritten random weights": (
        "race",
        RACE,
        """
        torch.seed()
        layer = torch.nn.Linear(200, 200)
        layer.load_state_dict({"weight": torch.eye(200), "bias": torch.ones(200)})
        x = race(torch.ones(2, 200))  # guilty
        save(layer(x).detach())
        """,
    ),
    "an unrelated random op": (
        "race",
        RACE,
        """
        torch.seed()
        print(torch.rand(1).item(), torch.rand(3).numpy())
        save(race(torch.ones(4)).sum())  # guilty
        """,
    ),
    "random values overwritten in strided parts": (
        "race",
        RACE,
        """
        torch.seed()
        buffer = torch.rand(4, 6)
        buffer[:, ::2] = 1
        buffer[:, 1::2] = race(torch.ones(4, 3))  # guilty
        save(buffer * 2)
        """,
    ),
    "a random part that is not read": (
        "race",
        RACE,
        """
        torch.seed()
        cache = torch.zeros(4, 6)
        cache[:, 0] = torch.rand(4)
        cache[:, 3] = race(torch.ones(4))  # guilty
        save(cache[:, 1:].exp())
        """,
    ),
    "a random part that survives": (
        "random",
        "aten.rand",
        """
        torch.seed()
        buffer = torch.rand(4, 6)  # guilty
        buffer[:, :5] = 1
        save(buffer * 2)
        """,
    ),
    "a write through a view": (
        "race",
        RACE,
        """
        x = torch.zeros(4, 4)
        x.t()[1].add_(race(torch.ones(4)))  # guilty
        save(x)
        """,
    ),
    "a long-lived cache": (
        "race",
        RACE,
        """
        cache, total = torch.zeros(2, 100), 0
        for step in range(100):
            cache[:, step] = race(torch.ones(2)) if step == 3 else torch.ones(2)  # guilty
            total = total + cache[:, : step + 1].sum()
        save(total)
        """,
    ),
    "a shape taken from a random tensor": (
        "race",
        RACE,
        """
        torch.seed()
        noise = torch.rand(4)
        save(race(torch.zeros_like(noise) + noise.new_ones(4)))  # guilty
        """,
    ),
    "a scatter into an empty buffer": (
        "race",
        RACE,
        """
        litter = [torch.full((64,), float(LAUNCH)) for _ in range(50)]
        del litter
        out = torch.empty(64)
        out[torch.arange(64).flip(0)] = race(torch.ones(64))  # guilty
        save(out)
        """,
    ),
    "a permutation": (
        "race",
        "planted.shuffle",
        """
        library.define("shuffle(Tensor x) -> Tensor")
        library.impl("shuffle", lambda x: x.roll(LAUNCH), "CPU")
        save(torch.ops.planted.shuffle(torch.arange(8.0)))  # guilty
        """,
    ),
    "a custom op that fills an empty buffer": (
        "race",
        "planted.fill",
        """
        library.define("fill(Tensor(a!) out, Tensor x) -> ()")
        library.impl("fill", lambda out, x: out.copy_(x + LAUNCH) is None or None, "CPU")
        litter = [torch.full((64,), float(LAUNCH)) for _ in range(50)]
        del litter
        out = torch.empty(64)
        torch.ops.planted.fill(out, torch.ones(64))  # guilty
        save(out)
        """,
    ),
    "uninitialised memory": (
        "uninitialised",
        "aten.empty",
        """
        litter = [torch.full((64,), 1.0 + LAUNCH) for _ in range(200)]
        del litter
        buffers = [torch.empty(64) for _ in range(20)]  # guilty
        for buffer in buffers:
            buffer[:8] = 0
        save(torch.stack(buffers).view(torch.int32) + 1)
        """,
    ),
    "an empty buffer filled through NumPy": (
        "outside_input",
        "aten.mul",
        """
        buffer = torch.empty(4, 64)
        buffer.numpy()[:] = LAUNCH
        save(buffer[1] * 2)  # guilty
        """,
    ),
    "random values overwritten through NumPy": (
        "outside_input",
        "aten.mul",
        """
        torch.seed()
        buffer = torch.rand(64)
        buffer.numpy()[:] = LAUNCH
        save(buffer * 2)  # guilty
        """,
    ),
    "a weight changed through NumPy": (
        "outside_input",
        "aten.mm",
        """
        weight = torch.nn.Parameter(torch.ones(300, 300), requires_grad=False)
        array, x = weight.numpy(), torch.ones(1, 300)
        for turn in range(3):
            y = x @ weight.t()  # guilty
            array[7, 11] += LAUNCH * turn
        save(y)
        """,
    ),
    "a weight that lives in a NumPy array": (
        "outside_input",
        "aten.mm",
        """
        array = np.ones((300, 300), np.float32)
        weight = torch.nn.Parameter(torch.from_numpy(array), requires_grad=False)
        for turn in range(3):
            y = torch.ones(1, 300) @ weight  # guilty
            array[7, 11] += LAUNCH * turn
        save(y)
        """,
    ),
    "a weight changed through a pointer": (
        "outside_input",
        "aten.mm",
        """
        import ctypes
        weight = torch.nn.Parameter(torch.ones(300, 300), requires_grad=False)
        for turn in range(3):
            y = torch.ones(1, 300) @ weight  # guilty
            ctypes.c_float.from_address(weight.data_ptr() + 44).value += LAUNCH * turn
        save(y)
        """,
    ),
    "a weight rewritten by code that gives no sign": (
        "outside_input",
        "aten.mm",
        """
        import ctypes
        weight = torch.nn.Parameter(torch.ones(300, 300), requires_grad=False)
        for turn in range(3):
            y = torch.ones(1, 300) @ weight  # guilty
            ctypes.memset(weight.untyped_storage().data_ptr(), 63 * LAUNCH * turn, 9000)
        save(y)
        """,
    ),
    "a weight changed in inference mode": (
        "race",
        RACE,
        """
        with torch.inference_mode():
            layer, x = torch.nn.Linear(300, 300), torch.ones(1, 300)
            layer(x)
            layer.weight.data[7, 11] = race(torch.ones(()))  # guilty
            save(layer(x))
        """,
    ),
    "dropout in inference mode": (
        "random",
        "aten.dropout",
        """
        torch.seed()
        with torch.inference_mode():
            x = torch.nn.functional.dropout(torch.ones(99), training=False)
            save(torch.nn.functional.dropout(x))  # guilty
        """,
    ),
    "a generator of the script's own": (
        "random",
        "aten.randn",
        """
        generator = torch.Generator().manual_seed(LAUNCH)
        save(torch.randn(4, generator=generator))  # guilty
        """,
    ),
    "running statistics": (
        "race",
        RACE,
        """
        norm = torch.nn.BatchNorm1d(3)
        norm(race(torch.randn(8, 3)))  # guilty
        save(norm.state_dict())
        """,
    ),
    "item() used as an argument": (
        "race",
        RACE,
        """
        scale = race(torch.ones(())).item()  # guilty
        save(torch.ones(4) * scale)
        """,
    ),
    "item() used to cut a window": (
        "race",
        RACE,
        """
        start = int((race(torch.ones(())) * 8).long())  # guilty
        save(torch.arange(40.0)[start : start + 3].exp())
        """,
    ),
    "item() saved as a number": (
        "race",
        RACE,
        """
        save({"loss": race(torch.ones(())).item(), "same": torch.ones(2)})  # guilty
        """,
    ),
    "item() gathered into an array": (
        "race",
        RACE,
        """
        losses = [race(torch.ones(()) * step).item() for step in range(3)]  # guilty
        np.save(f"{OUT}/losses.npy", np.array(losses))
        """,
    ),
    "tolist() and back": (
        "race",
        RACE,
        """
        values = race(torch.ones(4)).tolist()  # guilty
        save(torch.tensor(values) * 2)
        """,
    ),
    "a file and back": (
        "race",
        RACE,
        """
        torch.save(race(torch.ones(4)), f"{OUT}/../stage.pt")  # guilty
        save(torch.load(f"{OUT}/../stage.pt")[1:] * 2)
        """,
    ),
    "a transposed view saved through NumPy": (
        "race",
        RACE,
        """
        np.save(f"{OUT}/x.npy", race(torch.randn(4, 6))[1:].t().numpy())  # guilty
        """,
    ),
    "a channels-last result, to a file and back": (
        "race",
        RACE,
        """
        x = race(torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last))  # guilty
        torch.save(x, f"{OUT}/../stage.pt")
        save(torch.load(f"{OUT}/../stage.pt") * 2)
        """,
    ),
    "a transposed view, copied in NumPy and back": (
        "race",
        RACE,
        """
        x = race(torch.randn(4, 6))  # guilty
        save(torch.from_numpy(x.t().numpy().copy()) * 2)
        """,
    ),
    "a square matrix transposed in one launch": (
        "outside_input",
        "aten.cumsum",
        """
        x = torch.randn(4, 4)
        save(x.permute(LAUNCH, 1 - LAUNCH).cumsum(0))  # guilty
        """,
    ),
    "a transposed input changed through a pointer": (
        "outside_input",
        "aten.exp",
        """
        import ctypes
        x = torch.zeros(4, 6)
        ctypes.memset(x.untyped_storage().data_ptr(), 63 * LAUNCH, 4)
        save(x.t().exp())  # guilty
        """,
    ),
    "a slice saved as safetensors": (
        "race",
        RACE,
        """
        from safetensors.torch import save_file
        y = race(torch.randn(4, 6))  # guilty
        save_file({"y": y.bfloat16()[1:]}, f"{OUT}/x.safetensors")
        """,
    ),
    "a lazy module": (
        "race",
        RACE,
        """
        save(torch.nn.LazyLinear(2)(race(torch.ones(4))).detach())  # guilty
        """,
    ),
    "a functional collective": (
        "race",
        RACE,
        """
        import os
        import torch.distributed as dist
        from torch.distributed._functional_collectives import all_reduce
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{OUT}/../store", rank=0, world_size=1)
        x = race(torch.ones(4))  # guilty
        save(all_reduce(x, "sum", dist.group.WORLD) + 1)
        """,
    ),
    "a sparse tensor": (
        "race",
        RACE,
        """
        sparse = race(torch.eye(4)).to_sparse()  # guilty
        save(torch.sparse.mm(sparse, torch.ones(4, 2)))
        """,
    ),
    "NumPy values": (
        "outside_input",
        "aten.exp",
        """
        x = torch.from_numpy(np.full(4, LAUNCH))
        save(x.exp())  # guilty
        """,
    ),
    "NumPy values saved at once": (
        "outside_input",
        "aten.lift_fresh",
        """
        x = torch.from_numpy(np.full(4, LAUNCH))  # guilty
        save(x)
        """,
    ),
    "a Python number": (
        "outside_input",
        "aten.mul",
        """
        save(torch.ones(4) * (2 + LAUNCH))  # guilty
        """,
    ),
    "seeded tensors taken in another order": (
        "outside_input",
        "aten.cat",
        """
        parts = [torch.randn(4) for _ in range(3)]
        save(torch.cat(parts[::-1] if LAUNCH else parts))  # guilty
        """,
    ),
    "a longer loop": (
        "control_flow",
        "aten.sin",
        """
        x = torch.randn(4)
        for _ in range(3 + LAUNCH):
            x = x.sin() + 1  # guilty
        save(x)
        """,
    ),
    "a branch": (
        "control_flow",
        "aten.cos",
        """
        x = torch.randn(4)
        if LAUNCH:
            x = x.cos().cos()  # guilty
        save(x * 2)
        """,
    ),
    "ops in another order": (
        "control_flow",
        None,
        """
        x = torch.randn(4)
        for step in [torch.sin, torch.exp][:: 1 - 2 * LAUNCH]:
            x = step(x)  # guilty
        save(x)
        """,
    ),
    "a longer list": (
        "control_flow",
        "aten.full",
        """
        parts = [torch.full((2,), n) for n in range(3 + LAUNCH)]  # guilty
        save(torch.cat(parts))
        """,
    ),
    "one more file": (
        "control_flow",
        "aten.full",
        """
        for n in range(2 + LAUNCH):
            x = torch.full((2,), n)  # guilty
            save(x, f"step{n}")
        """,
    ),
    "a warm-up that uses up random numbers": (
        "control_flow",
        "aten.rand",
        """
        for _ in range(2 + LAUNCH):
            torch.rand(4)  # guilty
        save(torch.randn(4))
        """,
    ),
    "a branch on a racing value": (
        "race",
        RACE,
        """
        x = torch.ones(4)
        if race(x).sum() > 5.5:  # guilty
            x = x.cos()
        save(x)
        """,
    ),
    "a warm-up of varying length": (
        "race",
        RACE,
        """
        for _ in range(2 + 3 * LAUNCH):
            y = race(torch.ones(4)).exp()  # guilty
        save(y)
        """,
    ),
    "a race in one late turn of a varying loop": (
        "race",
        "planted.late",
        """
        calls = []
        library.define("late(Tensor x) -> Tensor")
        library.impl("late", lambda x: calls.append(x) or x + (len(calls) > 4), "CPU")
        for _ in range(2 + 3 * LAUNCH):
            y = torch.ops.planted.late(torch.ones(4)).exp()  # guilty
        save(y)
        """,
    ),
    "work done in threads, in another order": (
        "race",
        RACE,
        """
        from concurrent.futures import ThreadPoolExecutor
        inputs, order = [torch.randn(4) for _ in range(3)], [0, 1, 2][:: 1 - 2 * LAUNCH]
        with ThreadPoolExecutor(1) as pool:
            done = dict(zip(order, pool.map(lambda n: race(inputs[n].exp()), order)))  # guilty
        save(torch.cat([done[n] for n in range(3)]))
        """,
    ),
    "a dtype and a shape borrowed from noise": (
        "race",
        RACE,
        """
        noise = torch.rand(4, generator=torch.Generator().manual_seed(LAUNCH)).double()
        with torch.inference_mode():
            x = race(torch.ones(2, 2))  # guilty
            save(x.t().reshape_as(noise).type_as(noise).half().to(noise))
        """,
    ),
    "a term that beta=0 ignores": (
        "race",
        RACE,
        """
        noise = torch.rand(1, 4, 4, generator=torch.Generator().manual_seed(LAUNCH))
        x = race(torch.ones(1, 4, 4))  # guilty
        save(torch.baddbmm(noise, x, x, beta=0))
        """,
    ),
    "packed weights": (
        "race",
        RACE,
        """
        layer = torch.nn.Linear(16, 16)
        layer.weight.data = race(layer.weight.data)  # guilty
        model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))
        save(model(torch.randn(2, 16)))
        """,
    ),
    "an instance norm's statistics": (
        "race",
        RACE,
        """
        norm = torch.nn.InstanceNorm1d(3, track_running_stats=True)
        with torch.inference_mode():
            norm(race(torch.randn(2, 3, 5)))  # guilty
            save(norm.running_mean * 2)
        """,
    ),
    "item() used as a shape": (
        "race",
        RACE,
        """
        rows = int((race(torch.ones(())) * 4).long())  # guilty
        save(torch.arange(30.0).view(rows, -1).cumsum(0).flatten())
        """,
    ),
    "the length of a selection": (
        "race",
        RACE,
        """
        scores = race(torch.linspace(0, 1, 40))  # guilty
        save(torch.ones(len(scores[scores > 1])).sum())
        """,
    ),
    "a transposed view, to a file and back": (
        "race",
        RACE,
        """
        torch.save(race(torch.randn(4, 6)).t(), f"{OUT}/../stage.pt")  # guilty
        save(torch.load(f"{OUT}/../stage.pt") * 2)
        """,
    ),
    "transposed in NumPy and back": (
        "race",
        RACE,
        """
        save(torch.from_numpy(race(torch.randn(4, 6)).numpy().T) * 2)  # guilty
        """,
    ),
    "equal values with other strides": (
        "outside_input",
        "planted.strided",
        """
        library.define("strided(Tensor x) -> Tensor")
        library.impl("strided", lambda x: x + x.stride(0), "CPU")
        save(torch.ops.planted.strided(torch.ones(16)[:: 1 + LAUNCH][:4]))  # guilty
        """,
    ),
    "a draw whose inputs decide how much it takes": (
        "race",
        RACE,
        """
        torch.poisson(race(torch.rand(500) * 5))  # guilty
        save(torch.rand(4))
        """,
    ),
    "extra draws from another generator, and before a new seed": (
        "outside_input",
        "aten.rand",
        """
        for _ in range(1 + LAUNCH):
            torch.rand(3)
        torch.manual_seed(0)
        torch.rand(3 + LAUNCH)  # guilty
        for _ in range(1 + LAUNCH):
            torch.rand(3, generator=torch.Generator().manual_seed(1))
        save(torch.rand(4))
        """,
    ),
    "a branch after an op whose scratch output is garbage": (
        "control_flow",
        "aten.cos",
        """
        library.define("attend(Tensor x) -> (Tensor, Tensor)")
        library.impl("attend", lambda x: (x + 1, x + LAUNCH), "CPU")
        x, _ = torch.ops.planted.attend(torch.ones(4))
        if LAUNCH:
            x = x.cos()  # guilty
        save(x * 2)
        """,
    ),
    "a loader's worker": (
        "race",
        RACE,
        """
        class Samples:
            def __len__(self):
                return 8
            def __getitem__(self, index):
                x = torch.full((4,), float(index))
                return race(x) if index == 5 else x  # guilty
        loader = torch.utils.data.DataLoader(Samples(), batch_size=2, num_workers=2)
        save(torch.cat([batch[:, 1:] * 2 for batch in loader]))
        """,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_true_cause_is_named(script, case):
    cause, op, source = CASES[case]
    job = script(source)
    analysis = job.analyse()
    found = analysis.divergence
    assert (found.cause, found.op, found.line) == (cause, op or found.op, job.line("guilty")), found
    assert found.file == str(job.path)
    assert (analysis.findings.outcome, analysis.findings.partial) == ("found", [])


def test_equal_outputs_get_no_blame_though_ops_differ(script):
    analysis = script("race(torch.ones(4)); save(torch.ones(4))").analyse()
    assert (analysis.divergence, analysis.findings.outcome) == (None, "vanished")


def test_a_row_that_is_excluded_is_not_followed(script):
    job = script("""
        torch.seed()
        save(torch.rand(4), "debug")
        save(race(torch.ones(4)))
    """)
    analysis = job.analyse(criteria=Criteria(exclude=("debug",)))
    assert (analysis.divergence.op, analysis.findings.followed) == (RACE, ["result"])


def test_a_second_cause_is_listed(script):
    job = script("""
        a = race(torch.ones(4))
        torch.seed()
        save(a + torch.rand(4))  # second
    """)
    analysis = job.analyse()
    assert analysis.divergence.op == RACE
    assert [(d.cause, d.line) for d in analysis.findings.others] == [("random", job.line("second"))]


def test_an_output_finished_in_numpy_is_followed_and_marked_as_assumed(script):
    job = script('np.save(f"{OUT}/x.npy", (race(torch.ones(4)).numpy() * 99).astype("uint8"))')
    analysis = job.analyse()
    assert analysis.divergence.op == RACE
    assert "assumed" in analysis.findings.partial[0]


def test_a_logged_number_is_only_a_suspect_for_an_output_of_numpy(script):
    job = script("""
        print(race(torch.ones(())).item())
        np.save(f"{OUT}/x.npy", np.full(3, LAUNCH))
    """)
    analysis = job.analyse()
    assert (analysis.divergence, analysis.findings.outcome) == (None, "outside_torch")
    assert analysis.findings.lead.op == RACE


def test_values_reworked_in_numpy_name_the_entry_and_a_suspect(script):
    job = script("""
        values = np.sqrt(race(torch.ones(4)).numpy())  # race
        x = torch.from_numpy(values)  # entry
        save(x * 2)
    """)
    analysis = job.analyse()
    assert analysis.divergence.cause == "outside_input"
    assert [(p.role, p.line) for p in analysis.divergence.places] == [
        ("entered torch", job.line("entry"))
    ]
    assert analysis.findings.lead.line == job.line("race")


def test_a_script_that_imports_torch_and_runs_no_op(script):
    analysis = script('np.save(f"{OUT}/x.npy", np.full(3, LAUNCH))').analyse()
    assert (analysis.divergence, analysis.findings.outcome) == (None, "no_torch")


@pytest.mark.parametrize("forward", ["x * 2", "x.view_as(x)"])
def test_the_forward_line_is_not_that_of_a_later_op_or_another_thread(script, forward):
    job = script(f"""
        import threading
        class Noisy(torch.autograd.Function):
            forward = staticmethod(lambda context, x: {forward})  # forward
            backward = staticmethod(lambda context, gradient: race(gradient))
        weight = torch.ones(4, requires_grad=True)
        loss = (Noisy.apply(weight) * torch.ones(4)).sum()
        thread = threading.Thread(target=lambda: [weight.exp() for _ in range(9)])
        thread.start()
        thread.join()
        loss.backward()
        save(weight.grad)
    """)
    assert job.analyse().divergence.forward_line == job.line("forward")


@pytest.mark.parametrize("reentrant", [True, False])
def test_an_op_that_checkpointing_runs_again_is_a_forward_op(script, reentrant):
    job = script(f"""
        from torch.utils.checkpoint import checkpoint
        def block(x):
            x = x.exp()
            x = x * race(torch.ones(4))  # guilty
            return x.sin()
        weight = torch.ones(4, requires_grad=True)
        checkpoint(block, weight, use_reentrant={reentrant}).sum().backward()
        save(weight.grad)
    """)
    found = job.analyse().divergence
    assert (found.op, found.line, found.forward_line) == (RACE, job.line("guilty"), None)


def test_a_backward_op_names_its_forward_line_and_module(script):
    job = script("""
        class Noisy(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x * 2)
            backward = staticmethod(lambda context, gradient: race(gradient))
        class Block(torch.nn.Module):
            def forward(self, x):
                return Noisy.apply(x)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Sequential(Block()))
        model(torch.ones(4)).sum().backward()
        save(model[0].weight.grad)
    """)
    found = job.analyse().divergence
    assert (found.op, found.module, found.module_class) == (RACE, "1.0", "Block")
    assert "x * 2" in next(line.text for line in found.source if line.number == found.forward_line)


@pytest.mark.parametrize("shown", ["x", "f'loss {x.sum().item():.2f}'"])
def test_text_is_followed_to_the_tensors_and_numbers_in_it(script, shown):
    job = script(f"""
        x = race(torch.ones(2))
        np.save(f"{{OUT}}/log.npy", np.array([str({shown})]))
    """)
    analysis = job.analyse()
    assert (analysis.divergence.op, "assumed" in analysis.findings.partial[0]) == (RACE, True)
