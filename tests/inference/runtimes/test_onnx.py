import json
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import odtk
from odtk.images import read_image
from odtk.inference.runtimes.onnx import OnnxRuntime, import_onnxruntime, open_session
from odtk.spec import Size
from tests.exports import TINY_EXPORT, assert_same, exported, load, need, pictures, reference


@pytest.fixture(scope="module")
def onnx_file(cars_model, tmp_path_factory):
    return exported(cars_model, tmp_path_factory.getbasetemp())


def test_infer_runs_without_torch_or_telemetry(onnx_file, cars, cars_model, tmp_path):
    code = """if True:
        import os, sys
        from odtk.cli import main
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        main()
        assert not {"torch", "onnx"} & set(sys.modules) and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    """
    image, out = pictures(cars)[0], tmp_path / "found.json"
    subprocess.run([sys.executable, "-c", code, "infer", onnx_file, "--images", image, "--output", out], check=True)
    assert len(json.loads(out.read_text())["annotations"]) == len(reference(cars_model)(image))


def test_openvino_gives_the_same_boxes(onnx_file, cars, cars_model):
    need(find_spec("openvino"), "OpenVINO: pip install '.[openvino]'")
    images = [*pictures(cars, 2), read_image(pictures(cars)[0])[:200, :250]]
    # Resized to the training area, the cut-out would be too wide for the export, which alone would then tile it.
    detector = load(onnx_file, device="openvino", scaling="pixels")
    for image, found in zip(images, detector.stream(images), strict=True):
        assert_same(found, reference(cars_model, scaling="pixels")(image))


@pytest.mark.parametrize("device", ["cpu", "openvino"])
@pytest.mark.parametrize(
    ("change", "message"),
    [(None, "not written by"), ({"size": [64, 32]}, "describes an input of"), ({"capacity": 7}, "and 7 boxes")],
)
def test_metadata_that_is_missing_or_of_another_graph(tmp_path, device, change, message):
    need(find_spec("openvino"), "OpenVINO: pip install '.[openvino]'")
    model = onnx.load(TINY_EXPORT)
    stored = json.loads(next(each.value for each in model.metadata_props if each.key == "odtk"))
    onnx.helper.set_model_props(model, {"odtk": json.dumps(stored | change)} if change else {})
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(odtk.OdtkError, match=f"other.onnx: .*{message}"):
        odtk.Detector.load(tmp_path / "other.onnx", device=device)


def test_smaller_images_run_at_their_own_size_whatever_their_pixels(onnx_file, cars, cars_model):
    runtime, image, shapes = OnnxRuntime(onnx_file), read_image(pictures(cars)[0]), []
    run_graph = runtime.run_graph
    runtime.run_graph = lambda inputs: shapes.append(inputs.shape[:3]) or run_graph(inputs)
    sizes = [Size(150, 200), Size(130, 210), Size(320, 320), Size(320, 160)]
    pixels = np.stack([image] * 4)
    pixels[2, 200:] = runtime.spec.input.fill  # part of the image, though it looks like padding
    found = runtime(pixels, 0.05, sizes)
    assert shapes == [(2, 224, 160), (1, 320, 320), (1, 160, 320)]
    for each, part in zip(found[1:], (image[:224, :160], pixels[2], image[:160]), strict=True):
        assert_same(each, reference(cars_model).runtime(part[None].copy(), 0.05)[0])


def test_cuda_libraries_are_loaded_before_the_session_is_made(monkeypatch):
    calls, onnxruntime = Mock(), import_onnxruntime()
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", calls.preload)
    monkeypatch.setattr(onnxruntime, "InferenceSession", calls.open)
    open_session(TINY_EXPORT)
    open_session(TINY_EXPORT, "cpu")
    assert [name for name, *_ in calls.method_calls] == ["preload", "open", "open"]
    assert calls.open.call_args_list[0].args[2][0][0] == "CUDAExecutionProvider"


def test_a_cut_off_file_and_a_wrong_device(onnx_file, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(onnx_file.read_bytes()[:5000])
    with pytest.raises(odtk.OdtkError, match=r"cut\.onnx: ONNX Runtime cannot load it"):
        odtk.Detector.load(tmp_path / "cut.onnx")
    with pytest.raises(odtk.OdtkError, match="device='tpu'"):
        odtk.Detector.load(onnx_file, device="tpu")
