import shutil
import subprocess

import cv2
import numpy as np
import pytest

import odtk
from odtk.deploy import export
from odtk.images import read_image, write_image
from tests.exports import FP16, ROOT, assert_close, assert_same, exported, load, need, pictures, with_input

PREFIX = ROOT / ".venv-cpp"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need(shutil.which("cmake") and shutil.which("g++"), "cmake and g++")
    need((PREFIX / "installed").exists(), "ONNX Runtime's C++ library: run .ci/install-tools")
    build = tmp_path_factory.mktemp("cpp")
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={PREFIX}"], check=True)
    subprocess.run(["cmake", "--build", build, "--parallel", "2"], check=True)
    return build / "detect_onnx"


def detect(program, model, image):
    rows = np.loadtxt(subprocess.check_output([program, model, image], text=True).splitlines())
    return odtk.Detections(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_it_prints_what_python_finds(program, cars, cars_model, tmp_path, tmp_path_factory, suffix):
    model, path = exported(cars_model, tmp_path_factory.getbasetemp()), tmp_path / f"cars{suffix}"
    write_image(path, read_image(pictures(cars)[0])[:300, :310])
    assert_same(detect(program, model, path), load(model)(path))


def test_it_scales_as_python_does(program, cars, cars_model, tmp_path):
    model = export(with_input(cars_model, tmp_path / "a.pth", resize=400, max_size=310), tmp_path / "a.onnx").path
    for zoom in (0.7, 1.7):
        write_image(path := tmp_path / "a.png", cv2.resize(read_image(pictures(cars)[0]), None, fx=zoom, fy=zoom))
        assert_close(detect(program, model, path), load(model)(path), FP16)


def test_an_image_that_does_not_fit_is_refused(program, cars_model, tmp_path, tmp_path_factory):
    write_image(tmp_path / "wide.png", np.zeros((10, 2000, 3), np.uint8))
    command = [program, exported(cars_model, tmp_path_factory.getbasetemp()), tmp_path / "wide.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--size 10 2000" in done.stderr
