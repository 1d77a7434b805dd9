"""Tracking a whole video, with decoding, detection and writing each on a thread of its own."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np

from odtk._utils.atomic import PathLike, claimed
from odtk._utils.console import progress_bar
from odtk._utils.cpu import usable_cores
from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.inference import Detector
from odtk.spec import FALLBACK_THRESHOLD
from odtk.tracking.counting import Points, Tally
from odtk.tracking.output import check_outputs, writing_results
from odtk.tracking.tracker import Tracker, Tracks
from odtk.tracking.video import Frame, VideoReader, is_stream, prefetch_frames

logger = logging.getLogger(__name__)

_MAX_PENDING_WRITES = 4  # frames
_MAX_PATIENCE = 3600  # seconds
_NOISE_SCORE = 0.05  # detections below this are too many, and too often false, to continue a track

type DetectFunction = Callable[[np.ndarray], Detections]


@dataclass(frozen=True)
class TrackingResult:
    """What `track_video` returns."""

    frames: int
    counts: Tally
    fault: str | None  # why a part of the video could not be read; the files and the counts hold the rest


def _own_threshold(detector: Detector) -> float:
    return max(detector.spec.score_threshold, detector.runtime.min_score_threshold)


def _for_tracking(detector: Detector, tracker: Tracker) -> Detector:
    """A copy that keeps to one scale and, unless its user set its threshold, gives the boxes that continue tracks."""
    lowest = detector.runtime.min_score_threshold
    if tracker.threshold < lowest:
        raise OdtkError(
            f"{option('threshold', tracker.threshold)}: this export drops scores under {lowest:g}; "
            f"export the model again with a lower {option('score_threshold')}"
        )
    detector = detector.for_video()
    detector.scalings = Counter()
    if detector.score_threshold == _own_threshold(detector):
        detector.score_threshold = max(tracker.min_score, min(_NOISE_SCORE, tracker.threshold), lowest)
    return detector


def _track_frames(
    frames: Iterable[Frame], detector: DetectFunction, tracker: Tracker
) -> Iterator[tuple[Frame, Tracks]]:
    """Each frame with its tracks. Frames wait here for as long as the tracker delays its answer."""
    waiting: deque[Frame] = deque()
    for frame in frames:
        waiting.append(frame)
        if (tracks := tracker.update(detector(frame.rgb))) is not None:
            yield waiting.popleft(), tracks
    yield from zip(waiting, tracker.finish(), strict=True)


@contextmanager
def _leaving_a_core_for_the_encoder() -> Iterator[None]:
    """torch's threads wait for each other, so sharing a core with the encoder costs more than doing without it."""
    if (torch := sys.modules.get("torch")) is None or (threads := torch.get_num_threads()) < max(usable_cores(), 2):
        yield
        return
    torch.set_num_threads(threads - 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def track_video(
    detector: Detector | DetectFunction,
    source: PathLike,
    *,
    table: PathLike | None = None,
    video: PathLike | None = None,
    lines: Iterable[Points] = (),
    zones: Iterable[Points] = (),
    threshold: float | None = None,
    patience: float = 1.0,
    overwrite: bool = False,
    stop: Event | None = None,
) -> TrackingResult:
    """Track and count the objects in a file, a URL or standard input ("-"), and write a CSV `table` and a `video`.

    `detector` is a `Detector`, or any function from an RGB array to `Detections`. `threshold` is the score that starts
    a track, by default the model's own. `patience` is how many seconds an object may go unseen and keep its id.
    Without `overwrite`, only the results of an earlier run are replaced. Setting `stop` ends the run cleanly.
    """
    table, video = (None if path is None else Path(path) for path in (table, video))
    check_outputs(source, table, video, overwrite)
    if not 0 <= patience <= _MAX_PATIENCE:
        raise OdtkError(f"{option('patience', patience)}: must be from 0 to {_MAX_PATIENCE} seconds")
    if threshold is None and isinstance(detector, Detector):
        threshold = _own_threshold(detector)
    tally, tracker = Tally(lines, zones), Tracker(FALLBACK_THRESHOLD if threshold is None else threshold)
    if isinstance(detector, Detector):
        detector = _for_tracking(detector, tracker)

    reader = VideoReader(source)
    tracker.patience = round(patience * reader.frame_rate)
    pending_writes: deque[Future[None]] = deque()
    frame_count = 0
    with (
        claimed(*filter(None, (table, video))),
        _leaving_a_core_for_the_encoder() if video else nullcontext(),
        writing_results(table, video, reader.frame_rate, tally, keep_on_error=is_stream(source)) as write,
        ThreadPoolExecutor(1) as writer_thread,
        closing(prefetch_frames(reader, stop or Event())) as frames,
        progress_bar() as bar,
    ):
        task = bar.add_task(reader.name, total=reader.duration)
        for frame_count, (frame, tracks) in enumerate(_track_frames(frames, detector, tracker), 1):
            pending_writes.append(writer_thread.submit(write, frame, tracks))
            while pending_writes and (len(pending_writes) > _MAX_PENDING_WRITES or pending_writes[0].done()):
                pending_writes.popleft().result()
            bar.update(task, completed=frame.time, description=f"frame {frame_count:,}, {len(tracks)} in view")
        for pending in pending_writes:
            pending.result()

    if not frame_count and not (stop and stop.is_set()):
        raise OdtkError(f"{reader.name}: holds no frame that can be decoded")
    if isinstance(detector, Detector) and detector.scalings:
        logger.info(
            "Scale: " + "; ".join(f"{count:,} frame(s) {how}" for how, count in detector.scalings.most_common())
        )
    if tracker.is_losing_objects:
        logger.warning(
            f"{reader.name}: objects move too far between frames, or are detected too seldom, to be followed, so the "
            f"counts are unreliable; use a video with more than its {float(reader.frame_rate):.3g} frames a second"
        )
    return TrackingResult(frame_count, tally, reader.fault and f"{reader.name}: {reader.fault}")
