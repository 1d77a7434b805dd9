"""A traced body in FP16, or in INT8 with explicit quantise and dequantise nodes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from odtk.deploy.builder import Graph, Value

_SAME_RANGE = ("Resize", "MaxPool")  # they only move values


def to_half(body: onnx.GraphProto) -> onnx.GraphProto:
    half = onnx.GraphProto()
    half.CopyFrom(body)
    sizes = {name for node in half.node if node.op_type == "Resize" for name in node.input[1:]}  # always float32
    for tensor in half.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in sizes:
            values = numpy_helper.to_array(tensor).clip(-65504, 65504).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in (each for node in half.node if node.op_type == "Cast" for each in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    return half


class Range(NamedTuple):
    low: float
    high: float


def _convolutions(body: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those to quantise: all but the ones that give the outputs, where rounding would move boxes directly."""
    weights, outputs = {each.name for each in body.initializer}, {each.name for each in body.output}
    return [n for n in body.node if n.op_type == "Conv" and n.input[1] in weights and n.output[0] not in outputs]


def activations(body: onnx.GraphProto, signed: bool = False) -> list[str]:
    """The tensors to quantise. TensorRT (`signed`) wants only the inputs of convolutions.

    ONNX Runtime runs an operator on integers only if its output, after any ReLU, is quantised as well.
    """
    convolutions = _convolutions(body)
    chosen = dict.fromkeys(node.input[0] for node in convolutions)
    if signed:
        return list(chosen)
    readers, outputs = defaultdict(list), {each.name for each in body.output}
    for node in body.node:
        for name in node.input:
            readers[name].append(node)
    quantised = {node.output[0] for node in convolutions}
    for node in body.node:
        if (
            node.output[0] in quantised
            or (node.op_type == "Add" and all(name in chosen for name in node.input))
            or (node.op_type in _SAME_RANGE and node.input[0] in chosen)
        ):
            after = readers[node.output[0]]
            name = (after[0] if len(after) == 1 and after[0].op_type in ("Relu", "Clip") else node).output[0]
            if name not in outputs:
                chosen[name] = None
    return list(chosen)


def to_int8(body: onnx.GraphProto, ranges: Mapping[str, Range], signed: bool) -> onnx.GraphProto:
    """Weights get a scale a channel. Activations are symmetric if `signed`, as TensorRT demands, and else uint8."""
    graph, ranges = Graph(), dict(ranges)
    graph.scope = "int8"
    weights = {each.name: each for each in body.initializer}
    wanted, convolutions = set(activations(body, signed)), {node.output[0] for node in _convolutions(body)}
    stand_ins: dict[str, str] = {}

    def quantise(name: str) -> None:
        low, high = min(ranges[name].low, 0), max(ranges[name].high, 1e-6)
        scale = max(-low, high) / 127 if signed else (high - low) / 255
        zero = np.int8(0) if signed else np.uint8(round(-low / scale))
        rounded = graph.op("QuantizeLinear", Value(graph, name), scale, zero)
        stand_ins[name] = graph.op("DequantizeLinear", rounded, scale, zero).name

    if body.input[0].name in wanted:
        quantise(body.input[0].name)
    for original in body.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        if node.op_type in _SAME_RANGE and node.input[0] in ranges:
            ranges[node.output[0]] = ranges[node.input[0]]
        if node.output[0] in convolutions:
            kernel = numpy_helper.to_array(weights[node.input[1]])
            # x86 CPUs without VNNI add pairs of products in 16 bits, which overflows on inputs that rest near 128.
            centred = ranges[node.input[0]].low < 0
            node.input[1] = _weights(graph, kernel, 64 if centred and not signed and kernel.shape[1] > 1 else 127).name
        node.input[:] = [stand_ins.get(name, name) for name in node.input]
        graph.nodes.append(node)
        if node.output[0] in wanted:
            quantise(node.output[0])
    read = {name for node in graph.nodes for name in node.input}
    constants = graph.initializers + [each for each in body.initializer if each.name in read]
    return onnx.helper.make_graph(graph.nodes, body.name, body.input, body.output, constants)


def _weights(graph: Graph, kernel: np.ndarray, largest: int) -> Value:
    scale = np.maximum(np.abs(kernel).max((1, 2, 3)), 1e-4) / largest  # a dead channel's bias must still fit 32 bits
    whole = np.round(kernel / scale[:, None, None, None]).astype(np.int8)
    return graph.op("DequantizeLinear", whole, scale, np.zeros(len(scale), np.int8), axis=0)
