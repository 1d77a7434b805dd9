import json

import numpy as np
import onnx
import pytest
import torch

import odtk
from odtk.deploy import export
from odtk.deploy.comparison import compare, generated_frame
from odtk.detections import Category
from odtk.images import read_image
from odtk.inference.runtimes.base import CapacityReached
from odtk.inference.runtimes.onnx import OnnxRuntime
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.models.checkpoint import Checkpoint, save_checkpoint
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import list_steps
from odtk.spec import AnchorSpec, InputSpec, ModelSpec
from tests.exports import assert_alike, assert_same, exported, pictures, reference, with_input


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def test_the_file_is_one_standard_graph_that_describes_itself(cars_model, tmp_path_factory):
    model = onnx.load(exported(cars_model, tmp_path_factory.getbasetemp()))
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in nodes(model.graph)} == {""}
    shapes = {
        each.name: [side.dim_param or side.dim_value for side in each.type.tensor_type.shape.dim]
        for each in (*model.graph.input, *model.graph.output)
    }
    assert shapes == {
        "pixels": ["batch", *reference(cars_model).spec.input.height_width, 3],
        "boxes": ["batch", 1000, 5],
        "scores": ["batch", 1000],
        "labels": ["batch", 1000],
        "count": ["batch", 1],
        "overflow": ["batch", 1],
    }
    metadata = {each.key: each.value for each in model.metadata_props}
    assert json.loads(metadata["names"]) == ["car", "van"]
    assert "(cx, cy, w, h, theta)" in metadata["boxes"]


def test_fp32_gives_the_checkpoints_boxes_and_headings_in_any_batch(cars, cars_model, tmp_path_factory):
    runtime = OnnxRuntime(exported(cars_model, tmp_path_factory.getbasetemp()))
    images = [read_image(path) for path in pictures(cars)]
    *found, blank = runtime(np.stack([*images, np.full_like(images[0], 90)]), 0.05)
    for image, each in zip(images, found, strict=True):
        assert_same(each, reference(cars_model)(image))
    assert found[0].heading
    assert not len(blank[blank.scores > 0.2])


def test_an_image_is_scaled_as_in_training_and_never_stretched(cars, cars_model, tmp_path):
    model = with_input(cars_model, tmp_path / "half.pth", scale=0.5)
    image = read_image(pictures(cars)[0])[:192].repeat(2, 0).repeat(2, 1)
    export(model, tmp_path / "half.onnx", size=[352, 384])
    assert_same(odtk.Detector.load(tmp_path / "half.onnx")(image), reference(model)(image))


def test_smaller_images_give_the_checkpoints_boxes_at_their_own_cost(cars, cars_model, tmp_path_factory):
    detector = odtk.Detector.load(exported(cars_model, tmp_path_factory.getbasetemp()), batch=4)
    image, shapes, outputs = read_image(pictures(cars)[0]), [], detector.runtime.outputs
    detector.runtime.outputs = lambda inputs: shapes.append(inputs.shape[:3]) or outputs(inputs)
    images = [image[:200, :150], image[:210, :130], image, image[:160]]
    for each, found in zip(images, detector.stream(images), strict=True):
        assert_same(found, reference(cars_model)(each))
    assert shapes == [(2, 224, 160), (1, 320, 320), (1, 160, 320)]


def test_a_frame_past_the_capacity_is_reported_and_then_run_in_pieces(cars, cars_model, tmp_path):
    path = pictures(cars)[0]
    wanted = reference(cars_model)(path)
    detector = odtk.Detector.load(export(cars_model, tmp_path / "small.onnx", max_objects=len(wanted) - 3).path)
    with pytest.raises(CapacityReached):
        detector.runtime(read_image(path)[None], 0.05)
    assert_alike(detector(path), wanted, iou=0.7)


def test_fp16_keeps_decoding_in_fp32(cars, cars_model, tmp_path):
    done = export(cars_model, tmp_path / "half.onnx", fp16=True, images=cars.images)
    graph = onnx.load(done.path).graph
    types = {each.name: each.data_type for each in graph.initializer}
    assert {types[node.input[1]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
    assert onnx.TensorProto.FLOAT16 not in {kind for name, kind in types.items() if name.startswith("boxes")}
    assert done.agreement.matched > 0.98
    assert np.median(done.agreement.ious) > 0.99


def test_int8_is_close_and_its_table_gives_the_same_file(cars, cars_model, tmp_path):
    table = tmp_path / "ranges.json"
    options = {"int8": True, "calibration_table": table}
    done = export(cars_model, tmp_path / "a.onnx", calibration_images=cars.images, calibration_batches=1, **options)
    assert {"QuantizeLinear", "DequantizeLinear"} <= {node.op_type for node in onnx.load(done.path).graph.node}
    assert done.agreement.matched > 0.9
    assert_alike(odtk.Detector.load(done.path)(pictures(cars)[0]), reference(cars_model)(pictures(cars)[0]), 0.8)
    assert export(cars_model, tmp_path / "b.onnx", **options).path.read_bytes() == done.path.read_bytes()

    for text, message in [
        (json.dumps(json.loads(table.read_text()) | {"weights": "0"}), "made for other weights"),
        ("TRT-8001-EntropyCalibration2\ninput_1: 3caa54fc\n", "TensorRT's own cannot be reused"),
    ]:
        table.write_text(text)
        with pytest.raises(odtk.OdtkError, match=message):
            export(cars_model, tmp_path / "b.onnx", **options)
        assert table.read_text() == text


def untrained(path, arch, backbone, rotated, given):
    """Random layers, with batch norm fitted to noise, and one image of that noise."""
    torch.manual_seed(0)
    anchors = AnchorSpec() if arch == "retinanet" else None
    spec = ModelSpec(arch, (backbone,), (Category(1, "a"), Category(2, "b")), given, rotated, anchors=anchors)
    network = Network(spec, build_body(spec)).requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    pixels = torch.randn(2, *given.size, given.bands) * torch.tensor(given.std) + torch.tensor(given.mean)
    network.train()(pixels)
    body = network.eval().body
    checkpoint = Checkpoint(spec, body.state_dict(), list_steps(body))
    save_checkpoint(checkpoint, path)
    return checkpoint, pixels[:1].clip(0, 255 if given.dtype == "uint8" else None).numpy().astype(given.dtype)


RGB = InputSpec((128, 128), multiple=128)


@pytest.mark.parametrize(
    ("arch", "backbone", "rotated", "given"),
    [
        ("retinanet", "MobileNetV2FPN", True, RGB),
        ("retinanet", "ResNet18FPN", False, RGB),
        (
            "small",
            "mobilenetv3_small_100",
            False,
            InputSpec((96, 128), dtype="uint16", mean=(900.0,) * 5, std=(200.0,) * 5),
        ),
    ],
)
def test_other_models_export(tmp_path, arch, backbone, rotated, given):
    checkpoint, pixels = untrained(tmp_path / "model.pth", arch, backbone, rotated, given)
    best = checkpoint.network()(torch.from_numpy(pixels)).logits.flatten().topk(200).values.sigmoid()
    gaps = best[99:-1] - best[100:]
    threshold = float(best[100 + gaps.argmax()] + gaps.max() / 2)
    done = export(tmp_path / "model.pth", tmp_path / "model.onnx", size=given.size, score_threshold=threshold)
    (found,), (wanted,) = (
        OnnxRuntime(done.path)(pixels, threshold),
        TorchRuntime(checkpoint, "cpu", True)(pixels, threshold),
    )
    assert_same(found, wanted)
    assert found.boxes[:, 4].any() == rotated


def test_the_comparison_notices_wrong_boxes(cars_model, tmp_path_factory):
    runtime = OnnxRuntime(exported(cars_model, tmp_path_factory.getbasetemp()))
    frames = [generated_frame(runtime.info)]
    assert compare(reference(cars_model).runtime, runtime, frames).ious.min() > 0.999
    mirrored = compare(lambda pixels, threshold: runtime(pixels[:, ::-1], threshold), runtime, frames)
    assert mirrored.matched < 0.5
