import numpy as np
import onnx
import pytest
from onnx import TensorProto

from odtk.deploy import export
from tests.exports import FP16, INT8, assert_close, load, pictures, reference

CASES = {
    "fp16": ({"fp16": True}, FP16),
    "int8": ({"int8": True}, INT8),
    "tensorrt-fp16": ({"to": "tensorrt"}, FP16),
    "tensorrt-int8": ({"to": "tensorrt", "int8": True}, INT8),
}


@pytest.fixture(scope="module")
def files(cars, cars_model, tmp_path_factory):
    folder, calibration = tmp_path_factory.mktemp("precision"), {"calibration_images": cars.images}
    return {
        name: export(
            cars_model,
            folder / f"{name}.onnx",
            images=pictures(cars)[0],
            dynamic_batch_opts=(1, 2, 4),
            **options,
            **(calibration if "int8" in options else {}),
        ).path
        for name, (options, _) in CASES.items()
    }


def typed_graph(path):
    """The graph, and the type of each tensor in it."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), check_type=True, strict_mode=True).graph
    return graph, {each.name: each.type.tensor_type.elem_type for each in graph.value_info}


@pytest.mark.parametrize("name", CASES)
def test_each_precision_gives_the_checkpoints_boxes(files, cars, cars_model, name):
    for path in pictures(cars, 2):
        assert_close(load(files[name])(path), reference(cars_model)(path), CASES[name][1])


@pytest.mark.parametrize("name", ["fp16", "tensorrt-fp16", "tensorrt-int8"])
def test_layers_are_fp16_and_decoding_is_not(files, name):
    graph, types = typed_graph(files[name])
    assert {types[node.output[0]] for node in graph.node if node.op_type == "Conv"} == {TensorProto.FLOAT16}
    assert TensorProto.FLOAT16 not in {kind for name, kind in types.items() if name.startswith("boxes")}


def test_tensorrt_gets_symmetric_int8_on_both_inputs_of_each_sum(files):
    graph, types = typed_graph(files["tensorrt-int8"])
    producers = {node.output[0]: node.op_type for node in graph.node}
    sums = [node for node in graph.node if node.op_type == "Add" and node.name.startswith("network")]
    assert len(sums) > 5
    assert {producers[name] for node in sums for name in node.input} == {"DequantizeLinear"}
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for node in (node for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")):
        scale, zero_point = constants[node.input[1]], constants[node.input[2]]
        assert (scale > 0).all() and zero_point.dtype == np.int8 and not zero_point.any()
    assert TensorProto.UINT8 not in types.values()
