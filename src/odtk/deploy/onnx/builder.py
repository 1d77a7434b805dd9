"""Writing ONNX graphs as Python expressions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

OPSET = 18  # the oldest that PyTorch's exporter writes. Every TensorRT 10, and ONNX Runtime from 1.14 on, reads it
FLOAT16_QUANTISATION_OPSET = 19  # the oldest in which QuantizeLinear takes float16


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declare(name: str, dtype: Any, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    """An input or output of a graph."""
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape)


def input_name(index: int) -> str:
    """What a graph that is to be included in another calls its inputs."""
    return f"input{index}"


def as_model(graph: onnx.GraphProto, opset: int = OPSET) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    ir_version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, producer_name="odtk")


def _operator(kind: str) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: a.graph.op(kind, a, b)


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

    def max(self, axis: int | None = None) -> "Value":
        return self.graph.op("ReduceMax", self, *([] if axis is None else [[axis]]), keepdims=0)

    def topk(self, count: int) -> list["Value"]:
        """The largest values along the last axis, in order, and their indices."""
        return self.graph.ops("TopK", 2, self, [count], axis=-1)

    def gather_rows(self, indices: "Value") -> "Value":
        """(B, N, D) and (B, K) to (B, K, D)."""
        return self.graph.op("GatherND", self, indices.reshape(0, 0, 1), batch_dims=1)


class Graph:
    """Collects nodes. A Python float becomes a float32 constant, and an integer an int64 one."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scope = ""  # starts the names of new nodes, so that a profile shows the graph's stages
        self._name_counts: Counter[str] = Counter()
        self._constants: dict[tuple[object, ...], Value] = {}

    def _unique_name(self, kind: str) -> str:
        """SCOPE/KIND, then SCOPE/KIND_1 and so on. Calibration tables know tensors by these names."""
        name = f"{self.scope}/{kind}"
        self._name_counts[name] += 1
        return f"{name}_{earlier}" if (earlier := self._name_counts[name] - 1) else name

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = Value(self, self._unique_name("constant"))
            self.initializers.append(numpy_helper.from_array(array, self._constants[key].name))
        return self._constants[key]

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. None leaves an input out."""
        names = ["" if each is None else self.value(each).name for each in inputs]
        node_name = self._unique_name(kind)
        outputs = [f"{node_name}_output_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, node_name, **attributes))
        return [Value(self, name) for name in outputs]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def include(self, part: onnx.GraphProto, *inputs: Value) -> list[Value]:
        """Add a copy of a whole graph, which reads these values. Returns its outputs.

        `compose.merge_graphs` joins only finished graphs, and the decoder goes into the middle of a loop's body.
        """
        part = compose.add_prefix_graph(part, self._unique_name("part") + "/")
        actual = {formal.name: value.name for formal, value in zip(part.input, inputs, strict=True)}
        for node in part.node:
            node.input[:] = [actual.get(name, name) for name in node.input]
        self.nodes += part.node
        self.initializers += part.initializer
        return [Value(self, output.name) for output in part.output]

    def loop(self, iterations: Value, state: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
        """Replace the float32 `state` with `step(*state)`, `iterations` times, rounded up.

        TensorRT needs shapes that do not change, and its parser does not read the condition that a body returns.
        """
        outer = self.nodes, self.initializers, self._constants
        self.nodes, self.initializers, self._constants = [], [], {}
        iteration, condition, *names = (self._unique_name("carried") for _ in range(2 + len(state)))
        new_state, keep_going = step(*(Value(self, name) for name in names)), self.op("Identity", True)
        body = self.finish(
            [declare(iteration, np.int64, ()), declare(condition, bool, ()), *(declare(n, np.float32) for n in names)],
            [declare(keep_going.name, bool, ()), *(declare(each.name, np.float32) for each in new_state)],
        )
        self.nodes, self.initializers, self._constants = outer
        return self.ops("Loop", len(state), self.op("Ceil", iterations).cast(np.int64), None, *state, body=body)

    def output(self, name: str, value: Value, dtype: Any, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
        """Give a value the name and type that users will know it by."""
        self.nodes.append(helper.make_node("Cast", [value.name], [name], name, to=onnx_type(dtype)))
        return declare(name, dtype, shape)

    def finish(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, self._unique_name("graph"), inputs, outputs, self.initializers)
