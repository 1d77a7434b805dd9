"""A trained body as a flat list of steps, with batch norm, sums and ReLU folded into its convolutions.

A checkpoint stores the list, so inference neither imports timm nor depends on how timm builds a model today.
A body with any other kind of layer has no list and runs as it was built.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn


class Step(msgspec.Struct, omit_defaults=True):
    """One operation. Value 0 is the image and value i the result of step i, counting from 1."""

    op: Literal["conv", "add", "relu", "relu6", "upsample", "pool", "output"]
    inputs: list[int]  # a convolution's second input is added to its result
    conv: str = ""  # names in the state dictionary
    norm: str = ""
    eps: float = 0.0
    size: int = 0
    stride: int = 1
    padding: int = 0
    groups: int = 1
    relu: bool = False


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.BatchNorm2d) or super().is_leaf_module(m, module_qualified_name)


def _layer_steps(layer: nn.Module, name: str) -> list[dict[str, Any]]:
    """The fields of the steps that a layer stands for; "norm" is a step until `_fuse` has run."""
    if isinstance(layer, nn.Identity | nn.Dropout):
        return []
    if isinstance(layer, nn.BatchNorm2d) and layer.affine:  # timm's holds its activation
        return [{"op": "norm", "norm": name, "eps": layer.eps}, *_layer_steps(getattr(layer, "act", nn.Identity()), "")]
    if type(layer) in (nn.ReLU, nn.ReLU6):
        return [{"op": type(layer).__name__.lower()}]
    if type(layer) is nn.Upsample and layer.mode == "nearest" and layer.scale_factor == 2:
        return [{"op": "upsample"}]
    if type(layer) is nn.MaxPool2d and not layer.ceil_mode and isinstance(layer.kernel_size, int):
        return [{"op": "pool", "size": layer.kernel_size, "stride": layer.stride, "padding": layer.padding}]
    if type(layer) is nn.Conv2d and layer.dilation == (1, 1) and not isinstance(layer.padding, str):
        (stride, other_stride), (padding, other_padding) = layer.stride, layer.padding
        if (stride, padding) == (other_stride, other_padding):
            return [{"op": "conv", "conv": name, "stride": stride, "padding": padding, "groups": layer.groups}]
    raise NotImplementedError(name)


def _trace(body: nn.Module) -> list[Step]:
    steps: list[Step] = []
    value: dict[Any, int] = {}
    for node in _Tracer().trace(body).nodes:
        arguments = node.args[0] if node.op == "output" else node.args
        if node.op == "placeholder":
            value[node] = 0
            continue
        if node.op == "call_module":
            parts = _layer_steps(body.get_submodule(node.target), node.target)
        elif node.op == "output" or node.target in (operator.add, operator.iadd):
            parts = [{"op": "output" if node.op == "output" else "add"}]
        else:
            raise NotImplementedError(node.name)
        inputs = [value[argument] for argument in arguments]
        for fields in parts:
            steps.append(Step(inputs=inputs, **fields))
            inputs = [len(steps)]
        value[node] = inputs[0]
    return steps


def _fuse(steps: list[Step]) -> list[Step]:
    """Merge each norm, sum and ReLU into the convolution before it, where nothing else reads that convolution."""
    readers = [index for step in steps for index in step.inputs]
    live = dict(enumerate(steps, 1))
    for index, step in list(live.items()):
        for source in step.inputs:
            conv = live.get(source)
            if not conv or conv.op != "conv" or conv.relu or readers.count(source) > 1:
                continue
            if step.op == "norm" and not conv.norm and len(conv.inputs) == 1:
                conv.norm, conv.eps = step.norm, step.eps
            elif step.op == "add" and len(conv.inputs) == 1:
                conv.inputs += [other for other in step.inputs if other != source]
            elif step.op == "relu":
                conv.relu = True
            else:
                continue
            live[index] = live.pop(source)
            break
    if any(step.op == "norm" for step in live.values()):
        raise NotImplementedError("a batch norm that follows no convolution")
    renumbered = {old: new for new, old in enumerate([0, *live])}
    return [msgspec.structs.replace(step, inputs=[renumbered[i] for i in step.inputs]) for step in live.values()]


def list_steps(body: nn.Module) -> list[Step] | None:
    """The body's steps, or None if it has a layer that no step stands for."""
    try:
        return _fuse(_trace(body))
    except (NotImplementedError, fx.proxy.TraceError, TypeError, KeyError, RuntimeError):
        return None


class FoldedConv(nn.Module):
    """Convolution, optional sum, optional ReLU, in plain operators."""

    weight: Tensor
    bias: Tensor

    def __init__(self, step: Step, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.step = step
        weight = weights[f"{step.conv}.weight"].float()
        bias = weights.get(f"{step.conv}.bias", torch.zeros(len(weight))).float()
        if step.norm:
            gain = weights[f"{step.norm}.weight"] * (weights[f"{step.norm}.running_var"] + step.eps).rsqrt()
            weight = weight * gain[:, None, None, None]
            bias = (bias - weights[f"{step.norm}.running_mean"]) * gain + weights[f"{step.norm}.bias"]
        self.register_buffer("weight", weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        x = F.conv2d(
            x.to(self.weight.dtype), self.weight, self.bias, self.step.stride, self.step.padding, 1, self.step.groups
        )
        x = x if other is None else x + other
        return x.relu_() if self.step.relu else x


class FoldedBody(nn.Module):
    """Runs a list of steps. Gives the same maps as the body in evaluation mode."""

    def __init__(self, steps: Sequence[Step], weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.steps = steps
        self.convs = nn.ModuleDict()
        built: dict[tuple[str, str, bool], FoldedConv] = {}  # a head that several levels share keeps one set of weights
        for index, step in enumerate(steps, 1):
            if step.op == "conv":
                key = step.conv, step.norm, step.relu
                self.convs[str(index)] = built[key] = built.get(key) or FoldedConv(step, weights)
        self.last_reader = {source: index for index, step in enumerate(steps, 1) for source in step.inputs}

    def forward(self, images: Tensor) -> list[Tensor]:
        values = {0: images}
        for index, step in enumerate(self.steps, 1):
            inputs = [values[source] for source in step.inputs]
            values = {source: value for source, value in values.items() if self.last_reader.get(source, 0) > index}
            if step.op == "conv":
                values[index] = self.convs[str(index)](*inputs)
            elif step.op == "add":
                values[index] = inputs[0] + inputs[1]
            elif step.op == "upsample":
                values[index] = F.interpolate(inputs[0], scale_factor=2.0)
            elif step.op == "pool":
                values[index] = F.max_pool2d(inputs[0], step.size, step.stride, step.padding)
            elif step.op != "output":
                values[index] = (F.relu if step.op == "relu" else F.relu6)(inputs[0])
        return inputs
