"""One input shape's whole inference, from pixels in host memory to boxes after NMS, as one CUDA graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from odtk.geometry.gpu_nms import nms_mask
from odtk.hardware import record_graph
from odtk.inference.cuda_candidates import best_above
from odtk.models.coder import Outputs
from odtk.models.network import Network

CAPACITY = 4096  # candidates an image, before NMS


def fixed_shape_rows(outputs: Outputs, network: Network, least: float) -> tuple[Tensor, Tensor]:
    """(B, CAPACITY, 8): a box, its logit, its class and whether NMS kept it, best first; and (B,) candidates."""
    logits, classes = outputs.logits.flatten(1).contiguous(), outputs.logits.shape[2]
    order, counts = best_above(logits, least, CAPACITY)
    place, labels = order // classes, order % classes
    values = outputs.values.gather(1, place[..., None].expand(-1, -1, outputs.values.shape[2]))
    boxes = network.coder.decode(values, outputs.priors[place])
    kept = nms_mask(boxes, labels, counts, network.spec.nms_iou)
    return torch.cat([boxes, *(each[..., None].float() for each in (logits.gather(1, order), labels, kept))], 2), counts


class InferenceGraph:
    def __init__(self, run: Callable[[Tensor], Outputs], network: Network, like: Tensor, least: float) -> None:
        self.staged = torch.empty_like(like, pin_memory=True).copy_(like)
        rows = torch.empty(len(like), CAPACITY, 8, pin_memory=True)
        counts = torch.empty(len(like), dtype=torch.int64, pin_memory=True)

        def work() -> None:
            self.outputs = run(self.staged.cuda(non_blocking=True))
            for host, result in zip((rows, counts), fixed_shape_rows(self.outputs, network, least), strict=True):
                host.copy_(result, non_blocking=True)

        self.graph, self.rows, self.counts = record_graph(work), rows.numpy(), counts.numpy()

    def __call__(self, pixels: Tensor) -> list[np.ndarray] | None:
        """Each image's kept rows, or None if one had too many candidates; `outputs` then holds them all."""
        self.staged.copy_(pixels)
        self.graph.replay()
        torch.cuda.current_stream().synchronize()
        counts = self.counts.tolist()
        if max(counts) > CAPACITY:
            return None
        return [rows[rows[:count, 7].nonzero()] for rows, count in zip(self.rows, counts, strict=True)]
