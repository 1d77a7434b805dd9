"""Keeping the libraries' thread pools from hanging a forked child.

A fork copies a pool's record of its threads, but not the threads. A child that waits for them waits for ever.
"""

import ctypes
import os
import sys
from functools import cache
from weakref import WeakSet

_opencv_threads: list[int] = []  # the count to restore, while a fork is under way
_pool_owners: WeakSet[object] = WeakSet()


@cache
def guard_thread_pools() -> None:
    """From now on, make torch and OpenCV safe to use in forked children. This imports neither.

    In a child, torch computes on one thread, as it does in a data loader's workers. OpenCV starts new threads.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_stop_opencv, after_in_parent=_restart_opencv, after_in_child=_set_up_child)


def never_destroy_in_child(owner: object) -> None:
    """For an object that joins its threads when it is destroyed, such as a session of ONNX Runtime."""
    guard_thread_pools()
    _pool_owners.add(owner)


def _stop_opencv() -> None:
    if cv2 := sys.modules.get("cv2"):
        _opencv_threads.append(cv2.getNumThreads())
        cv2.setNumThreads(1)


def _restart_opencv() -> None:
    if _opencv_threads:
        sys.modules["cv2"].setNumThreads(_opencv_threads.pop(0))


def _set_up_child() -> None:
    _restart_opencv()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's pool cannot be stopped and restarted
    for owner in _pool_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # a reference held by a module would go at exit
