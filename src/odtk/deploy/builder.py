"""Writing ONNX graphs as Python expressions."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # what every TensorRT 10 and ONNX Runtime from 1.14 on can read


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(name: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: a.graph.op(name, b, a) if swapped else a.graph.op(name, a, b)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Arithmetic and comparisons add nodes."""

    graph: "Graph"
    name: str

    __add__, __sub__, __mul__, __truediv__ = (_operator(name) for name in ("Add", "Sub", "Mul", "Div"))
    __lt__, __gt__, __and__, __or__ = (_operator(name) for name in ("Less", "Greater", "And", "Or"))

    def __neg__(self) -> "Value":
        return self.graph.op("Neg", self)

    def cast(self, dtype: Any) -> "Value":
        return self.graph.op("Cast", self, to=onnx_type(dtype))

    def reshape(self, *shape: int) -> "Value":
        """As in ONNX, 0 keeps a side."""
        return self.graph.op("Reshape", self, shape)

    def slice(self, axis: int, start: int, stop: int) -> "Value":
        return self.graph.op("Slice", self, [start], [stop], [axis])

    def sum(self, axis: int) -> "Value":
        return self.graph.op("ReduceSum", self, [axis], keepdims=0)

    def max(self) -> "Value":
        return self.graph.op("ReduceMax", self, keepdims=0)

    def top(self, count: int) -> list["Value"]:
        """The largest values along the last axis, in order, and their indices."""
        return self.graph.ops("TopK", 2, self, [count], axis=-1)

    def rows(self, indices: "Value") -> "Value":
        """(B, N, D) and (B, K) to (B, K, D)."""
        return self.graph.op("GatherND", self, indices.reshape(0, 0, 1), batch_dims=1)


class Graph:
    """Collects nodes. A Python float becomes a float32 constant, and an integer an int64 one."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scope = ""  # starts the names of new nodes, so that a profile shows the graph's stages
        self._numbers: Iterator[int] = itertools.count()
        self._constants: dict[tuple[object, ...], Value] = {}

    def _new(self, kind: str) -> Value:
        return Value(self, f"{self.scope}/{kind}_{next(self._numbers)}")

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self._new("constant")
            self.initializers.append(numpy_helper.from_array(array, self._constants[key].name))
        return self._constants[key]

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. None leaves an input out."""
        names = ["" if each is None else self.value(each).name for each in inputs]
        outputs = [self._new(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, [each.name for each in outputs], outputs[0].name, **attributes))
        return outputs

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def include(self, part: onnx.GraphProto, *inputs: Value) -> list[Value]:
        """Add a whole graph, which calls these inputs input0, input1 and so on. Returns its outputs."""
        prefix = self._new("part").name
        given = {f"input{index}": actual.name for index, actual in enumerate(inputs)} | {"": ""}

        def renamed(name: str) -> str:
            return given.get(name, f"{prefix}/{name}")

        copy = onnx.GraphProto()
        copy.CopyFrom(part)
        for tensor in copy.initializer:
            tensor.name = renamed(tensor.name)
        for node in copy.node:
            node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
            node.name = node.output[0]
        self.nodes += copy.node
        self.initializers += copy.initializer
        return [Value(self, renamed(output.name)) for output in part.output]

    def loop(self, trips: Value, state: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
        """Replace the float32 `state` with `step(*state)`, `trips` times, rounded up.

        TensorRT needs shapes that do not change, and its parser does not read the condition that a body returns.
        """
        outer = self.nodes, self.initializers, self._constants
        self.nodes, self.initializers, self._constants = [], [], {}
        trip, going, *before = (self._new("carried") for _ in range(2 + len(state)))
        after, again = step(*before), self.op("Identity", True)
        body = helper.make_graph(
            self.nodes,
            self._new("body").name,
            [_declare(trip, np.int64, ()), _declare(going, bool, ()), *(_declare(each, np.float32) for each in before)],
            [_declare(again, bool, ()), *(_declare(each, np.float32) for each in after)],
            self.initializers,
        )
        self.nodes, self.initializers, self._constants = outer
        return self.ops("Loop", len(state), self.op("Ceil", trips).cast(np.int64), None, *state, body=body)

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: dict[str, tuple[Value, Any, Any]]
    ) -> onnx.ModelProto:
        """Finish the graph. `outputs` gives each name its value, type and shape."""
        nodes = [helper.make_node("Identity", [value.name], [name], name) for name, (value, _, _) in outputs.items()]
        declared = [_declare(Value(self, name), dtype, shape) for name, (_, dtype, shape) in outputs.items()]
        graph = helper.make_graph(self.nodes + nodes, "odtk", inputs, declared, self.initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="odtk")


def _declare(value: Value, dtype: Any, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, onnx_type(dtype), shape)
