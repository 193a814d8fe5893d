"""What judging detections costs beside an inference, and whether memory grows with the frames.

python -m benchmarks.engine
"""

import statistics
import tempfile
import time
from pathlib import Path

import av
import numpy as np

import twinrun
from benchmarks.measuring import TWINRUN, print_table, run_process

SIZE = 576
ROWS, CLASSES, OBJECTS = 300, 91, 10
TABLE = {"boxes": "dets", "box_format": "cxcywh", "logits": "labels", "activation": "sigmoid"}


def outputs_for(seed):
    random = np.random.default_rng(seed)
    dets = np.hstack([random.uniform(0.2, 0.8, (ROWS, 2)), random.uniform(0.05, 0.4, (ROWS, 2))])
    labels = random.normal(-6, 1, (ROWS, CLASSES))
    labels[range(OBJECTS), range(OBJECTS)] = 2
    return {"dets": dets.astype(np.float32), "labels": labels.astype(np.float32)}


def old_engine(images):
    results = [outputs_for(int(image[:, ::8, ::8].sum())) for image in images]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def new_engine(images):
    """Rounded to FP16 and in another order, so that every frame needs the whole matching."""
    return {
        name: array[:, ::-1].astype(np.float16).astype(np.float32)
        for name, array in old_engine(images).items()
    }


def median_seconds(function, runs):
    """Wall and CPU time, after one run that warms up."""
    function()
    times = []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), time.process_time()
        function()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [statistics.median(column) for column in zip(*times, strict=True)]


def detr_inference(folder):
    """The example's export of facebook/detr-resnet-50, in ONNX Runtime."""
    from examples.detr.export import export
    from twinrun.runners import open_runner

    export(folder / "detr.onnx")
    runner = open_runner(folder / "detr.onnx")
    images = np.random.default_rng(0).normal(size=(1, 3, SIZE, SIZE)).astype(np.float32)
    return median_seconds(lambda: runner.run({"images": images}), 7)


def judging():
    image = np.ones((1, 3, 8, 8), np.float32)
    old, new = old_engine(image), new_engine(image)

    def judge():
        (frame,) = twinrun.compare(old, new, contract={"detections": TABLE}).detections
        assert frame.reordered == OBJECTS

    return median_seconds(judge, 51)


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=320, height=240)
        for index in range(frames):
            picture = np.zeros((240, 320, 3), np.uint8)
            picture[: 1 + index % 239, : 1 + index % 317] = (200, 120, 40)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path


def peak_mib(folder, frames):
    """Of a whole run over a video, which also writes its report."""
    contract = folder / "contract.toml"
    contract.write_text("[detections]\n" + "".join(f'{k} = "{v}"\n' for k, v in TABLE.items()))
    command = [
        *(*TWINRUN, "engine", "python:benchmarks.engine:new_engine"),
        *("--baseline", "python:benchmarks.engine:old_engine", "--contract", contract),
        *("--inputs", write_video(folder / f"{frames}.mp4", frames), "--size", SIZE),
        *("--json", folder / "report.json"),
    ]
    return run_process(command).peak_mib


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = peak_mib(folder, 100), peak_mib(folder, 1000)
        costs = zip(("wall", "CPU"), judging(), detr_inference(folder), strict=True)
    rows = [
        (
            f"judging one {ROWS} x {CLASSES} frame / one DETR inference, {clock}",
            f"{judged * 1e3:.1f} ms / {inferred * 1e3:,.0f} ms",
            f"{judged / inferred:.2%}",
            "under 2%",
        )
        for clock, judged, inferred in costs
    ]
    memory = ("peak memory, 1,000 frames / 100", f"{many:.0f} MiB / {few:.0f} MiB")
    print_table(
        ("Measure", "Figures", "Ratio", "Target"), [*rows, (*memory, f"{many / few:.2f}x", "flat")]
    )


if __name__ == "__main__":
    main()
