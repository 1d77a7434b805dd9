"""Exporting a checkpoint for ONNX Runtime, TensorRT, Triton and DeepStream."""

from odtk.deploy.exporting import export

__all__ = ["export"]
