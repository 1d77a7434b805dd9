from importlib.util import find_spec

import numpy as np
import pytest
import torch

import odtk
from odtk.deploy import export
from odtk.images import read_image
from odtk.inference.runtimes import tensorrt as tensorrt_runtime
from odtk.inference.runtimes.tensorrt import TensorRTRuntime, engine_info
from tests.exports import assert_alike, exported, need_tensorrt, pictures, reference

PRECISIONS = ["fp32", "fp16", "int8"]


def build(cars, cars_model, path, precision, **options):
    need_tensorrt()
    flags = {"fp32": {"full_precision": True}, "int8": {"int8": True, "calibration_images": cars.images}}
    return export(cars_model, path, **flags.get(precision, {}), **{"dynamic_batch_opts": (1, 2, 4), **options})


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision_builds_and_keeps_its_metadata(cars, cars_model, tmp_path, precision):
    done = build(cars, cars_model, tmp_path / "engine.plan", precision)
    info = engine_info(done.path.read_bytes(), done.path)
    assert (info.precision, info.max_batch, info.spec) == (precision, 4, reference(cars_model).spec)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_graph_of_an_engine_gives_the_checkpoints_boxes(cars, cars_model, tmp_path, precision):
    done = build(cars, cars_model, tmp_path / "graph.onnx", precision, to="tensorrt")
    path = pictures(cars)[0]
    assert_alike(odtk.Detector.load(done.path)(path), reference(cars_model)(path), 0.8)


def test_the_ordinary_onnx_file_builds_too_and_goes_to_triton(cars_model, tmp_path, tmp_path_factory):
    need_tensorrt()
    plan = export(exported(cars_model, tmp_path_factory.getbasetemp()), tmp_path / "cars.engine").path
    export(plan, tmp_path / "models", to="triton")
    assert (tmp_path / "models/cars_network/1/model.plan").read_bytes() == plan.read_bytes()
    assert 'backend: "tensorrt"' in (tmp_path / "models/cars_network/config.pbtxt").read_text()


def test_what_is_missing_is_named(cars_model, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for present, message in [((), "pip install tensorrt"), (("tensorrt",), "only on an NVIDIA GPU")]:
        monkeypatch.setattr(tensorrt_runtime, "find_spec", present.__contains__)
        with pytest.raises(odtk.OdtkError, match=message):
            export(cars_model, tmp_path / "engine.plan")
    info = odtk.Detector.load(exported(cars_model, tmp_path_factory.getbasetemp())).runtime.info
    for content, message in [(tensorrt_runtime.engine_name(info), "needs an NVIDIA GPU"), ("?", "not written by")]:
        (tmp_path / "engine.plan").write_text(content)
        with pytest.raises(odtk.OdtkError, match=message):
            odtk.Detector.load(tmp_path / "engine.plan")


@pytest.fixture
def supported_gpu():
    if not find_spec("tensorrt") and torch.cuda.get_device_capability()[0] == 9:
        pytest.skip("TensorRT-RTX refuses Hopper GPUs; install tensorrt")


@pytest.mark.gpu
@pytest.mark.usefixtures("supported_gpu")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_engine_gives_the_checkpoints_boxes_in_any_batch(cars, cars_model, tmp_path, precision):
    runtime = TensorRTRuntime(
        build(cars, cars_model, tmp_path / "a.plan", precision, dynamic_batch_opts=(2, 2, 4)).path
    )
    images = [read_image(path) for path in pictures(cars, 5)]
    for image, found in zip(images, runtime(np.stack(images), 0.05), strict=True):
        assert_alike(found, reference(cars_model)(image), {"fp32": 0.99, "fp16": 0.95, "int8": 0.8}[precision])
    (blank,) = runtime(np.full_like(images[0], 90)[None], 0.2)
    assert not len(blank)


@pytest.mark.gpu
@pytest.mark.usefixtures("supported_gpu")
def test_an_engine_handles_hundreds_of_objects(cars, cars_model, tmp_path):
    detector = odtk.Detector.load(build(cars, cars_model, tmp_path / "a.plan", "fp32", size=960).path)
    image = np.block([[[read_image(path)] for path in row] for row in np.reshape(pictures(cars, 9), (3, 3))])
    found, wanted = detector(image), reference(cars_model)(image)
    assert len(found) == pytest.approx(len(wanted), rel=0.02)
    assert_alike(found, wanted, 0.99)
