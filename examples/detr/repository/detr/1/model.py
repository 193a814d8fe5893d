"""Runs the model.onnx beside this file in Triton's Python backend."""

import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import triton_python_backend_utils as triton

OUTPUTS = ["dets", "labels"]


class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        images = triton.get_input_tensor_by_name(request, "images").as_numpy()
        arrays = self.session.run(OUTPUTS, {"images": images})
        return triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, arrays)))
