"""A trained body as a flat list of layers, with batch norm, residual sums and ReLU folded into its convolutions.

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
from torch.nn.utils.fusion import fuse_conv_bn_weights

IMAGE = 0  # in a layer's `inputs`, the body's own input
_BATCH_NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")


class FoldedLayer(msgspec.Struct, omit_defaults=True):
    """One entry of the list. The last is always an "output", whose inputs are the body's results."""

    op: Literal["conv", "add", "relu", "relu6", "upsample", "pool", "output"]
    inputs: list[int]  # `IMAGE`, or earlier layers counted from 1. A convolution's second input is its residual
    conv: str = ""  # the convolution's name in the state dictionary
    norm: str = ""  # the same for its batch norm, if it has one
    eps: float = 0.0  # the batch norm's
    size: int = 0  # the side of a pooling window
    stride: int = 1
    padding: int = 0
    groups: int = 1
    relu: bool = False

    def weight_names(self) -> list[str]:
        """The entries of the state dictionary that this layer cannot do without."""
        names = [f"{self.conv}.weight"] if self.op == "conv" else []
        return names + [f"{self.norm}.{name}" for name in _BATCH_NORM_TENSORS if self.norm]


class _Unfoldable(Exception):
    """The body does something that no `FoldedLayer` stands for."""


def fold_layers(body: nn.Module) -> list[FoldedLayer] | None:
    """The body as a list of folded layers, or None if it has a kind of layer that the list cannot hold."""
    try:
        return _merge_into_convolutions(_trace(body))
    except _Unfoldable:
        return None


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.BatchNorm2d) or super().is_leaf_module(m, module_qualified_name)


def _trace(body: nn.Module) -> list[FoldedLayer]:
    """The body's operations, one by one. A batch norm is still a layer of its own here, with the op "norm"."""
    try:
        graph = _Tracer().trace(body)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:  # the backbone's code needs real tensors
        raise _Unfoldable from error
    layers: list[FoldedLayer] = []
    number_of: dict[fx.Node, int] = {}
    for node in graph.nodes:
        if node.op == "placeholder":
            number_of[node] = IMAGE
            continue
        arguments = node.args[0] if node.op == "output" else node.args
        if node.kwargs or not all(isinstance(each, fx.Node) for each in arguments):
            raise _Unfoldable(node.name)
        inputs = [number_of[each] for each in arguments]
        for fields in _node_fields(body, node):
            layers.append(FoldedLayer(inputs=inputs, **fields))
            inputs = [len(layers)]
        number_of[node] = inputs[0]
    return layers


def _node_fields(body: nn.Module, node: fx.Node) -> list[dict[str, Any]]:
    if node.op == "call_module":
        return _module_fields(body.get_submodule(str(node.target)), str(node.target))
    if node.op == "output":
        return [{"op": "output"}]
    if node.target in (operator.add, operator.iadd):
        return [{"op": "add"}]
    raise _Unfoldable(node.name)


def _module_fields(module: nn.Module, name: str) -> list[dict[str, Any]]:
    """The fields of the layers, if any, that a module stands for."""
    if isinstance(module, nn.Identity | nn.Dropout):
        return []
    if isinstance(module, nn.BatchNorm2d) and module.affine and module.track_running_stats:
        activation = getattr(module, "act", nn.Identity())  # timm's batch norm holds its activation
        return [{"op": "norm", "norm": name, "eps": module.eps}, *_module_fields(activation, "")]
    if type(module) in (nn.ReLU, nn.ReLU6):
        return [{"op": type(module).__name__.lower()}]
    if type(module) is nn.Upsample and module.mode == "nearest" and module.scale_factor == 2:
        return [{"op": "upsample"}]
    if type(module) is nn.MaxPool2d and _is_plain_pooling(module):
        return [{"op": "pool", "size": module.kernel_size, "stride": module.stride, "padding": module.padding}]
    if type(module) is nn.Conv2d and is_plain_convolution(module):
        stride, padding = module.stride[0], module.padding[0]
        return [{"op": "conv", "conv": name, "stride": stride, "padding": padding, "groups": module.groups}]
    raise _Unfoldable(name)


def _is_plain_pooling(pool: nn.MaxPool2d) -> bool:
    square = all(isinstance(each, int) for each in (pool.kernel_size, pool.stride, pool.padding))
    return square and pool.dilation == 1 and not pool.ceil_mode


def is_plain_convolution(conv: nn.Conv2d) -> bool:
    """Whether it is undilated, pads with zeros, and has the same stride and padding along both axes."""
    if isinstance(conv.padding, str) or conv.padding_mode != "zeros" or conv.dilation != (1, 1):
        return False
    return conv.stride[0] == conv.stride[1] and conv.padding[0] == conv.padding[1]


def _merge_into_convolutions(layers: list[FoldedLayer]) -> list[FoldedLayer]:
    """Merge each batch norm, sum and ReLU into the convolution before it, where nothing else reads that convolution."""
    all_inputs = [number for layer in layers for number in layer.inputs]
    remaining = dict(enumerate(layers, 1))
    for number, layer in list(remaining.items()):
        for source in layer.inputs:
            conv = remaining.get(source)
            if conv and all_inputs.count(source) == 1 and _absorb(conv, source, layer):
                remaining[number] = remaining.pop(source)
                break
    if any(layer.op == "norm" for layer in remaining.values()):
        raise _Unfoldable("a batch norm that follows no convolution")
    renumbered = {old: new for new, old in enumerate([IMAGE, *remaining])}
    return [msgspec.structs.replace(each, inputs=[renumbered[i] for i in each.inputs]) for each in remaining.values()]


def _absorb(conv: FoldedLayer, conv_number: int, following: FoldedLayer) -> bool:
    """Have `conv` also do the work of the layer that follows it, if it can. The order is batch norm, sum, ReLU."""
    if conv.op != "conv" or conv.relu:
        return False
    has_residual = len(conv.inputs) > 1
    if following.op == "norm" and not conv.norm and not has_residual:
        conv.norm, conv.eps = following.norm, following.eps
    elif following.op == "add" and not has_residual:
        conv.inputs += [number for number in following.inputs if number != conv_number]
    elif following.op == "relu":
        conv.relu = True
    else:
        return False
    return True


class FoldedConv(nn.Module):
    """A convolution, then optionally a residual sum and a ReLU, in plain operators."""

    weight: Tensor
    bias: Tensor

    def __init__(self, layer: FoldedLayer, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.layer = layer
        weight = weights[f"{layer.conv}.weight"].float()
        bias = weights.get(f"{layer.conv}.bias", weight.new_zeros(len(weight))).float()
        if layer.norm:
            mean, variance, gain, shift = (weights[f"{layer.norm}.{name}"].float() for name in _BATCH_NORM_TENSORS)
            weight, bias = fuse_conv_bn_weights(weight, bias, mean, variance, layer.eps, gain, shift)
        self.register_buffer("weight", weight.detach().contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias.detach())

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        layer = self.layer
        x = F.conv2d(x.to(self.weight.dtype), self.weight, self.bias, layer.stride, layer.padding, groups=layer.groups)
        x = x if residual is None else x + residual
        return x.relu_() if layer.relu else x


class FoldedBody(nn.Module):
    """Runs a list of folded layers. Gives the same maps as the body in evaluation mode."""

    def __init__(self, layers: Sequence[FoldedLayer], weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.layers = layers
        self.convs = nn.ModuleDict()  # by the layer's number
        built: dict[tuple[str, str, bool], FoldedConv] = {}  # a head that several levels share keeps one set of weights
        for number, layer in enumerate(layers, 1):
            if layer.op == "conv":
                key = layer.conv, layer.norm, layer.relu
                self.convs[str(number)] = built[key] = built.get(key) or FoldedConv(layer, weights)
        self.last_reader = {source: number for number, layer in enumerate(layers, 1) for source in layer.inputs}

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = {IMAGE: images}  # only those that a later layer will read
        for number, layer in enumerate(self.layers[:-1], 1):
            inputs = [maps[source] for source in layer.inputs]
            maps = {source: each for source, each in maps.items() if self.last_reader.get(source, 0) > number}
            match layer.op:
                case "conv":
                    maps[number] = self.convs[str(number)](*inputs)
                case "add":
                    maps[number] = inputs[0] + inputs[1]
                case "upsample":
                    maps[number] = F.interpolate(inputs[0], scale_factor=2.0)
                case "pool":
                    maps[number] = F.max_pool2d(inputs[0], layer.size, layer.stride, layer.padding)
                case "relu":
                    maps[number] = F.relu(inputs[0])
                case "relu6":
                    maps[number] = F.relu6(inputs[0])
        return [maps[source] for source in self.layers[-1].inputs]
