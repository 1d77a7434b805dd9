"""Running a checkpoint in PyTorch."""

import math

import numpy as np
import torch

from odtk.detections import Detections
from odtk.geometry import nms
from odtk.hardware import cpu_has_bfloat16, default_device, keep_freed_memory
from odtk.models.checkpoint import Checkpoint
from odtk.models.coder import Outputs
from odtk.models.folding import FoldedBody
from odtk.models.fused import fuse


class TorchRuntime:
    fixed_size: tuple[int, int] | None = None

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str | None = None, full_precision: bool = False
    ) -> None:
        self.spec = checkpoint.spec
        self.device = default_device() if device is None else torch.device(device)
        on_gpu = self.device.type == "cuda"
        half = torch.float16 if on_gpu else torch.bfloat16 if cpu_has_bfloat16() else torch.float32
        self.dtype = torch.float32 if full_precision else half
        self.batch_pixels = 1 << (23 if on_gpu else 19)
        self.network = checkpoint.network().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.folded = isinstance(self.network.body, FoldedBody)
        if self.folded:
            fuse(self.network.body, self.device, self.dtype)
        if not on_gpu:
            keep_freed_memory()

    def outputs(self, pixels: torch.Tensor) -> Outputs:
        with torch.autocast(self.device.type, self.dtype, enabled=not self.folded and self.dtype == torch.float16):
            return self.network(pixels)

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray, score_threshold: float) -> list[Detections]:
        outputs = self.outputs(torch.from_numpy(pixels).to(self.device))
        least = math.log(max(score_threshold, 1e-30) / max(1 - score_threshold, 1e-30))
        found = []
        for logits, values in zip(outputs.logits, outputs.values, strict=True):
            place, labels = (logits > least).nonzero(as_tuple=True)
            boxes, scores = (
                self.network.coder.decode(values[place], outputs.priors[place]),
                logits[place, labels].sigmoid(),
            )
            kept = nms(boxes, scores, self.spec.nms_iou, labels)
            columns = (each[kept].cpu().numpy() for each in (boxes, scores, labels))
            found.append(Detections(*columns, names=self.spec.names, heading=self.spec.heading))
        return found
