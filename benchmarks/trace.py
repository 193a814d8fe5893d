"""The cost of tracing beside torch's DebugMode, and the memory that a million ops take to align."""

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

from benchmarks.measuring import print_table, run_process

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", (4, 64)),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", (1, 64)),
}
ROUNDS = 41
DIGESTS = ("xxhash", "libxxhash", "crc32")
STEPS = 1_000_000
SELF = (sys.executable, "-m", "benchmarks.trace")


def load_hashing(digest):
    """As in an interpreter that has nothing faster than `digest`."""
    no_module = mock.patch.dict(sys.modules, xxhash=None)
    no_library = mock.patch("ctypes.CDLL", side_effect=OSError)
    with ExitStack() as hidden:
        for patch in (no_module, no_library)[: DIGESTS.index(digest)]:
            hidden.enter_context(patch)
        hashing = importlib.import_module("twinrun.probe.tracer.hashing")
    sys.modules[hashing.__name__] = hashing
    return hashing


def time_models(digest, folder):
    """Untraced and traced passes take turns, so that both see the same machine."""
    import torch
    import transformers
    from torch.utils._debug_mode import DebugMode

    from twinrun.probe import tracer

    hashing = load_hashing(digest)
    if (hashing.ALGORITHM == "crc32") != (digest == "crc32"):
        sys.exit(f"{digest} is not installed")

    transformers.logging.disable_progress_bar()
    tracer.install({}, folder)
    mode = torch._C._get_dispatch_stack_at(0)

    def timed(model, tokens):
        started = time.process_time()
        with torch.no_grad():
            output = model(tokens)[0]
        return time.process_time() - started, output

    torch.set_num_threads(1)
    figures = {}
    for name, (loader, shape) in MODELS.items():
        model = getattr(transformers, loader).from_pretrained(name).eval()
        tokens = torch.randint(1000, 20000, shape)
        with mode.set_aside():
            timed(model, tokens)  # Pages the weights in, and makes the imports of a first call.
        rounds, identical = [], True
        for _ in range(ROUNDS + 1):
            traced, traced_output = timed(model, tokens)
            with mode.set_aside():
                plain, output = timed(model, tokens)
                identical &= torch.equal(output.view(torch.int32), traced_output.view(torch.int32))
            rounds.append((traced / plain, traced, plain))
        ratio, _, plain = map(statistics.median, zip(*rounds[1:], strict=True))
        figures[name] = [rounds[0][1] / plain, ratio, None, identical]
        if digest == DIGESTS[0]:
            with mode.set_aside(), DebugMode(), DebugMode.log_tensor_hashes(hash_inputs=True):
                figures[name][2] = min(timed(model, tokens)[0] for _ in range(2)) / plain
    print(json.dumps(figures))


def write_chain(folder, launch):
    """Each op feeds the next and the tenth races, so the search must walk the whole trace."""
    from twinrun.probe.tracer.hashing import digest_of
    from twinrun.probe.tracer.writer import Writer

    writer = Writer(str(folder), forked=False)
    writer.add("layout", "int64", 8, [1], [1], "cpu")
    for site in range(1000):
        writer.add("site", "aten.add", "op", site, ("chain.py", site), None, None, None)
    read = []
    for step in range(STEPS):
        digest = digest_of([(2 * step + launch * (step >= 9)).to_bytes(8, "little")])
        writer.step(step % 1000, read, [(digest, 0, 0, -1, 0)], {"alpha": "1"})
        read = [(digest, 0, 0, step, 0)]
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
    for digest in DIGESTS:
        child = subprocess.run([*SELF, "time", digest, folder], stdout=subprocess.PIPE, check=True)
        for name, (first, traced, debug, identical) in json.loads(child.stdout).items():
            ratios = (f"{ratio:.2f}x" if ratio else "" for ratio in (first, traced, debug))
            verdicts = ("yes" if holds else "NO" for holds in (identical, traced <= 1.5))
            yield (name.partition("/")[2], digest, *ratios, *verdicts)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        header = ("Model", "Digest", "First traced pass", "Later passes", "DebugMode")
        print_table((*header, "Bit-identical", "At most 1.5x"), list(overhead_rows(scratch)))
        folders = [Path(scratch, name) for name in ("first", "second")]
        for launch, folder in enumerate(folders):
            folder.mkdir()
            write_chain(folder, launch)
        cost = run_process([*SELF, "align", *folders])
        met = "yes" if cost.peak_mib < 300 else "NO"
        print_table(
            ("Ops in each trace", "CPU time", "Peak memory", "Under 300 MiB"),
            [(f"{STEPS:,}", f"{cost.cpu:.0f} s", f"{cost.peak_mib:.0f} MiB", met)],
        )


if __name__ == "__main__":
    action, *arguments = sys.argv[1:] or ["main"]
    {"main": main, "time": time_models, "align": align}[action](*arguments)
