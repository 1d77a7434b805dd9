"""A PyTorch network as three ONNX graphs, between which `model.assemble` puts preprocessing and NMS."""

from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor

from odtk.deploy.onnx.builder import Graph, Value, as_model, declare, input_name
from odtk.deploy.onnx.nms import BLOCK_SIZE
from odtk.deploy.onnx.tracing import export_module, trace
from odtk.errors import OdtkError
from odtk.models.network import Network
from odtk.models.optimize.fold import FoldedBody
from odtk.spec import Size

# Operators whose attributes and constants do not depend on the image's size.
_SIZE_INDEPENDENT = {
    *("Conv", "BatchNormalization", "MaxPool", "GlobalAveragePool", "ReduceMean", "Concat", "Identity", "Add", "Mul"),
    *("Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish"),
}


class NetworkGraphs(NamedTuple):
    body: onnx.GraphProto  # normalised images (B, C, H, W) to output maps
    flatten: onnx.GraphProto  # those to logits (B, locations, classes) and regression outputs (B, locations, D)
    decode: onnx.GraphProto  # those, with a block of locations (B, N) and labels (B, N), to boxes (B, N, 5)
    location_count: int
    map_shapes: list[tuple[int, ...]]  # the channels, height and width of each output map

    @property
    def takes_any_size(self) -> bool:
        """Whether the body also runs at other sizes than the one that it was exported at."""
        return all(node.op_type in _SIZE_INDEPENDENT or _resizes_by_a_factor(node) for node in self.body.node)


def _resizes_by_a_factor(node: onnx.NodeProto) -> bool:
    return node.op_type == "Resize" and not any(node.input[3:])  # the fourth input is a fixed size


@torch.no_grad()
def convert_network(network: Network, size: Size) -> NetworkGraphs:
    input_shape = (1, network.spec.input.bands, size.height, size.width)
    if isinstance(network.body, FoldedBody):
        body = _write_layers(network.body, input_shape)
    else:
        try:
            body = export_module(network.body, [torch.zeros(input_shape)])
        except torch.onnx.OnnxExporterError as error:
            reason = str(error.__cause__ or error).strip().splitlines()[0]
            raise OdtkError(f"PyTorch cannot export {', '.join(network.spec.backbones)} to ONNX: {reason}") from error
    map_shapes = [tuple(side.dim_value for side in each.type.tensor_type.shape.dim[1:]) for each in body.output]
    maps = [torch.zeros(1, *shape) for shape in map_shapes]
    outputs = network.coder.flatten(maps)

    def flatten(*maps: Tensor) -> tuple[Tensor, Tensor]:
        flat = network.coder.flatten(maps)
        return flat.logits, flat.regression

    def decode(logits: Tensor, regression: Tensor, locations: Tensor, labels: Tensor) -> tuple[Tensor]:
        return (network.boxes(outputs._replace(logits=logits, regression=regression), locations, labels),)

    locations, labels = (torch.zeros(1, min(BLOCK_SIZE, outputs.logits.numel()), dtype=torch.int64) for _ in range(2))
    return NetworkGraphs(
        body=body,
        flatten=trace(flatten, maps),
        decode=trace(decode, [outputs.logits, outputs.regression, locations, labels]),
        location_count=len(outputs.priors),
        map_shapes=map_shapes,
    )


def _write_layers(body: FoldedBody, input_shape: tuple[int, ...]) -> onnx.GraphProto:
    """A folded body already is a list of ONNX operators, so it needs no exporter. Its outputs' shapes are filled in."""
    graph = Graph()
    values, maps = [Value(graph, input_name(0))], []
    for number, layer in enumerate(body.layers, 1):
        x, *others = (values[source] for source in layer.inputs)
        window = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
        graph.scope = f"/convs.{number}" if layer.op == "conv" else ""
        match layer.op:
            case "conv":
                weight, bias = (body.convs[str(number)].get_buffer(name).numpy() for name in ("weight", "bias"))
                x = graph.op("Conv", x, weight, bias, kernel_shape=weight.shape[2:], group=layer.groups, **window)
                x = x + others[0] if others else x
                x = graph.op("Relu", x) if layer.relu else x
            case "add":
                x = x + others[0]
            case "relu":
                x = graph.op("Relu", x)
            case "relu6":
                x = graph.op("Clip", x, 0.0, 6.0)
            case "upsample":
                nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                x = graph.op("Resize", x, None, [1.0, 1.0, 2.0, 2.0], **nearest)
            case "pool":
                x = graph.op("MaxPool", x, kernel_shape=[layer.size] * 2, **window)
            case "output":
                maps = [x, *others]
            case _:
                raise NotImplementedError(layer.op)
        values.append(x)
    written = graph.finish(
        [declare(input_name(0), np.float32, ["batch", *input_shape[1:]])],
        [declare(each.name, np.float32) for each in maps],
    )
    inferred = onnx.shape_inference.infer_shapes(as_model(written), strict_mode=True).graph
    del inferred.value_info[:]
    return inferred
