"""The parts of a network that PyTorch defines, each as an ONNX graph with a dynamic batch."""

import io
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
from torch import Tensor, nn

from odtk.deploy.builder import OPSET
from odtk.deploy.suppression import BLOCK
from odtk.errors import OdtkError
from odtk.models.network import Network

_SIZE_FREE = {
    *("Conv", "BatchNormalization", "MaxPool", "GlobalAveragePool", "ReduceMean", "Concat", "Identity", "Add", "Mul"),
    *("Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish"),
}


class Parts(NamedTuple):
    body: onnx.GraphProto  # normalised images (B, C, H, W) to maps
    flatten: onnx.GraphProto  # maps to logits (B, places, classes) and values (B, places, D)
    boxes: onnx.GraphProto  # those, and a block of places (B, N) and classes (B, N), to boxes (B, N, 5)
    places: int
    maps: list[tuple[int, ...]]  # channels, height and width of each

    @property
    def any_size(self) -> bool:
        """Whether the body is free of the size that it was traced at."""
        return all(
            node.op_type in _SIZE_FREE or (node.op_type == "Resize" and len(node.input) == 3) for node in self.body.node
        )


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _trace(module: nn.Module, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    names, file = [f"input{index}" for index in range(len(inputs))], io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about sizes that become constants, as they should
        # The tracing exporter takes a tenth of the time of the torch.export one, and needs no further package.
        torch.onnx.export(
            module.eval(),
            tuple(inputs),
            file,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes={name: {0: "batch"} for name in names},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants and batch norms folded and copies removed, by the passes of ONNX Runtime that stay standard."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/body.onnx"
        try:
            onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except InvalidProtobuf as error:  # all that it says of a failed write
            raise OdtkError(f"{Path(folder).parent}: has no room for the model; free some, or set TMPDIR") from error
        return onnx.load(options.optimized_model_filepath)


@torch.no_grad()
def trace(network: Network, size: tuple[int, int]) -> Parts:
    maps: list[Tensor] = []
    images = torch.zeros(1, network.spec.input.bands, *size).contiguous(memory_format=torch.channels_last)
    with network.body.register_forward_hook(lambda _module, _inputs, outputs: maps.extend(outputs)):
        try:
            body = _trace(network.body, [images])
        except RuntimeError as error:
            reason = str(error).splitlines()[0]
            raise OdtkError(f"{', '.join(network.spec.backbones)} cannot be exported: {reason}") from error
    maps = [each.clone() for each in maps]
    outputs = network.coder.flatten(maps)
    flatten = _trace(_Function(lambda *maps: network.coder.flatten(maps)[:2]), maps)

    def boxes(logits: Tensor, values: Tensor, places: Tensor, labels: Tensor) -> Tensor:
        return network.boxes(outputs._replace(logits=logits, regression=values), places, labels)

    block = [torch.zeros(1, min(BLOCK, outputs.logits.numel()), dtype=torch.int64) for _ in range(2)]
    decode = _trace(_Function(boxes), [outputs.logits, outputs.regression, *block])
    shapes = [tuple(each.shape[1:]) for each in maps]
    return Parts(_simplified(body).graph, flatten.graph, decode.graph, len(outputs.priors), shapes)
