"""NMS with fixed shapes, for use inside CUDA graphs. Importing this module imports torch and Triton."""

import torch

from odtk.geometry._kernels.gpu_nms import keep_mask
from odtk.geometry._kernels.gpu_tiles import on_device


def nms_mask(boxes: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """(B, K, 5) boxes sorted best first, (B, K) labels and (B,) counts of real rows -> (B, K), true where kept.

    Nothing is checked, no shape depends on the data and nothing waits, so this can be captured in a CUDA graph.
    """
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32)).contiguous()
    with on_device(boxes):
        return keep_mask(boxes, float(iou_threshold), labels=labels.contiguous(), counts=counts.contiguous())
