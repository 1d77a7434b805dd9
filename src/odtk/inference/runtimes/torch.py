"""Running a checkpoint in PyTorch."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from msgspec import structs

from odtk._utils.device import cpu_has_bfloat16, default_device, keep_freed_memory
from odtk.detections import Detections
from odtk.geometry import nms
from odtk.geometry.ops import has_triton
from odtk.models.checkpoint import Checkpoint
from odtk.models.coder import HeadOutputs
from odtk.models.optimize.fold import FoldedBody
from odtk.models.optimize.fuse_cpu import fuse
from odtk.models.postprocess import logit_of, select_candidates
from odtk.spec import Size

if TYPE_CHECKING:
    from odtk.inference.runtimes.cuda_graph import InferenceGraph

GPU_MULTIPLE = 128  # cuDNN plans anew for each size, so images are padded to fewer sizes
GRAPH_AFTER = 3  # calls with one shape, since a graph takes as long to record as several calls
MOST_GRAPHS = 4  # each keeps its own GPU memory


class TorchRuntime:
    """Computes in float16 on a GPU, and in bfloat16 on a CPU that has it. Boxes are decoded in float32."""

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
        """A runtime that lives only briefly, as in validation, should have `cuda_graphs` off."""
        self.cuda_graphs = cuda_graphs
        self.spec, self.names = checkpoint.spec, checkpoint.spec.names
        self.device = default_device() if device is None else torch.device(device)
        on_gpu = self.device.type == "cuda"
        half = torch.float16 if on_gpu else torch.bfloat16 if cpu_has_bfloat16() else torch.float32
        self.dtype = torch.float32 if full_precision else half
        self.batch_pixels = 1 << (22 if on_gpu else 19)
        self.network = checkpoint.network().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.folded = isinstance(self.network.body, FoldedBody)
        if self.folded:
            fuse(self.network.body, self.device, self.dtype)
        if on_gpu:
            self.spec = structs.replace(self.spec, input=structs.replace(self.spec.input, multiple=GPU_MULTIPLE))
        else:
            keep_freed_memory()
        self._calls: Counter[tuple[object, ...]] = Counter()
        self._graphs: dict[tuple[object, ...], InferenceGraph] = {}
        self._gpu_turn = threading.Lock()  # a graph has one input buffer

    def outputs(self, pixels: torch.Tensor) -> HeadOutputs:
        """The network's undecoded answer, for pixels on its device."""
        if self.dtype == torch.float32 and pixels.is_cuda:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return self.network(pixels)
        mixed = not self.folded and self.dtype == torch.float16
        with torch.autocast(self.device.type, torch.float16, enabled=mixed, cache_enabled=False):
            return self.network(pixels)

    @torch.inference_mode()
    def __call__(
        self, pixels: np.ndarray, score_threshold: float, sizes: Sequence[Size] | None = None
    ) -> list[Detections]:
        least = logit_of(score_threshold)
        tensor = torch.from_numpy(np.require(pixels, requirements=("C", "W")))
        if self.device.type != "cuda":
            return self._select(self.outputs(tensor), least)
        with self._gpu_turn, torch.cuda.device(self.device):
            graph = self._graph_for(tensor, least)
            if graph is None:
                return self._select(self.outputs(tensor.to(self.device)), least)
            if (kept := graph(tensor)) is None:
                return self._select(graph.outputs, least)
            return [self._found(rows[:, :5], 1 / (1 + np.exp(-rows[:, 5])), rows[:, 6]) for rows in kept]

    def _graph_for(self, pixels: torch.Tensor, least: float) -> "InferenceGraph | None":
        if not self.cuda_graphs:
            return None
        key = (*pixels.shape, least)
        if key not in self._graphs:
            self._calls[key] += 1
            if self._calls[key] < GRAPH_AFTER or len(self._graphs) == MOST_GRAPHS or not has_triton():
                return None
            from odtk.inference.runtimes.cuda_graph import InferenceGraph

            self._graphs[key] = InferenceGraph(self.outputs, self.network, pixels, least)
        return self._graphs[key]

    def _select(self, outputs: HeadOutputs, least: float) -> list[Detections]:
        """Decode every place and class whose logit is above `least`, and run NMS."""
        found = []
        for logits, values in zip(outputs.logits, outputs.regression, strict=True):
            one = outputs._replace(logits=logits[None], regression=values[None])
            boxes, logits, labels = (each[0] for each in select_candidates(self.network, one, min_logit=least))
            scores = logits.sigmoid()
            kept = nms(boxes, scores, self.spec.nms_iou, labels)
            found.append(self._found(*(each[kept].cpu().numpy() for each in (boxes, scores, labels))))
        return found

    def _found(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
        return Detections(boxes, scores, labels.astype(np.int64), self.names, self.spec.heading)
