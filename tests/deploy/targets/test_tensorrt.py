from importlib.util import find_spec

import numpy as np
import pytest
import torch

import odtk
from odtk.deploy import export
from odtk.images import read_image
from odtk.inference.runtimes import tensorrt as tensorrt_runtime
from odtk.inference.runtimes.tensorrt import TensorRTRuntime, engine_info
from tests.exports import FP16, INT8, assert_close, exported, load, need_tensorrt, pictures, reference

PRECISIONS = ["fp32", "fp16", "int8"]


def build(cars, cars_model, path, precision, **options):
    need_tensorrt()
    flags = {"fp32": {"full_precision": True}, "int8": {"int8": True, "calibration_images": cars.images}}
    return export(cars_model, path, **flags.get(precision, {}), **{"dynamic_batch_opts": (1, 2, 4), **options})


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_builds_and_keeps_its_metadata(cars, cars_model, tmp_path, precision):
    done = build(cars, cars_model, tmp_path / "engine.plan", precision, dynamic_batch_opts=(2, 2, 4))
    info = engine_info(done.path.read_bytes(), done.path)
    assert (info.precision, info.min_batch, info.max_batch) == (precision, 2, 4)
    assert info.spec == reference(cars_model).runtime.spec


def test_the_ordinary_onnx_file_builds_and_tritons_engine_takes_single_images(cars_model, tmp_path, tmp_path_factory):
    need_tensorrt()
    model = exported(cars_model, tmp_path_factory.getbasetemp())
    done = export(model, tmp_path / "first", to="triton", backend="tensorrt", dynamic_batch_opts=(2, 2, 4))
    assert (done.info.min_batch, done.info.max_batch) == (1, 4)
    engine = tmp_path / "first/cars_network/1/model.plan"
    export(engine, tmp_path / "second", to="triton", backend="python", name="cars")
    assert (tmp_path / "second/cars_network/1/model.plan").read_bytes() == engine.read_bytes()
    assert 'backend: "tensorrt"' in (tmp_path / "first/cars_network/config.pbtxt").read_text()
    package = (tmp_path / "second/cars/requirements.txt").read_text().splitlines()[-2]
    assert package == done.info.builder.replace("_", "-").replace(" ", "==")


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
        assert_close(found, reference(cars_model)(image), INT8 if precision == "int8" else FP16)
    (blank,) = runtime(np.full_like(images[0], 90)[None], 0.2)
    assert not len(blank)


@pytest.mark.gpu
@pytest.mark.usefixtures("supported_gpu")
def test_an_engine_handles_hundreds_of_objects(cars, cars_model, tmp_path):
    runtime = load(build(cars, cars_model, tmp_path / "a.plan", "fp32", size=960).path).runtime
    image = np.block([[[read_image(path)] for path in row] for row in np.reshape(pictures(cars, 9), (3, 3))])
    assert_close(runtime(image[None], 0.05)[0], reference(cars_model).runtime(image[None], 0.05)[0], FP16)
