"""Decoding frames ahead of the detector."""

from collections.abc import Generator, Iterable
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread

from odtk.tracking.video.reader import Frame

_QUEUE_FRAMES = 4
_POLL_SECONDS = 0.1  # how often `stop` is tested while a stream is silent
_JOIN_SECONDS = 1


def prefetch_frames(frames: Iterable[Frame], stop: Event) -> Generator[Frame, None, None]:
    """The same frames, decoded on another thread, until they end or `stop` is set.

    A silent stream can block that thread, so it is a daemon that may be abandoned, and not one of a pool.
    """
    queue: Queue[Frame | Exception | None] = Queue(_QUEUE_FRAMES)  # None marks the end
    abandoned = Event()

    def read() -> None:
        try:
            for frame in frames:
                queue.put(frame)
                if abandoned.is_set():
                    return
            queue.put(None)
        except Exception as error:  # raised again, unchanged, in the caller's thread
            queue.put(error)

    thread = Thread(target=read, daemon=True)
    thread.start()
    try:
        while not stop.is_set():
            try:
                item = queue.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
        with suppress(Empty):
            queue.get_nowait()  # makes room, in case the thread is waiting to put a frame
        thread.join(_JOIN_SECONDS)
