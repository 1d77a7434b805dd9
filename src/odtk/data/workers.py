"""Processes that draw batches for the loader.

They are new interpreters that never import torch. torch's DataLoader would either fork a process that has threads,
which can deadlock, or give every worker its own torch and its own copy of the decoded images and have it run the user's
script again. These workers map one copy of the labels and images.
"""

import mmap
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO

import cv2
import numpy as np

from odtk.data.batch import Batch, BatchMaker
from odtk.data.cache import ImageCache
from odtk.data.mixup import Pixels
from odtk.errors import OdtkError

SUPPORTED = os.name == "posix"  # the workers inherit open files

_ALIGNMENT = 64  # bytes
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")

type Allocate = Callable[[tuple[int, ...], np.dtype], Pixels]


class Worker:
    """One process, which draws one batch at a time. It ends when its socket closes, as when its parent is killed."""

    def __init__(self, shared: IO[bytes]) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # whatever default timeout the program has set
        self._messages = Connection(os.dup(self._socket.fileno()))
        with theirs:
            theirs.setblocking(True)
            files = theirs.fileno(), shared.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve{files}"],
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the training loop, which saves and then stops
            )

    def draw(self, stage: int, iteration: int, allocate: Allocate) -> Batch:
        """Have the worker draw a batch, and receive its pixels into the array that `allocate` gives."""
        try:
            self._messages.send((stage, iteration))
            reply = self._messages.recv()
            if isinstance(reply, OdtkError):
                raise reply
            shape, dtype, objects = reply
            pixels = allocate(shape, dtype)
            remaining = np.asarray(pixels).data.cast("B")
            while remaining:  # one long call, during which the training loop has the GIL
                if not (received := self._socket.recv_into(remaining, 0, socket.MSG_WAITALL)):
                    raise EOFError
                remaining = remaining[received:]
        except (EOFError, ConnectionError):
            code = self.process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            raise OdtkError(f"a worker that prepares training samples {how}") from None
        return Batch(pixels, objects)

    def kill(self) -> None:
        """End the process, and with it any call of `draw`."""
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self._messages.close()
        self._socket.close()


def start_workers(count: int, makers: Sequence[BatchMaker], cache: ImageCache) -> list[Worker]:
    """Start workers for these stages of training. The images in `cache` move to memory that they all map."""
    # Unlike /dev/shm, which is small in a container, this file has no limit of its own.
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("odtk-images"), "w+b") if in_memory else tempfile.TemporaryFile() as shared:
        cache.free_bytes //= count  # what is left is divided, since each worker fills its part for itself
        arrays: deque[pickle.PickleBuffer] = deque()
        pickled = pickle.dumps((makers, cache), protocol=5, buffer_callback=arrays.append)
        cache.in_memory.clear()
        spans = []
        while arrays:  # each image is freed once it is written, so none is held twice
            start = shared.seek(-shared.tell() % _ALIGNMENT, os.SEEK_CUR)
            spans.append(slice(start, start + shared.write(arrays.popleft().raw())))
        index_start = shared.tell()
        pickle.dump((pickled, spans), shared)
        shared.write(index_start.to_bytes(8))
        shared.flush()
        return [Worker(shared) for _ in range(count)]


def serve(socket_file: int, shared_file: int) -> None:
    """A worker's whole life. The arguments are file descriptors."""
    cv2.setNumThreads(0)
    shared = memoryview(mmap.mmap(shared_file, 0, access=mmap.ACCESS_COPY))
    pickled, spans = pickle.loads(shared[int.from_bytes(shared[-8:]) :])
    makers, cache = pickle.loads(pickled, buffers=[shared[span] for span in spans])
    with (
        Connection(os.dup(socket_file)) as messages,
        socket.socket(fileno=socket_file) as parent,
        suppress(EOFError, ConnectionError),  # the parent has ended
    ):
        while True:
            stage, iteration = messages.recv()
            try:
                pixels, objects = makers[stage].draw(iteration, cache)
            except OdtkError as error:
                messages.send(error)
                continue
            messages.send((pixels.shape, pixels.dtype, objects))
            parent.sendall(pixels.data.cast("B"))
