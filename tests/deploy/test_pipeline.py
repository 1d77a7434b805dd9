import json

import numpy as np
import onnx
import pytest

import odtk
from odtk.deploy import export
from odtk.images import read_image
from odtk.inference.runtimes.base import CapacityReached
from odtk.inference.runtimes.onnx import OnnxRuntime
from tests.exports import INT8, assert_close, assert_same, exported, load, pictures, reference, with_input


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
        "pixels": ["batch", 320, 320, 3],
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
        assert_same(each, reference(cars_model).runtime(image[None], 0.05)[0])
    assert found[0].heading
    assert not len(blank[blank.scores > 0.2])


def test_an_image_is_scaled_as_in_training_and_never_stretched(cars, cars_model, tmp_path):
    model = with_input(cars_model, tmp_path / "half.pth", scale=0.5)
    image = read_image(pictures(cars)[0])[:192].repeat(2, 0).repeat(2, 1)
    export(model, tmp_path / "half.onnx", size=[352, 384])
    assert_same(load(tmp_path / "half.onnx")(image), reference(model)(image))


def test_an_image_past_the_capacity_is_reported_and_then_run_in_tiles(cars, cars_model, tmp_path):
    path = pictures(cars)[0]
    wanted = reference(cars_model)(path)
    detector = load(export(cars_model, tmp_path / "small.onnx", max_objects=len(wanted) - 3).path)
    with pytest.raises(CapacityReached):
        detector.runtime(read_image(path)[None], 0.05)
    found = detector(path)
    confident = wanted[wanted.scores > np.median(wanted.scores)]
    assert np.mean(odtk.box_iou(confident.boxes, found.boxes).max(1) > INT8.iou) > 0.9
    # Above a threshold that leaves room, nothing is missing.
    threshold = float(np.mean(wanted.scores[19:21]))
    assert_same(detector.runtime(read_image(path)[None], threshold)[0], wanted[:20])


def shifted(found):
    found.boxes[:, 0] += 1
    return found


def with_swapped_sides(found):
    found.boxes[:, 2:4] = found.boxes[:, [3, 2]]
    return found


def reversed_headings(found):
    found.boxes[:, 4] += np.pi
    return found


@pytest.mark.parametrize(
    "spoil",
    [
        shifted,
        with_swapped_sides,
        reversed_headings,
        lambda found: found[found.labels == 0],
        lambda found: found[found.scores > 0.1],
    ],
)
def test_the_most_lenient_check_of_these_tests_catches_a_wrong_export(cars, cars_model, spoil):
    found, wanted = (reference(cars_model)(pictures(cars)[0]) for _ in range(2))
    assert_close(found, wanted, INT8)
    with pytest.raises(AssertionError):
        assert_close(spoil(found), wanted, INT8)
