"""The ways to run a model: PyTorch, ONNX Runtime, TensorRT and a Triton server."""
