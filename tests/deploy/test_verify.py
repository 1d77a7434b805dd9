import numpy as np
import pytest

from odtk.deploy.samples import generated_input
from odtk.deploy.verify import compare
from odtk.inference.runtimes.onnx import OnnxRuntime
from tests.exports import exported, reference


@pytest.fixture(scope="module")
def runtime(cars_model, tmp_path_factory):
    return OnnxRuntime(exported(cars_model, tmp_path_factory.getbasetemp()))


def test_a_right_export_agrees(cars_model, runtime):
    assert compare(reference(cars_model).runtime, runtime, [generated_input(runtime.info)]).ious.min() > 0.999


@pytest.mark.parametrize("error", [(30, 0, 0, 0, 0), (0, 0, 0, 0, np.pi)])
def test_moved_boxes_and_reversed_headings_do_not(runtime, error):
    def wrong(pixels, threshold):
        (found,) = runtime(pixels, threshold)
        found.boxes[:] += np.float32(error)
        return [found]

    assert compare(wrong, runtime, [generated_input(runtime.info)]).matched < 0.5
