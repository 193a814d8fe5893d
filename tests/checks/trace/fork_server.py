"""Imports torch once, then runs each script that it is sent in a fork of its own, traced."""

import atexit
import json
import os
import runpy
import sys
import traceback

import torch
import torch._dynamo  # Or each fork that checkpoints or compiles spends seconds on it.

from twinrun.probe import tracer


def run(script, folder, launch, request):
    torch.seed()  # As in a new process.
    out = os.path.join(folder, "out")
    os.makedirs(out)
    if request is not None:
        tracer.install(request, folder)
    names = {"LAUNCH": launch, "OUT": out, "torch": torch, "save": save_to(out)}
    runpy.run_path(script, names, "__main__")


def save_to(out):
    return lambda value, name="result": torch.save(value, f"{out}/{name}.pt")


for line in sys.stdin:
    if (child := os.fork()) == 0:
        os.dup2(2, 1)
        atexit._clear()
        try:
            run(*json.loads(line))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
