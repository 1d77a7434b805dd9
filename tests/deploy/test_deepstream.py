import configparser
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import odtk
from odtk.deploy import export
from odtk.images import read_image
from odtk.inference.runtimes.onnx import open_session
from tests.exports import assert_same, need, pictures, reference, with_input

STAND_IN = Path(__file__).with_name("deepstream")


def test_the_parser_turns_real_outputs_into_the_checkpoints_boxes(cars, cars_model, tmp_path):
    need(shutil.which("g++") and shutil.which("make"), "g++ and make")
    export(cars_model, tmp_path, to="deepstream", name="cars", full_precision=True)
    config = configparser.ConfigParser()
    config.read(tmp_path / "cars.nvinfer.txt")
    given = config["property"]
    assert (given["cluster-mode"], given["maintain-aspect-ratio"], given["num-detected-classes"]) == ("4", "1", "2")
    assert (tmp_path / given["labelfile-path"]).read_text() == "car\nvan\n"

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run("make", "-f", "odtk_parser.mk", f"DEEPSTREAM={STAND_IN}", "CXXFLAGS=-Werror")
    run("g++", f"-I{STAND_IN}/sources/includes", STAND_IN / "caller.cpp", "-o", "caller", "-ldl")
    image, session = read_image(pictures(cars)[0]), open_session(tmp_path / given["onnx-file"], "cpu")
    planes = image.transpose(2, 0, 1)[None].astype(np.float32) * float(given["net-scale-factor"])
    for output, values in zip(session.get_outputs(), session.run(None, {"pixels": planes}), strict=True):
        values.tofile(tmp_path / output.name)

    def parsed(function):
        rows = np.loadtxt(run("./caller", f"./{given['custom-lib-path']}", function, "0.1").splitlines())
        return odtk.Detections(np.c_[rows[:, 2:4] + rows[:, 4:6] / 2, rows[:, 4:]], rows[:, 1], rows[:, 0].astype(int))

    wanted = reference(cars_model)(image)
    with_heading = parsed(given["parse-bbox-func-name"])
    assert_same(with_heading, wanted[wanted.scores > 0.1])
    least_turned = parsed("NvDsInferParseOdtk").boxes
    assert np.abs(least_turned[:, 4]).max() <= np.pi / 4 + 1e-5
    assert odtk.box_iou(least_turned, with_heading.boxes).diagonal().min() > 0.999


def test_a_model_of_16_bit_images_is_refused(cars_model, tmp_path):
    with pytest.raises(odtk.OdtkError, match="DeepStream gives 8-bit"):
        export(with_input(cars_model, tmp_path / "deep.pth", dtype="uint16"), tmp_path / "out", to="deepstream")
    assert not (tmp_path / "out").exists()
