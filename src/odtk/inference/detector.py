"""A trained model, ready to call on images."""

from dataclasses import replace
from typing import Self

import numpy as np

from odtk.detections import Detections
from odtk.files import PathLike
from odtk.images import read_image
from odtk.inference.runtime import Runtime
from odtk.pixels import check_pixels, rescale, with_all_bands
from odtk.spec import SCORE_THRESHOLD


class Detector:
    def __init__(self, runtime: Runtime, score_threshold: float = SCORE_THRESHOLD) -> None:
        self.runtime, self.spec, self.score_threshold = runtime, runtime.spec, score_threshold

    @classmethod
    def load(cls, model: PathLike) -> Self:
        from odtk.inference.torch_runtime import TorchRuntime
        from odtk.models.checkpoint import load_checkpoint

        return cls(TorchRuntime(load_checkpoint(model)))

    def __call__(self, image: PathLike | np.ndarray) -> Detections:
        spec = self.spec.input
        pixels = check_pixels(image if isinstance(image, np.ndarray) else read_image(image), spec, "image")
        scale = spec.scale_for(pixels.shape[1], pixels.shape[0])
        pixels = with_all_bands(rescale(pixels, scale), spec)
        height, width = pixels.shape[:2]
        canvas = np.full((1, spec.padded(height), spec.padded(width), spec.bands), spec.fill)
        canvas[0, :height, :width] = pixels
        (found,) = self.runtime(canvas, self.score_threshold)
        return replace(found, boxes=found.boxes / (scale, scale, scale, scale, 1))
