"""Changing a body's first convolutions, so that the image needs less work before them."""

import numpy as np
import onnx
from onnx import numpy_helper


def _stem(body: onnx.GraphProto) -> tuple[onnx.GraphProto, list[tuple[onnx.NodeProto, list[onnx.TensorProto]]]] | None:
    """A copy of the body, and the nodes in it that read the image, each with its own kernel and bias.

    None unless all of them are plain convolutions.
    """
    copy = onnx.GraphProto()
    copy.CopyFrom(body)
    weights, read = {each.name: each for each in copy.initializer}, [name for node in copy.node for name in node.input]
    nodes = [node for node in copy.node if copy.input[0].name in node.input]
    for node in nodes:
        given = {each.name: each for each in node.attribute}
        if node.op_type != "Conv" or "pads" not in given or given["group"].i != 1 or max(given["dilations"].ints) > 1:
            return None
        if len(node.input) < 3 or any(name not in weights or read.count(name) > 1 for name in node.input[1:]):
            return None
    return copy, [(node, [weights[name] for name in node.input[1:]]) for node in nodes]


def _store(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))


def reading_rows(body: onnx.GraphProto, gain: np.ndarray) -> onnx.GraphProto | None:
    """The body for centred pixels (B, 1, H, W * C). Kernels span the interleaved bands, so nothing is transposed."""
    if not (stem := _stem(body)):
        return None
    for node, (weight, _) in stem[1]:
        kernel = numpy_helper.to_array(weight).transpose(0, 2, 3, 1) * gain
        _store(weight, kernel.reshape(len(kernel), 1, kernel.shape[1], -1))
        for sizes in (each.ints for each in node.attribute if each.name in ("kernel_shape", "strides", "pads")):
            sizes[:] = [side * (len(gain) if axis % 2 else 1) for axis, side in enumerate(sizes)]
    return stem[0]


def reading_bytes(body: onnx.GraphProto, offset: np.ndarray, gain: np.ndarray) -> onnx.GraphProto | None:
    """The body for pixels (B, C, H, W) whose mean is `offset`: 8-bit pixels less one grey, which need no quantising.

    The first convolution then pads with that grey rather than with the mean colour.
    """
    if not (stem := _stem(body)):
        return None
    for _, (weight, bias) in stem[1]:
        kernel = numpy_helper.to_array(weight) * gain[:, None, None]
        _store(bias, numpy_helper.to_array(bias) - kernel.sum((2, 3)) @ offset)
        _store(weight, kernel)
    return stem[0]
