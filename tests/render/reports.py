"""Real reports, made in the current folder, for the tests of every format."""

import json
import runpy
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

import twinrun
from twinrun.checks.compare.run import compare_sources
from twinrun.contract import make_criteria

HOSTILE = "<img src=x onerror=alert(1)></script>]]>`|@team &amp; {{7*7}}\x1b[2J\u202e\x00\uffff"
SPELLED = HOSTILE[:-7] + r"\x1b[2J\u202e\x00\uffff"
LONG = "model.transformer.decoder.self_attention.latent"
DETECTIONS = {"boxes": "boxes", "box_format": "xyxy", "scores": "scores", "classes": "classes"}


def compare_saved(before, after, **criteria):
    """Compare arrays by way of files, with hashes, as `--json` does."""
    for side, arrays in (("old", before), ("new", after)):
        Path(side).mkdir(exist_ok=True)
        for name, array in arrays.items():
            np.save(f"{side}/{name}.npy", array)
    return compare_sources("old", "new", make_criteria(**criteria), hash_files=True)


def video():
    """Two series whose error doubles with each step; in the pixels, in one patch of frame 1."""
    before, after = {}, {}
    ramp = np.add.outer(np.arange(48), np.arange(64)).astype(np.uint8)
    for step in range(6):
        error = 2**step * (step > 0)
        before[f"latent_{step}"] = np.ones((4, 6, 8), np.float32)
        after[f"latent_{step}"] = before[f"latent_{step}"] + np.float32(error)
        before[f"pixels_{step}"] = np.tile(ramp, (1, 3, 2, 1, 1))
        after[f"pixels_{step}"] = before[f"pixels_{step}"].copy()
        after[f"pixels_{step}"][0, :, 1, 8:16, 32:48] += error
    return compare_saved(before, after, max_abs=10)


def gaps():
    """A series with a NaN, another shape and a missing step between passing and failing ones."""
    before = {step: np.ones(4) for step in range(6)}
    after = {
        0: np.ones(4),
        1: np.full(4, 1.001),
        2: np.full(4, np.nan),
        3: np.ones(2),
        5: np.full(4, 1.1),
    }
    sides = ({f"{LONG}_{step}": each for step, each in side.items()} for side in (before, after))
    return compare_saved(*sides, contract={"rule": [{"psnr_min": 40}]})


def hostile():
    return twinrun.compare({HOSTILE: np.zeros(3)}, {HOSTILE: np.ones(3)})


def detector_outputs(batch, broken):
    """Three objects an image. The broken detector loses one, gains one and moves one."""
    boxes = [[0.1, 0.2, 0.3, 0.5], [0.4, 0.2, 0.6, 0.6], [0.7, 0.5, 0.9, 0.9], [0.8, 0.1, 0.9, 0.2]]
    scores = [0.9, 0.9, 0.9, 0.01]
    if broken:
        boxes[:2] = [0.1, 0.7, 0.3, 0.9], [0.43, 0.2, 0.63, 0.6]
    outputs = {"boxes": boxes, "scores": scores, "classes": [1, 2, 3, 4]}
    return {name: np.array([values] * batch) for name, values in outputs.items()}


def engine():
    """A detector that breaks in batches of three."""
    Path("photos").mkdir()
    for index in range(2):
        Image.new("RGB", (80, 50), (40, 90 + 60 * index, 120)).save(f"photos/{index}.png")
    return twinrun.engine(
        lambda input: detector_outputs(len(input), broken=len(input) == 3),
        inputs="photos",
        batches=[1, 2, 3],
        contract={"detections": DETECTIONS},
    )


def located():
    """Half precision throughout, and a wrong setting in the third block."""
    runpy.run_path(str(files("twinrun.demo") / "layers.py"), run_name="__main__")
    return twinrun.locate("fp16.onnx", baseline="fp32.onnx", inputs="images")


def forked():
    """An answer whose third token is another, by a wide margin."""
    for side, words in (("old", "the sky is blue today"), ("new", "the sky was <b> then")):
        tokens = [f" {word}" for word in words.split()]
        top = [{t: -0.1, (" was" if t == " is" else " is"): -3.0} for t in tokens]
        logprobs = {"tokens": tokens, "token_logprobs": [-0.1] * 5, "top_logprobs": top}
        choice = {"text": "".join(tokens), "logprobs": logprobs, "finish_reason": "stop"}
        Path(f"{side}.jsonl").write_text(json.dumps({"choices": [choice]}))
    return twinrun.compare("old.jsonl", "new.jsonl", judge="generations")


def crash():
    script = f"import sys; print({HOSTILE!r}); sys.exit(3)"
    return twinrun.repeat([sys.executable, "-c", script, "{out}"], dir="crash")


def bisect():
    script = Path(__file__).parents[1] / "workloads/np_blend.py"
    return twinrun.bisect([sys.executable, str(script), "--output", "{out}"], dir="search")
