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
from tests.exports import (
    TINY_CHECKPOINT,
    TINY_EXPORT,
    assert_same,
    contents,
    fill_disk_at,
    need,
    pictures,
    reference,
    with_input,
)

STAND_IN = Path(__file__).with_name("deepstream")


def test_the_parser_turns_real_outputs_into_the_checkpoints_boxes(cars, cars_model, tmp_path):
    need(shutil.which("g++") and shutil.which("make"), "g++ and make")
    export(cars_model, tmp_path, to="deepstream", name="cars", size=320, full_precision=True)
    config = configparser.ConfigParser()
    config.read(tmp_path / "cars.nvinfer.txt")
    given = config["property"]
    assert (given["cluster-mode"], given["maintain-aspect-ratio"], given["num-detected-classes"]) == ("4", "1", "2")
    assert given["crop-objects-to-roi-boundary"] == "1"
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
    least_rotated = parsed("NvDsInferParseOdtk").boxes
    assert np.abs(least_rotated[:, 4]).max() <= np.pi / 4 + 1e-5
    assert odtk.box_iou(least_rotated, with_heading.boxes).diagonal().min() > 0.999


def test_a_model_of_16_bit_images_is_refused(tmp_path):
    with pytest.raises(odtk.OdtkError, match="DeepStream gives 8-bit"):
        export(with_input(TINY_CHECKPOINT, tmp_path / "deep.pth", dtype="uint16"), tmp_path / "out", to="deepstream")
    assert not (tmp_path / "out").exists()


def export_tiny(folder, size=64):
    return export(TINY_CHECKPOINT, folder, to="deepstream", name="model", size=size)


@pytest.mark.parametrize("taken", ["model.onnx", "model.nvinfer.txt", "model.labels.txt", "odtk_parser.cpp"])
def test_the_users_files_are_kept_and_so_is_an_export_for_another_target(tmp_path, taken):
    content = TINY_EXPORT.read_bytes() if taken.endswith("onnx") else b"mine"
    (tmp_path / taken).write_bytes(content)
    with pytest.raises(odtk.OdtkError, match=f"{taken}: exists"):
        export_tiny(tmp_path)
    assert contents(tmp_path) == {Path(taken): content}


def test_a_second_export_replaces_the_first_whole_or_not_at_all(tmp_path, monkeypatch):
    export_tiny(tmp_path / "out")
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        fill_disk_at(patch, ".mk")
        for folder in ("out", "new"):
            with pytest.raises(odtk.OdtkError, match="No space left"):
                export_tiny(tmp_path / folder, size=96)
    assert contents(tmp_path) == before
    assert export_tiny(tmp_path / "out", size=96).info.size == (96, 96)
