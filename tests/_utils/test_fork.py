"""Run as a script, this file is the program that forks: thread counts are read when the libraries are imported."""

import os
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"
PATIENCE_SECONDS = 60


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_detector_that_has_used_two_threads_works_in_a_forked_child():
    threads = {"OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2", "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run([sys.executable, __file__], env=os.environ | threads, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["child: same results", "child's exit code: 0", "parent's threads: 2 2"], done


def fork_and_detect():
    import cv2
    import numpy as np
    import torch

    import odtk
    from odtk._utils.fork import never_destroy_in_child

    cv2.setNumThreads(2)
    detector = odtk.Detector.load(STORED / "checkpoint-1.pth", device="cpu", full_precision=True)
    boxes, picture = np.random.default_rng(0).uniform(1, 100, (600, 5)), np.ones((1000, 1000, 3), np.uint8)
    sessions = []
    if onnxruntime := sys.modules.get("onnxruntime"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        sessions.append(onnxruntime.InferenceSession(STORED / "export-1.onnx", options))
        never_destroy_in_child(sessions[0])

    def work():
        found = detector(STORED / "picture.png")
        return np.r_[found.boxes.ravel(), odtk.box_iou(boxes, boxes).sum(), cv2.resize(picture, (900, 900)).sum()]

    expected = work()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about forking with threads
        child = os.fork()
    if not child:
        signal.alarm(PATIENCE_SECONDS)
        np.testing.assert_allclose(work(), expected, atol=1e-3)
        cv2.setNumThreads(1)  # joins OpenCV's threads
        print("child: same results")
        return
    print("child's exit code:", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    print("parent's threads:", torch.get_num_threads(), cv2.getNumThreads())


if __name__ == "__main__":
    with suppress(ImportError):
        import onnxruntime  # noqa: F401
    fork_and_detect()
