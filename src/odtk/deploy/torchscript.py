"""A checkpoint as TorchScript, which Triton's PyTorch backend loads. It gives the best candidates; NMS follows it."""

import io
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from odtk._utils.atomic import PathLike
from odtk.deploy.suppression import CANDIDATES_AN_OBJECT
from odtk.inference.runtimes.export_format import OUTPUTS, ExportedRuntime, ExportInfo
from odtk.models.network import Network


class _Candidates(nn.Module):
    priors: Tensor

    def __init__(self, network: Network, info: ExportInfo, priors: Tensor) -> None:
        super().__init__()
        self.network, self.info = network, info
        self.register_buffer("priors", priors.clone())  # a buffer moves to the server's device

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        network, info, classes = self.network, self.info, len(self.info.spec.categories)
        images = ((pixels.float() - network.mean) * network.gain).permute(0, 3, 1, 2)
        outputs = network.coder.flatten(network.body(images))._replace(priors=self.priors)
        everything = outputs.logits.flatten(1).sigmoid()
        scores, index = everything.topk(info.capacity)
        labels = index % classes
        count = (everything > info.score_threshold).sum(1, keepdim=True)
        whole = labels, count.clamp(max=info.capacity), count > info.capacity
        return network.boxes(outputs, index // classes, labels), scores, *(each.int() for each in whole)


@torch.no_grad()
def to_torchscript(network: Network, info: ExportInfo) -> tuple[bytes, ExportInfo]:
    """The file, and `info` with its capacity counted in candidates."""
    example = torch.zeros(1, *info.input_shape, dtype=getattr(torch, info.dtype))
    outputs = network(example)
    info = replace(info, capacity=min(info.capacity * CANDIDATES_AN_OBJECT, outputs.logits.numel()))
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about sizes that become constants, as they should
        torch.jit.save(torch.jit.trace(_Candidates(network, info, outputs.priors), example, check_trace=False), file)
    return file.getvalue(), info


class TorchScriptRuntime(ExportedRuntime):
    """Runs the file here, to check it."""

    def __init__(self, path: PathLike, info: ExportInfo) -> None:
        super().__init__(info, on_gpu=False)
        with warnings.catch_warnings(action="ignore"):
            self._module = torch.jit.load(path)

    @torch.no_grad()
    def outputs(self, inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        return {name: each.numpy() for name, each in zip(OUTPUTS, self._module(torch.from_numpy(inputs)), strict=True)}
