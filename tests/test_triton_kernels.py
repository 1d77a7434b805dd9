"""Runs the Triton kernels' tests in Triton's interpreter, which needs no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FILES = [Path(__file__).parent / name for name in ("geometry/test_gpu.py", "models/optimize/test_fuse_gpu.py")]


def test_the_kernels_pass_in_the_interpreter():
    """Triton reads this setting as it is imported, so it takes a new process."""
    if pytest.importorskip("triton").__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("the interpreter of Triton 3.6, which comes with torch 2.11, needs NumPy before 2.4")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FILES, "-k", "interpreted"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
