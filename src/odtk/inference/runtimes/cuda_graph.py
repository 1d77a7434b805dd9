"""One input shape's whole inference, from pixels in host memory to boxes after NMS, as one CUDA graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from odtk._utils.device import record_graph
from odtk.geometry._kernels.gpu_nms import nms_mask
from odtk.models.coder import HeadOutputs
from odtk.models.network import Network
from odtk.models.postprocess import select_candidates


def _capacity(network: Network) -> int:
    """Candidates an image, before NMS. Cells that vote learnt to agree, so more of them stand for each object."""
    return 4096 if network.spec.voting else 2048


def fixed_shape_rows(outputs: HeadOutputs, network: Network, least: float) -> Tensor:
    """(B, candidates, 8): a box, its logit, its class and whether NMS kept it, best first. Nothing waits."""
    boxes, best, labels = select_candidates(network, outputs, capacity=_capacity(network))
    kept = nms_mask(boxes, labels, (best > least).sum(1), network.spec.nms_iou)
    return torch.cat([boxes, torch.stack([best, labels, kept], 2)], 2)


class InferenceGraph:
    def __init__(self, run: Callable[[Tensor], HeadOutputs], network: Network, like: Tensor, least: float) -> None:
        self.staged, self.least = torch.empty_like(like, pin_memory=True).copy_(like), least
        self.rows, self.capacity = torch.empty(0), _capacity(network)

        def work() -> None:
            self.outputs = run(self.staged.cuda(non_blocking=True))
            rows = fixed_shape_rows(self.outputs, network, least)
            if not len(self.rows):
                self.rows = torch.empty(rows.shape, pin_memory=True)
            self.rows.copy_(rows, non_blocking=True)

        self.graph = record_graph(work)

    def __call__(self, pixels: Tensor) -> list[np.ndarray] | None:
        """Each image's kept rows, or None if one had too many candidates; `outputs` then holds them all."""
        self.staged.copy_(pixels)
        self.graph.replay()
        torch.cuda.current_stream().synchronize()
        rows = self.rows.numpy()
        if rows.shape[1] == self.capacity and (rows[:, -1, 5] > self.least).any():
            return None
        return [each[each[:, 7] > 0] for each in rows]
