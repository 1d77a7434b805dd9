import os
from pathlib import Path

import pytest

from odtk.cli import main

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
