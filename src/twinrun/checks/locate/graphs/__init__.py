"""Recording builds that are graphs: ONNX, OpenVINO and TensorRT."""
