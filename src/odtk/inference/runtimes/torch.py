"""Running a checkpoint in PyTorch."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from msgspec import structs

from odtk._utils.device import cpu_has_bfloat16, keep_freed_memory, parse_device, triton_works
from odtk._utils.fork import guard_thread_pools
from odtk.detections import Detections
from odtk.geometry import nms
from odtk.models.checkpoint import Checkpoint
from odtk.models.coder import HeadOutputs
from odtk.models.family import family_of
from odtk.models.optimize.fold import FoldedBody
from odtk.models.optimize.fuse import fuse
from odtk.models.postprocess import logit_of, select_candidates
from odtk.spec import Size

if TYPE_CHECKING:
    from odtk.inference.runtimes.cuda_graph import InferenceGraph

CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 1 << 19, 1 << 22
CUDA_SIZE_MULTIPLE = 128  # cuDNN plans anew for each size, so images are padded to fewer sizes
CALLS_BEFORE_GRAPH = 3  # with one shape and threshold, since a graph takes as long to record as several calls
MAX_GRAPHS = 4  # each keeps its own GPU memory

type _GraphKey = tuple[torch.Size, float]  # the shape of the pixels, and the logit of the score threshold


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32


class TorchRuntime:
    """Computes in float16 on a CUDA device, and in bfloat16 on a CPU that has it. Boxes are decoded in float32.

    On a CUDA device, an input shape that recurs is recorded as a CUDA graph. Recording does not pay for a runtime that
    lives only briefly, as in validation, so `cuda_graphs` turns it off.
    """

    fixed_size: Size | None = None
    min_score_threshold = 0.0

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device | str | None = None,
        full_precision: bool = False,
        *,
        cuda_graphs: bool = True,
    ) -> None:
        guard_thread_pools()
        self.spec, self.device = checkpoint.spec, parse_device(device)
        side = family_of(self.spec).tile_size
        self.tile_size = Size(side, side)
        self.dtype = torch.float32 if full_precision else _fastest_dtype(self.device)
        self.batch_pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS
        self.network = checkpoint.network().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        is_folded = isinstance(self.network.body, FoldedBody)
        if is_folded:
            fuse(self.network.body, self.device, self.dtype)
        self._autocast = not is_folded and self.dtype == torch.float16
        if self.device.type == "cuda":
            self.spec = structs.replace(self.spec, input=structs.replace(self.spec.input, multiple=CUDA_SIZE_MULTIPLE))
        else:
            keep_freed_memory()
        self._names = self.spec.names
        self._records_graphs = cuda_graphs and self.device.type == "cuda" and triton_works(self.device)
        self._calls: Counter[_GraphKey] = Counter()
        self._graphs: dict[_GraphKey, InferenceGraph] = {}
        self._cuda_lock = threading.Lock()  # a graph has one input buffer

    @torch.inference_mode()
    def __call__(
        self, pixels: np.ndarray, score_threshold: float, sizes: Sequence[Size] | None = None
    ) -> list[Detections]:
        min_logit = logit_of(score_threshold)
        tensor = torch.from_numpy(np.require(pixels, requirements=("C", "W")))
        if self.device.type != "cuda":
            return self.postprocess(self.outputs(tensor.to(self.device)), min_logit)
        with self._cuda_lock, torch.cuda.device(self.device):
            graph = self._graph_for(tensor, min_logit)
            if graph is None:
                return self.postprocess(self.outputs(tensor.to(self.device)), min_logit)
            if (images := graph(tensor)) is None:
                return self.postprocess(graph.outputs, min_logit)
            return [self._detections(*each) for each in images]

    def outputs(self, pixels: torch.Tensor) -> HeadOutputs:
        """The network's undecoded outputs, for pixels on its device."""
        if self._autocast:
            with torch.autocast("cuda", torch.float16, cache_enabled=False):
                return self.network(pixels)
        with torch.autocast(self.device.type, enabled=False):  # whatever the caller has turned on
            if self.dtype == torch.float32 and pixels.is_cuda:
                with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                    return self.network(pixels)
            return self.network(pixels)

    def postprocess(self, outputs: HeadOutputs, min_logit: float) -> list[Detections]:
        """For each image, decode every candidate whose logit is above `min_logit`, and run NMS."""
        found = []
        for logits, regression in zip(outputs.logits, outputs.regression, strict=True):
            one_image = outputs._replace(logits=logits[None], regression=regression[None])
            candidates = select_candidates(self.network, one_image, min_logit=min_logit)
            boxes, scores, labels = candidates.boxes[0], candidates.logits[0].sigmoid(), candidates.labels[0]
            kept = nms(boxes, scores, self.spec.nms_iou, labels)
            found.append(self._detections(*(each[kept].cpu().numpy() for each in (boxes, scores, labels))))
        return found

    def _graph_for(self, pixels: torch.Tensor, min_logit: float) -> "InferenceGraph | None":
        key = pixels.shape, min_logit
        if self._records_graphs and key not in self._graphs and len(self._graphs) < MAX_GRAPHS:
            self._calls[key] += 1
            if self._calls[key] >= CALLS_BEFORE_GRAPH:
                from odtk.inference.runtimes.cuda_graph import InferenceGraph

                self._graphs[key] = InferenceGraph(self.outputs, self.network, pixels, min_logit)
        return self._graphs.get(key)

    def _detections(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
        return Detections(boxes=boxes, scores=scores, labels=labels, names=self._names, heading=self.spec.heading)
