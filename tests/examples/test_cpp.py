import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest

import odtk
from odtk.deploy import export
from odtk.images import read_image, write_image
from odtk.spec import Resolution
from tests.exports import FP16, ROOT, TINY_EXPORT, assert_close, assert_same, exported, load, need, pictures, with_input

PREFIX = ROOT / ".venv-cpp"
NO_TELEMETRY = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need(shutil.which("cmake") and shutil.which("g++"), "cmake and g++")
    need((PREFIX / "installed").exists(), "ONNX Runtime's C++ library: run .ci/install-tools")
    build = tmp_path_factory.mktemp("cpp")
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={PREFIX}"], check=True)
    subprocess.run(["cmake", "--build", build, "--parallel", "2"], check=True)
    return build / "detect_onnx"


def detect(program, *arguments):
    rows = np.loadtxt(subprocess.check_output([program, *arguments], text=True, env=NO_TELEMETRY).splitlines())
    return odtk.Detections(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_it_prints_what_python_finds(program, cars, cars_model, tmp_path, tmp_path_factory, suffix):
    model, path = exported(cars_model, tmp_path_factory.getbasetemp()), tmp_path / f"cars{suffix}"
    write_image(path, read_image(pictures(cars)[0])[:300, :310])
    assert_same(detect(program, model, path), odtk.Detector.load(model)(path))


@pytest.mark.parametrize(
    "rule", [{"resize": 400, "max_size": 310}, {"resolution": Resolution(side=320, side_range=(320, 320), sharpness=0)}]
)
def test_it_scales_as_python_does(program, cars, cars_model, tmp_path, rule):
    model = export(with_input(cars_model, tmp_path / "a.pth", **rule), tmp_path / "a.onnx").path
    for zoom in (0.7, 1.7):
        write_image(path := tmp_path / "a.png", cv2.resize(read_image(pictures(cars)[0]), None, fx=zoom, fy=zoom))
        assert_close(
            detect(program, model, path, "0.05"), load(model, scaling="auto" if "resize" in rule else "fit")(path), FP16
        )


def test_an_image_that_does_not_fit_is_refused(program, tmp_path):
    write_image(tmp_path / "wide.png", np.zeros((10, 2000, 3), np.uint8))
    command = [program, TINY_EXPORT, tmp_path / "wide.png"]
    done = subprocess.run(command, capture_output=True, text=True, env=NO_TELEMETRY)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--size 10 2000" in done.stderr
