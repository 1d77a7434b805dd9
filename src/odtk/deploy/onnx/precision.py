"""A body in FP16, or in INT8 with explicit quantise and dequantise nodes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from odtk.deploy.onnx.builder import Graph, Value, as_model
from odtk.inference.runtimes.onnx import import_onnxruntime

_KEEPS_RANGE = ("Resize", "MaxPool")  # they only move values
_INT8_MAX, _UINT8_MAX = 127, 255
# x86 CPUs without VNNI add pairs of products in 16 bits, which full weights overflow on inputs that rest near 128.
_REDUCED_WEIGHT_MAX = 64
_SMALLEST_WEIGHT_RANGE = 1e-4  # the bias of a dead channel must still fit 32 bits
_SMALLEST_ACTIVATION_RANGE = 1e-4  # its scale must not be zero in float16


class Range(NamedTuple):
    low: float
    high: float


def to_float16(body: onnx.GraphProto) -> onnx.GraphProto:
    """The whole body, from its input to its outputs."""
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(as_model(body), disable_shape_infer=True, op_block_list=[]).graph


def _quantised_convolutions(body: onnx.GraphProto) -> list[onnx.NodeProto]:
    """All but the ones that give the outputs, where rounding would move boxes directly."""
    weights, outputs = {each.name for each in body.initializer}, {each.name for each in body.output}
    return [n for n in body.node if n.op_type == "Conv" and n.input[1] in weights and n.output[0] not in outputs]


def _activations_for_tensorrt(body: onnx.GraphProto) -> list[str]:
    """The inputs of convolutions, and both inputs of each sum: one in floating point would force a float output."""
    constants = {each.name for each in body.initializer}
    sums = [node for node in body.node if node.op_type == "Add" and constants.isdisjoint(node.input)]
    # Sums of shapes and indices are not activations. A residual sum reads a convolution's input or output.
    convolutions = _quantised_convolutions(body)
    features = {name for node in convolutions for name in (node.input[0], node.output[0])}
    summands = [name for node in sums if not features.isdisjoint(node.input) for name in node.input]
    return list(dict.fromkeys([node.input[0] for node in convolutions] + summands))


def _activations_for_cpu(body: onnx.GraphProto) -> list[str]:
    """ONNX Runtime runs an operator on integers only if its inputs and its output, after any ReLU, are quantised."""
    convolutions = _quantised_convolutions(body)
    chosen = dict.fromkeys(node.input[0] for node in convolutions)
    readers, outputs = defaultdict(list), {each.name for each in body.output}
    for node in body.node:
        for name in node.input:
            readers[name].append(node)
    convolution_outputs = {node.output[0] for node in convolutions}
    for node in body.node:
        if (
            node.output[0] in convolution_outputs
            or (node.op_type == "Add" and all(name in chosen for name in node.input))
            or (node.op_type in _KEEPS_RANGE and node.input[0] in chosen)
        ):
            following = readers[node.output[0]]
            has_activation = len(following) == 1 and following[0].op_type in ("Relu", "Clip")
            name = (following[0] if has_activation else node).output[0]
            if name not in outputs:
                chosen[name] = None
    return list(chosen)


def calibrated_tensors(body: onnx.GraphProto) -> list[str]:
    """The tensors whose ranges INT8 needs, for any target."""
    return list(dict.fromkeys(_activations_for_cpu(body) + _activations_for_tensorrt(body)))


def to_int8(body: onnx.GraphProto, ranges: Mapping[str, Range], for_tensorrt: bool) -> onnx.GraphProto:
    """Weights get a scale for each channel. Activations are symmetric int8, as TensorRT demands, or else uint8.

    ONNX Runtime's `quantize_static` gives a graph that is as fast and as accurate, but with its calibration it takes
    2.4 times as long as this and `calibration` (3.7 against 1.5 CPU-seconds, for the default model and 32 images).
    """
    graph, ranges = Graph(), dict(ranges)
    graph.scope = "int8"
    float_type = helper.tensor_dtype_to_np_dtype(body.input[0].type.tensor_type.elem_type).type
    constants = {each.name: each for each in body.initializer}
    activations = set(_activations_for_tensorrt(body) if for_tensorrt else _activations_for_cpu(body))
    convolution_outputs = {node.output[0] for node in _quantised_convolutions(body)}
    dequantised: dict[str, str] = {}  # what the readers of each activation read in its place

    def quantise(name: str) -> None:
        low, high = min(ranges[name].low, 0), max(ranges[name].high, _SMALLEST_ACTIVATION_RANGE)
        scale = max(-low, high) / _INT8_MAX if for_tensorrt else (high - low) / _UINT8_MAX
        zero_point = np.int8(0) if for_tensorrt else np.uint8(round(-low / scale))
        integers = graph.op("QuantizeLinear", Value(graph, name), float_type(scale), zero_point)
        dequantised[name] = graph.op("DequantizeLinear", integers, float_type(scale), zero_point).name

    if body.input[0].name in activations:
        quantise(body.input[0].name)
    for original in body.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        if node.op_type in _KEEPS_RANGE and node.input[0] in ranges:
            ranges[node.output[0]] = ranges[node.input[0]]
        if node.output[0] in convolution_outputs:
            kernel = numpy_helper.to_array(constants[node.input[1]])
            is_depthwise = kernel.shape[1] == 1
            may_overflow = not for_tensorrt and ranges[node.input[0]].low < 0 and not is_depthwise
            node.input[1] = _quantised_kernel(graph, kernel, _REDUCED_WEIGHT_MAX if may_overflow else _INT8_MAX).name
        node.input[:] = [dequantised.get(name, name) for name in node.input]
        graph.nodes.append(node)
        if node.output[0] in activations:
            quantise(node.output[0])
    still_read = {name for node in graph.nodes for name in node.input}
    graph.initializers += [each for each in body.initializer if each.name in still_read]
    return graph.finish(body.input, body.output)


def _quantised_kernel(graph: Graph, kernel: np.ndarray, largest: int) -> Value:
    exact = kernel.astype(np.float32)
    scale = (np.maximum(np.abs(exact).max((1, 2, 3)), _SMALLEST_WEIGHT_RANGE) / largest).astype(kernel.dtype)
    integers = np.round(exact / scale[:, None, None, None]).clip(-largest, largest).astype(np.int8)
    return graph.op("DequantizeLinear", integers, scale, np.zeros(len(scale), np.int8), axis=0)
