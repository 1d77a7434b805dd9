"""What a `Detector` needs of PyTorch, ONNX Runtime, TensorRT or a server."""

from typing import Protocol

import numpy as np

from odtk.detections import Detections
from odtk.spec import ModelSpec


class Runtime(Protocol):
    spec: ModelSpec
    fixed_size: (
        tuple[int, int] | None
    )  # the only height and width it takes; None for any multiple of spec.input.multiple
    batch_pixels: int  # how many pixels a call should hold, over all its images, to run fastest

    def __call__(self, pixels: np.ndarray, score_threshold: float) -> list[Detections]:
        """Scaled and padded images (B, H, W, C) to the objects in each, after NMS, best first, in those pixels."""
