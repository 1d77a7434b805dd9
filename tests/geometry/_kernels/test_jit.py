"""How the CPU kernels load, and how they behave among other threads and processes."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from odtk.geometry import box_iou, nms
from odtk.geometry._kernels import cpu_iou
from tests.geometry.samples import scattered

BOXES = scattered(np.random.default_rng(0), 800, 300)


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-B", "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_imports_only_what_a_call_needs_and_loads_from_the_cache():
    box_iou(BOXES, BOXES)
    code = """
import sys, odtk.geometry as g
boxes = g.from_corners(g.to_corners([[0, 0, 4, 2, 1]]))
print("numba" in sys.modules, round(g.box_iou(boxes, boxes)[0, 0], 9), "torch" in sys.modules)
print(len(sys.modules["odtk.geometry._kernels.cpu_iou"]._all_pairs.stats.cache_hits))
"""
    assert python(code) == ["False", "1.0", "False", "1"]


def test_the_cache_outlives_an_unwritable_package_and_notices_a_changed_helper(tmp_path):
    (tmp_path / "__pycache__").touch()  # a file in the folder's place stops even root
    helper = "from odtk.geometry._kernels.jit import inline\n@inline\ndef number(): return {}"
    (tmp_path / "user.py").write_text(
        "from odtk.geometry._kernels.jit import kernel\nfrom helper import number\n@kernel\ndef run(): return number()"
    )
    for number, hits in ((1, 0), (1, 1), (2, 0)):
        (tmp_path / "helper.py").write_text(helper.format(number))
        code = f"import sys; sys.path.append({str(tmp_path)!r})\n"
        code += "from user import run; print(run(), len(run.stats.cache_hits))"
        assert python(code, XDG_CACHE_HOME=str(tmp_path / "home"), NUMBA_CACHE_DIR="") == [str(number), str(hits)]


def work(_=None):
    return box_iou(BOXES, BOXES).sum(), nms(BOXES, BOXES[:, 0], 0.3).tolist()


@pytest.fixture
def threaded(monkeypatch):
    monkeypatch.setattr(cpu_iou, "_MAX_THREADS", 3)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)


def test_from_several_threads(threaded):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(12))) == [work()] * 12


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_in_a_child_forked_after_the_threads_have_run(threaded):
    expected = work()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work).get(timeout=60) == expected
