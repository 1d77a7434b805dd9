import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import odtk
from odtk.cli import main

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for tests that import ONNX Runtime themselves
DATA = Path(os.environ.get("ODTK_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def data():
    """The folder of real images and labels; `cases/` and `tools/` lie beside it."""
    if not DATA.is_dir():
        pytest.skip("set ODTK_DATA to the folder of real data")
    return DATA


@pytest.fixture
def cli(capsys):
    """Run an odtk command in this process. Returns (exit code, standard output, standard error)."""

    def run(*arguments):
        try:
            main([str(each) for each in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def cars(tmp_path_factory):
    """A small generated car park data set."""
    from odtk.scenes import car_park, write_dataset

    folder = tmp_path_factory.mktemp("cars")
    train, val = write_dataset(folder, car_park, 80, seed=0), write_dataset(folder, car_park, 8, seed=1)
    return SimpleNamespace(images=folder / "images", train=train, val=val)


@pytest.fixture(scope="session")
def cars_model(cars, tmp_path_factory):
    """A checkpoint trained briefly on `cars`, with a heading. ODTK_TEST_MODEL names a ready one, to save the time."""
    if ready := os.environ.get("ODTK_TEST_MODEL"):
        return Path(ready)
    path = tmp_path_factory.mktemp("model") / "cars.pth"
    odtk.train(path, images=cars.images, annotations=cars.train, iters=250, absolute_angle=True, device="cpu")
    return path
