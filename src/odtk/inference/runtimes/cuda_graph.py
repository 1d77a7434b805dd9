"""One input shape's whole inference, from pixels in host memory to boxes after NMS, as one CUDA graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from odtk._utils.device import record_graph
from odtk.geometry.gpu import nms_mask
from odtk.models.coder import HeadOutputs
from odtk.models.network import Network
from odtk.models.postprocess import select_candidates

# Candidates for each image, before NMS. Locations that vote have learnt to agree, so more of them fire on each object.
CAPACITY, VOTING_CAPACITY = 2048, 4096
_BOX, _LOGIT, _LABEL, _KEPT = slice(5), 5, 6, 7  # the columns of `fixed_shape_rows`

type ImageResult = tuple[np.ndarray, np.ndarray, np.ndarray]  # boxes (N, 5), scores (N,) and labels (N,)


def _capacity(network: Network) -> int:
    return VOTING_CAPACITY if network.spec.voting else CAPACITY


def fixed_shape_rows(outputs: HeadOutputs, network: Network, min_logit: float) -> Tensor:
    """(B, candidates, 8): a box, its logit, its class and whether NMS kept it, best first.

    One tensor makes one copy to the host. Nothing here waits for the device.
    """
    boxes, logits, labels = select_candidates(network, outputs, capacity=_capacity(network))
    kept = nms_mask(boxes, labels, (logits > min_logit).sum(1), network.spec.nms_iou)
    return torch.cat([boxes, torch.stack([logits, labels, kept], 2)], 2)


def read_rows(rows: np.ndarray, network: Network, min_logit: float) -> list[ImageResult] | None:
    """Each image's objects from `fixed_shape_rows`, or None if an image may have had more candidates than rows."""
    at_capacity = rows.shape[1] == _capacity(network)
    if at_capacity and (rows[:, -1, _LOGIT] > min_logit).any():
        return None
    kept = (each[each[:, _KEPT] > 0] for each in rows)
    return [(each[:, _BOX], 1 / (1 + np.exp(-each[:, _LOGIT])), each[:, _LABEL].astype(np.int64)) for each in kept]


class InferenceGraph:
    """Records `forward` and the post-processing, for pixels of the shape and type of `example`."""

    outputs: HeadOutputs  # those of the latest call, on the device

    def __init__(
        self, forward: Callable[[Tensor], HeadOutputs], network: Network, example: Tensor, min_logit: float
    ) -> None:
        self.network, self.min_logit = network, min_logit
        self.host_pixels = torch.empty_like(example, pin_memory=True).copy_(example)
        self.host_rows = torch.empty(0)

        def work() -> None:
            self.outputs = forward(self.host_pixels.cuda(non_blocking=True))
            rows = fixed_shape_rows(self.outputs, network, min_logit)
            if not len(self.host_rows):  # in the run before the recording, since a graph cannot pin memory
                self.host_rows = torch.empty(rows.shape, pin_memory=True)
            self.host_rows.copy_(rows, non_blocking=True)

        self.graph = record_graph(work)

    def __call__(self, pixels: Tensor) -> list[ImageResult] | None:
        """Each image's objects, or None if one had too many candidates; `outputs` then holds them all."""
        self.host_pixels.copy_(pixels)
        self.graph.replay()
        torch.cuda.current_stream().synchronize()
        return read_rows(self.host_rows.numpy(), self.network, self.min_logit)
