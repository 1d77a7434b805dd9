"""Changing a body's first convolutions, so that the image needs less work before them."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class _FirstConvolution(NamedTuple):
    node: onnx.NodeProto
    weight: onnx.TensorProto
    bias: onnx.TensorProto


def _editable_copy(body: onnx.GraphProto) -> tuple[onnx.GraphProto, list[_FirstConvolution]] | None:
    """A copy of the body, and the nodes in it that read the image.

    None unless all of them are plain convolutions, each with a kernel and a bias that no other node shares.
    """
    copy = onnx.GraphProto()
    copy.CopyFrom(body)
    constants = {each.name: each for each in copy.initializer}
    all_inputs = [name for node in copy.node for name in node.input]
    convolutions = []
    for node in (node for node in copy.node if copy.input[0].name in node.input):
        given: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        is_plain = "pads" in given and given.get("group", 1) == 1 and max(given.get("dilations", [1])) == 1
        own_constants = [
            constants[name] for name in node.input[1:] if name in constants and all_inputs.count(name) == 1
        ]
        if node.op_type != "Conv" or not is_plain or "strides" not in given or len(own_constants) != 2:
            return None
        convolutions.append(_FirstConvolution(node, *own_constants))
    return copy, convolutions


def _store(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))


def take_interleaved_bands(body: onnx.GraphProto, gain: np.ndarray) -> onnx.GraphProto | None:
    """The body for pixels less their mean, as (B, 1, H, W * C). Kernels span the bands, so nothing is transposed."""
    if not (editable := _editable_copy(body)):
        return None
    body, convolutions = editable
    for node, weight, _ in convolutions:
        kernel = numpy_helper.to_array(weight).transpose(0, 2, 3, 1) * gain
        _store(weight, kernel.reshape(len(kernel), 1, kernel.shape[1], -1))
        for sides in (each.ints for each in node.attribute if each.name in ("kernel_shape", "strides", "pads")):
            sides[1::2] = [width * len(gain) for width in sides[1::2]]
    return body


def fold_normalisation(body: onnx.GraphProto, mean: np.ndarray, gain: np.ndarray) -> onnx.GraphProto | None:
    """The body for pixels (B, C, H, W) with this mean: 8-bit pixels less one grey, which need no quantising.

    The first convolution then pads with that grey rather than with the mean colour.
    """
    if not (editable := _editable_copy(body)):
        return None
    body, convolutions = editable
    for _, weight, bias in convolutions:
        kernel = numpy_helper.to_array(weight) * gain[:, None, None]
        _store(bias, numpy_helper.to_array(bias) - kernel.sum((2, 3)) @ mean)
        _store(weight, kernel)
    return body
