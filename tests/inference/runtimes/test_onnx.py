import json
import subprocess
import sys
from importlib.util import find_spec

import onnx
import pytest

import odtk
from odtk.images import read_image
from tests.exports import assert_same, exported, need, pictures, reference


@pytest.fixture(scope="module")
def onnx_file(cars_model, tmp_path_factory):
    return exported(cars_model, tmp_path_factory.getbasetemp())


def test_infer_runs_without_torch(onnx_file, cars, cars_model, tmp_path):
    code = "import sys; from odtk.cli import main; main(); assert not {'torch', 'onnx'} & set(sys.modules)"
    image, out = pictures(cars)[0], tmp_path / "found.json"
    subprocess.run([sys.executable, "-c", code, "infer", onnx_file, "--images", image, "--output", out], check=True)
    assert len(json.loads(out.read_text())["annotations"]) == len(reference(cars_model)(image))


def test_openvino_gives_the_same_boxes(onnx_file, cars, cars_model):
    need(find_spec("openvino"), "OpenVINO: pip install '.[openvino]'")
    images = [*pictures(cars, 2), read_image(pictures(cars)[0])[:200, :250]]
    for image, found in zip(images, odtk.Detector.load(onnx_file, device="openvino").stream(images), strict=True):
        assert_same(found, reference(cars_model)(image))


def test_a_higher_threshold_filters_and_a_lower_one_is_refused(onnx_file, cars, cars_model):
    path = pictures(cars)[0]
    wanted = reference(cars_model)(path)
    assert_same(odtk.Detector.load(onnx_file, score_threshold=0.1)(path), wanted[wanted.scores > 0.1])
    with pytest.raises(odtk.OdtkError, match=r"export it again with --score-threshold 0\.01"):
        odtk.Detector.load(onnx_file, score_threshold=0.01)(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({}, "not written by"), ({"odtk": "{"}, "damaged metadata"), ({"odtk": '{"version": 2}'}, "upgrade odtk")],
)
def test_foreign_damaged_and_newer_metadata(onnx_file, tmp_path, metadata, message):
    model = onnx.load(onnx_file)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(odtk.OdtkError, match=f"other.onnx: .*{message}"):
        odtk.Detector.load(tmp_path / "other.onnx")


def test_a_cut_off_file_and_a_wrong_device(onnx_file, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(onnx_file.read_bytes()[:5000])
    with pytest.raises(odtk.OdtkError, match=r"cut\.onnx: ONNX Runtime cannot load it"):
        odtk.Detector.load(tmp_path / "cut.onnx")
    with pytest.raises(odtk.OdtkError, match="--device tpu"):
        odtk.Detector.load(onnx_file, device="tpu")
