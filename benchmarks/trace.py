"""The cost of tracing a forward pass, and of aligning two traces of a million ops.

The alignment is set against the first release's, so this needs the project's git history.
"""

import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from benchmarks.measuring import interleaved_costs, print_table

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", (4, 64)),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", (1, 64)),
}
ROUNDS = 25
TARGETS = {"xxhash": 1.25, "libxxhash": 1.5, "crc32": 1.5}
RELEASE = "a7e20cc"
STEPS = 1_000_000
SELF = (sys.executable, "-m", "benchmarks.trace")


def load_hashing(digest):
    """As in an interpreter that has nothing faster than `digest`."""
    no_module = mock.patch.dict(sys.modules, xxhash=None)
    no_library = mock.patch("ctypes.CDLL", side_effect=OSError)
    with ExitStack() as hidden:
        for patch in (no_module, no_library)[: list(TARGETS).index(digest)]:
            hidden.enter_context(patch)
        hashing = importlib.import_module("twinrun.probe.tracer.hashing")
    sys.modules[hashing.__name__] = hashing
    return hashing


def idle_mode():
    """What torch itself charges for showing each op to Python."""
    from twinrun.probe.tracer.mode import ProbeMode, uncompiled

    class Idle(ProbeMode):
        @uncompiled
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return operator._op(*args, **(kwargs or {}))

    return Idle()


def time_models(digest, folder):
    """Untraced and traced passes take turns, so that both see the same machine."""
    import torch
    import transformers
    from torch.utils._debug_mode import DebugMode

    if (load_hashing(digest).ALGORITHM == "crc32") != (digest == "crc32"):
        sys.exit(f"{digest} is not installed")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    models = {
        name: (
            getattr(transformers, loader).from_pretrained(name),
            torch.randint(1000, 9000, shape),
        )
        for name, (loader, shape) in MODELS.items()
    }

    def timed(name):
        model, tokens = models[name]
        started = time.process_time()
        with torch.no_grad():
            output = model(tokens)[0]
        return time.process_time() - started, output.view(torch.int32)

    outputs = {name: timed(name)[1] for name in models}  # This also pages the weights in.
    importlib.import_module("twinrun.probe.tracer").install({}, folder)
    mode, figures = torch._C._get_dispatch_stack_at(0), {}
    for name in models:
        first, output = timed(name)
        rounds = []
        for _ in range(ROUNDS):
            traced, _ = timed(name)
            with mode.set_aside():
                plain, _ = timed(name)
                with idle_mode():
                    rounds.append((traced / plain, timed(name)[0] / plain, plain))
        later, idle, plain = map(statistics.median, zip(*rounds, strict=True))
        debug = None
        with mode.set_aside():
            if not torch.equal(output, outputs[name]):
                sys.exit(f"tracing changed the output of {name}")
            if digest == "xxhash":
                with DebugMode(), DebugMode.log_tensor_hashes(hash_inputs=True):
                    debug = min(timed(name)[0] for _ in range(2)) / plain
        figures[name] = [first / plain, later, idle, debug]
    print(json.dumps(figures))


def write_chain(folder, launch):
    """Each op feeds the next and the tenth races, so the search must walk the whole trace.

    As in a model, each op also reads a weight or, one time in four, a skip connection.
    """
    from twinrun.probe.tracer.hashing import digest_of
    from twinrun.probe.tracer.writer import Writer

    writer = Writer(str(folder), forked=False)
    writer.add("layout", "int64", 8, [1], [1], "cpu")
    for site in range(1000):
        writer.add("site", "aten.add", "op", site, ("chain.py", site), None, None, None)
    recent, weight = [], []
    for step in range(STEPS):
        digest = digest_of([(2 * step + launch * (step >= 9)).to_bytes(8, "little")])
        inputs = recent[-1:] + (weight if step % 4 else recent[:1])
        writer.step(step % 1000, inputs, [(digest, 0, 0, -1, 0)], {"alpha": "1"})
        recent = [*recent[-4:], (digest, 0, 0, step, 0)]
        weight = weight or recent
    writer.close()


def align(first, second):
    import numpy as np

    from twinrun.checks.trace.blame import Output
    from twinrun.checks.trace.findings import analyse
    from twinrun.tensors.tensor import Tensor

    saved = [Tensor.from_array(np.array([2 * (STEPS - 1) + launch])) for launch in (0, 1)]
    found = analyse((Path(first), Path(second)), [Output("result", *saved)]).divergence
    if (found.cause, found.line) != ("race", 9):
        sys.exit(f"wrong blame: {found}")


def overhead_rows(folder):
    for digest, target in TARGETS.items():
        child = subprocess.run([*SELF, "time", digest, folder], stdout=subprocess.PIPE, check=True)
        for name, figures in json.loads(child.stdout).items():
            ratios = (f"{ratio:.2f}x" if ratio else "" for ratio in figures)
            met = "yes" if figures[1] <= target else "NO"
            yield (name.partition("/")[2], digest, *ratios, f"{target}x: {met}")


def overhead():
    header = ("Model", "Digest", "First traced pass", "Later passes", "An idle mode", "DebugMode")
    with tempfile.TemporaryDirectory() as scratch:
        print_table((*header, "Later passes within"), list(overhead_rows(scratch)))


def alignment():
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in ("first", "second")]
        for launch, folder in enumerate(folders):
            folder.mkdir()
            write_chain(folder, launch)
        archive = subprocess.check_output(["git", "archive", RELEASE, "src", "benchmarks"])
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        command = [*SELF, "align", *folders]
        released = ["env", "-C", scratch, "PYTHONPATH=src", *command]
        now, then = interleaved_costs({"now": command, "then": released}).values()
    share = now.cpu / then.cpu
    met = "yes" if share <= 0.25 and now.peak_mib < 300 else "NO"
    figures = (f"{now.cpu:.1f} s", f"{then.cpu:.1f} s", f"{share:.2f}", f"{now.peak_mib:.0f} MiB")
    print_table(
        ("Ops in each trace", "CPU time", "Released", "Share", "Peak memory", "0.25 and 300 MiB"),
        [(f"{STEPS:,}", *figures, met)],
    )


def main():
    overhead()
    alignment()


if __name__ == "__main__":
    action, *arguments = sys.argv[1:] or ["main"]
    steps = {"time": time_models, "align": align, "overhead": overhead, "alignment": alignment}
    {"main": main, **steps}[action](*arguments)
