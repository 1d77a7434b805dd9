"""Decoding, detection and writing, each on a thread of its own."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, Queue
from threading import Event, Thread

import numpy as np

from odtk._utils.atomic import PathLike, check_replaceable, claimed
from odtk._utils.console import progress_bar
from odtk._utils.cpu import usable_cores
from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.tracking.counting import Points, Tally
from odtk.tracking.outputs import Outputs, holds_tracks
from odtk.tracking.tracker import Tracker, Tracks
from odtk.tracking.video import CONTAINERS, Frame, VideoReader

_BACKLOG = 4  # frames that may wait between two stages


@dataclass(frozen=True)
class Summary:
    """What became of a video."""

    frames: int
    counts: Tally
    fault: str | None  # why some of it could not be read; the files and counts hold the rest


def _read_prefetch(frames: Iterable[Frame], stop: Event) -> Generator[Frame, None, None]:
    """Decode on a thread that can be left behind, since a silent stream may block it."""
    queue: Queue[Frame | Exception | None] = Queue(_BACKLOG)
    left = Event()

    def read() -> None:
        try:
            for frame in frames:
                queue.put(frame)
                if left.is_set():
                    return
            queue.put(None)
        except Exception as error:
            queue.put(error)

    thread = Thread(target=read, daemon=True)
    thread.start()
    try:
        while not stop.is_set():
            try:
                item = queue.get(timeout=0.1)
            except Empty:
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        left.set()
        with suppress(Empty):
            queue.get_nowait()
        thread.join(1)


def _tracked(
    frames: Iterable[Frame], detector: Callable[[np.ndarray], Detections], tracker: Tracker
) -> Iterator[tuple[Frame, Tracks]]:
    held: deque[Frame] = deque()
    for frame in frames:
        held.append(frame)
        if (tracks := tracker.update(detector(frame.rgb))) is not None:
            yield held.popleft(), tracks
    yield from zip(held, tracker.finish(), strict=True)


@contextmanager
def _leaving_a_core() -> Iterator[None]:
    """torch's threads wait for each other, so sharing a core with the encoder costs more than doing without it."""
    if (torch := sys.modules.get("torch")) is None or (threads := torch.get_num_threads()) < max(usable_cores(), 2):
        yield
        return
    torch.set_num_threads(threads - 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _check_outputs(source: PathLike, table: Path | None, video: Path | None) -> None:
    if video and video.suffix.lower() not in CONTAINERS:
        raise OdtkError(f"{video}: the annotated video's name must end in one of {', '.join(CONTAINERS)}")
    for path in filter(None, (table, video)):
        if path.exists() and Path(source).exists() and path.samefile(source):
            raise OdtkError(f"{path}: is the video being read; give the output another name")
        check_replaceable(path)
    if table and table.exists() and not holds_tracks(table):
        raise OdtkError(f"{table}: exists and is not a table of tracks; give the output another name")


def track_video(
    detector: Callable[[np.ndarray], Detections],
    source: PathLike,
    *,
    table: PathLike | None = None,
    video: PathLike | None = None,
    lines: Iterable[Points] = (),
    zones: Iterable[Points] = (),
    threshold: float | None = None,
    patience: float = 1.0,
    stop: Event | None = None,
) -> Summary:
    """Track and count the objects in a file, a URL or standard input ("-"), writing a CSV `table` and a `video`.

    `threshold` is the score that starts a track: by default the one that did best in the model's validation.
    `patience` is how many seconds an object may go unseen and keep its id. Setting `stop` ends the run cleanly.
    """
    table, video = (None if path is None else Path(path) for path in (table, video))
    _check_outputs(source, table, video)
    if not 0 <= patience <= 3600:
        raise OdtkError(f"patience must be from 0 to 3600 seconds, not {patience}")
    if threshold is None:
        threshold = detector.spec.score_threshold if hasattr(detector, "spec") else 0.3
    tally, reader = Tally(lines, zones), VideoReader(source)
    tracker = Tracker(threshold, round(patience * reader.rate))
    pending: deque[Future[None]] = deque()
    count = 0
    with (
        claimed(*filter(None, (table, video))),
        _leaving_a_core() if video else nullcontext(),
        Outputs(table, video, reader.rate, tally) as outputs,
        ThreadPoolExecutor(1) as writer,
        closing(_read_prefetch(reader, stop or Event())) as frames,
        progress_bar() as bar,
    ):
        task = bar.add_task(reader.name, total=reader.seconds)
        for count, (frame, tracks) in enumerate(_tracked(frames, detector, tracker), 1):
            pending.append(writer.submit(outputs.write, frame, tracks))
            while pending and (len(pending) > _BACKLOG or pending[0].done()):
                pending.popleft().result()
            bar.update(task, completed=frame.time, description=f"frame {count:,}, {len(tracks)} in view")
        for write in pending:
            write.result()
    if not count and not (stop and stop.is_set()):
        raise OdtkError(f"{reader.name}: holds no frame that can be decoded")
    return Summary(count, tally, reader.fault and f"{reader.name}: {reader.fault}")
