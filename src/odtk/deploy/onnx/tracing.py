"""Turning PyTorch code into an ONNX graph with a dynamic batch.

`export_module` is PyTorch's own exporter, and takes any module. Only starting it costs about 5 CPU-seconds, which is
more than all the rest of `odtk export`. So `trace` records the few tensor operations that decoding needs as they run,
in milliseconds, and leaves a function with any other operation to that exporter.
"""

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from odtk.deploy.onnx.builder import OPSET, Graph, Value, declare, input_name
from odtk.errors import require

logger = logging.getLogger(__name__)

_UNARY = {
    **{"abs": "Abs", "neg": "Neg", "round": "Round", "floor": "Floor", "sqrt": "Sqrt", "exp": "Exp", "log": "Log"},
    **{"sin": "Sin", "cos": "Cos", "sigmoid": "Sigmoid", "invert": "Not"},
}
_BINARY = {
    **{"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "minimum": "Min", "maximum": "Max"},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "and": "And", "or": "Or"},
}
_SWAPPED = {"rsub": "Sub", "rdiv": "Div"}  # a number on the left
_RESHAPES = {"reshape", "view", "flatten", "unflatten", "unsqueeze", "squeeze", "contiguous"}
_CASTS = {"float", "long"}
_METADATA = {"get", "size", "dim"}  # "get" reads a property, such as `shape` or `device`


class _Unsupported(Exception):
    """The recorder has no translation for a call."""


def _numpy_type(dtype: torch.dtype) -> np.dtype:
    return torch.empty(0, dtype=dtype).numpy().dtype


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for each in value for tensor in _tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def _by_position(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    if name == "clamp":
        bounds = dict(zip(("min", "max"), args[1:], strict=False)) | kwargs
        return [args[0], bounds.get("min"), bounds.get("max")]
    if kwargs.keys() - {"dim"}:
        raise _Unsupported(name)
    return [*args, *kwargs.values()]  # `dim` is the last argument of each operation that is translated


class _Recorder(TorchFunctionMode):
    """Adds nodes to `graph` for each call that depends on the inputs. Every other tensor becomes a constant.

    The inputs hold one image, and every recorded tensor must keep that batch as its first axis. So all other sides are
    fixed, and can be read from the results.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph = Graph()
        # By id. Holding each tensor keeps its id from being used again.
        self._recorded = {id(each): (each, Value(self.graph, input_name(i))) for i, each in enumerate(inputs)}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.removeprefix("__").removesuffix("__")
        result = func(*args, **kwargs)
        outputs = _tensors_in(result)
        depends_on_inputs = any(id(each) in self._recorded for each in _tensors_in([*args, *kwargs.values()]))
        if not depends_on_inputs or (name in _METADATA and not outputs):
            return result
        if not outputs or any(each.shape[:1] != (1,) for each in outputs):
            raise _Unsupported(name)
        for tensor, value in zip(
            outputs, self._translate(name, _by_position(name, args, kwargs), outputs), strict=True
        ):
            self._recorded[id(tensor)] = tensor, value
        return result

    def value(self, given: Any, dtype: torch.dtype | None = None) -> Value:
        """A tensor or a number in the graph, converted to `dtype`."""
        if id(given) not in self._recorded:
            return self.graph.value(torch.as_tensor(given, dtype=dtype).numpy())
        value = self._recorded[id(given)][1]
        return value if dtype in (None, given.dtype) else value.cast(_numpy_type(dtype or given.dtype))

    def _translate(self, name: str, args: Sequence[Any], outputs: list[Tensor]) -> list[Value]:
        op, value, result = self.graph.op, self.value, outputs[0]
        match name, args:
            case _, [x] if name in _UNARY:
                return [op(_UNARY[name], value(x, result.dtype))]
            case _, [x, y] if name in _BINARY:
                dtype = torch.result_type(x, y) if result.dtype == torch.bool else result.dtype
                return [op(_BINARY[name], value(x, dtype), value(y, dtype))]
            case _, [x, y] if name in _SWAPPED:
                return [op(_SWAPPED[name], value(y, result.dtype), value(x, result.dtype))]
            case _, [x] if name in _CASTS:
                return [value(x, result.dtype)]
            case _, [x, *_] if name in _RESHAPES and x.dtype == result.dtype:
                return [self._reshaped(value(x), x.shape, result)]
            case "clamp", [x, low, high]:
                x = value(x, result.dtype)
                x = x if low is None else op("Max", x, value(low, result.dtype))
                return [x if high is None else op("Min", x, value(high, result.dtype))]
            case "rsqrt", [x]:
                return [op("Div", 1.0, op("Sqrt", value(x, result.dtype)))]
            case "remainder", [x, period] if result.is_floating_point():
                x, period = value(x, result.dtype), value(period, result.dtype)
                return [x - op("Floor", x / period) * period]
            case "atan2", [y, x]:  # for x other than 0, as `models.coder.atan2` gives it
                y, x = value(y), value(x)
                return [op("Atan", y / x) + op("Where", x < 0.0, op("Where", y < 0.0, -math.pi, math.pi), 0.0)]
            case "where", [condition, yes, no]:
                return [op("Where", value(condition), value(yes, result.dtype), value(no, result.dtype))]
            case "zeros_like", [x]:
                return [op("Expand", value(0, result.dtype), op("Shape", value(x)))]
            case "sum", [x, int(axis)] if axis % x.ndim:
                return [value(x, result.dtype).sum(axis)]
            case "permute", [x, 0, *axes]:
                return [op("Transpose", value(x), perm=[0, *(axis % x.ndim for axis in axes)])]
            case "cat", [parts, int(axis)] if all(id(each) in self._recorded for each in parts):
                return [op("Concat", *(value(each, result.dtype) for each in parts), axis=axis)]
            case "repeat", [x, 1, *counts] if x.ndim == result.ndim:
                return [op("Tile", value(x), [1, *counts])]
            case "gather", [x, int(axis), index] if id(x) in self._recorded and id(index) in self._recorded:
                return [op("GatherElements", value(x), value(index), axis=axis)]
            case ("split", [x, _, int(axis)]) | ("unbind", [x, int(axis)]) if axis % x.ndim:
                sides = [each.shape[axis] if name == "split" else 1 for each in outputs]
                parts = self.graph.ops("Split", len(sides), value(x), sides, axis=axis)
                return parts if name == "split" else [each.reshape(0, *result.shape[1:]) for each in parts]
            case "getitem", [table, Tensor() as index] if id(table) not in self._recorded:
                if index.dtype == torch.int64:
                    return [op("Gather", value(table), value(index))]
            case "getitem", [x, tuple(keys)]:
                return [self._sliced(x, keys, result)]
        raise _Unsupported(name)

    def _sliced(self, x: Tensor, keys: tuple[Any, ...], result: Tensor) -> Value:
        """`x[keys]`, for integers, slices, None and an ellipsis."""
        sliced, shape, axis = self.value(x), list(x.shape), 0
        indexing = [key for key in keys if key is not None and key is not ...]
        for key in keys:
            if key is ...:
                axis += x.ndim - len(indexing)
            elif key is not None:
                chosen = range(x.shape[axis])[key] if type(key) in (int, slice) else None
                chosen = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
                if chosen is None or chosen.step != 1 or (axis == 0 and key != slice(None)):
                    raise _Unsupported("getitem")
                if len(chosen) < shape[axis]:
                    sliced, shape[axis] = sliced.slice(axis, chosen.start, chosen.stop), len(chosen)
                axis += 1
        return self._reshaped(sliced, shape, result)

    @staticmethod
    def _reshaped(value: Value, shape: Sequence[int], result: Tensor) -> Value:
        return value if tuple(shape) == result.shape else value.reshape(0, *result.shape[1:])


def trace(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> onnx.GraphProto:
    """The graph of a function whose inputs and outputs all have the batch first. `inputs` hold a batch of one."""
    try:
        with _Recorder(inputs) as recorder:
            outputs = function(*inputs)
    except _Unsupported as error:
        logger.debug(f"PyTorch's exporter takes over, because of `{error}`.")
        return export_module(_Function(function), inputs)
    return recorder.graph.finish(
        [declare(input_name(index), _numpy_type(each.dtype)) for index, each in enumerate(inputs)],
        [declare(recorder.value(each).name, _numpy_type(each.dtype)) for each in outputs],
    )


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.function(*inputs)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals, and of each optional package that it could translate if that were installed."""
    exporter_logger = logging.getLogger("torch.onnx")
    level = exporter_logger.level
    exporter_logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        exporter_logger.setLevel(level)


def export_module(module: nn.Module, inputs: Sequence[Tensor]) -> onnx.GraphProto:
    """The graph of a module, with constants and batch norms folded. `inputs` hold a batch of one."""
    require("onnxscript", "onnx")
    examples = tuple(torch.cat([each, each]) for each in inputs)  # it would take a batch of one to be fixed
    shapes = torch.export.ShapesCollection()
    for each in examples:
        shapes[each] = {0: torch.export.Dim.DYNAMIC}
    with _quiet_exporter():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=[input_name(index) for index in range(len(inputs))],
            dynamic_shapes=shapes.dynamic_shapes(module, examples),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the user's machine
    for tensor in graph.initializer:
        del tensor.metadata_props[:]
    del graph.value_info[:]  # shapes that would tie it to this size
    return graph
