"""Tracking's speed and accuracy: python -m benchmarks.tracking [MODEL VIDEO]

Identities are scored by motmetrics on Shapely's IoU. With a model and a video, `odtk track` is timed too.
"""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import shapely

from benchmarks.timing import duration, print_table, process_seconds, processor, seconds
from benchmarks.traffic import CELL, TrafficFrame, crossings, detect, roundabouts
from odtk.detections import Detections
from odtk.geometry import to_corners
from odtk.tracking import Tally, Tracker, Tracks
from odtk.tracking.video import VideoReader

LINE_X = CELL / 2  # through the first roundabout and across the road


def follow(found: Iterable[Detections]) -> tuple[list[Tracks], Tally]:
    tracker, tally = Tracker(), Tally(lines=[(LINE_X, -CELL, LINE_X, 2 * CELL)])
    frames = [tracks for each in found if (tracks := tracker.update(each)) is not None] + tracker.finish()
    for tracks in frames:
        tally.update(tracks)
    return frames, tally


def idf1(traffic: list[TrafficFrame], frames: list[Tracks]) -> float:
    import motmetrics

    events = motmetrics.MOTAccumulator(auto_id=True)
    for truth, tracks in zip(traffic, frames, strict=True):
        a, b = shapely.polygons(to_corners(truth.boxes)), shapely.polygons(to_corners(tracks.objects.boxes))
        i, j = shapely.STRtree(b).query(a)
        shared = shapely.area(shapely.intersection(a[i], b[j]))
        iou = shared / (shapely.area(a[i]) + shapely.area(b[j]) - shared)
        distances = np.full((len(a), len(b)), np.nan)
        distances[i, j] = np.where(iou >= 0.5, 1 - iou, np.nan)
        events.update(truth.ids, tracks.ids, distances)
    return float(motmetrics.metrics.create().compute(events, metrics=["idf1"]).idf1.iloc[0])


def accuracy(
    seed: int, frames: int, pace: float = 1.0, dropped: float = 0.1, shake: float = 0.0
) -> tuple[float, int, int]:
    """IDF1, the line's miscount summed over both ways, and its true count."""
    rng = np.random.default_rng(seed)
    traffic = roundabouts(rng, 2, frames, pace)
    # Begin and end with no car astride the line, where nobody could say whether it had crossed.
    clear = [index for index, frame in enumerate(traffic) if np.abs(frame.boxes[:, 0] - LINE_X).min() > 8 * pace]
    traffic = traffic[clear[0] : clear[-1] + 1]
    expected = crossings(traffic, LINE_X)
    for frame in traffic:
        frame.boxes[:, :2] += rng.normal(0, shake, 2)
    tracks, tally = follow(detect(rng, traffic, dropped, heading=seed % 2 == 1))
    miscount = sum(abs(len(ids) - expected[way]) for way, ids in tally.lines[0].crossings.items())
    return idf1(traffic, tracks), miscount, sum(expected.values())


def _speed(count: int) -> tuple[str, str]:
    rng = np.random.default_rng(0)
    traffic = roundabouts(rng, count, 100)
    found = list(detect(rng, traffic))
    objects = np.mean([len(frame.ids) for frame in traffic])
    return f"Tracking and counting {objects:,.0f} objects", f"{duration(seconds(lambda: follow(found)) / 100)} a frame"


def _whole_command(model: str, video: str) -> tuple[str, str]:
    reader = VideoReader(video)
    frames = [(frame.time, frame.rgb.shape) for frame in reader]
    length, (height, width, _) = frames[-1][0] + 1 / reader.frame_rate, frames[-1][1]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "odtk", "track", model, video, "--output", str(Path(folder, "out.mp4"))]
        taken = process_seconds(command, at_least=1)
    work = f"`odtk track`, {length:.0f} s of {width} × {height} in {len(frames)} frames"
    return work, f"{duration(taken)}: {length / taken:.1f}× real time"


def main() -> None:
    rows = [_speed(10), _speed(100)]
    for title, options in (
        ("10% of detections dropped", {}),
        ("30% dropped", {"dropped": 0.3}),
        ("10% dropped, twice the speed", {"pace": 2.0}),
        ("10% dropped, camera shake of 3 px", {"shake": 3.0}),
    ):
        scores, miscounts, totals = zip(*(accuracy(seed, 400, **options) for seed in range(4)), strict=True)
        result = f"IDF1 {min(scores):.3f}; {sum(miscounts)} of {sum(totals):,} crossings miscounted"
        rows.append((f"Traffic, {title}", result))
    if len(sys.argv) > 1:
        rows.append(_whole_command(*sys.argv[1:]))
    print(processor())
    print_table(("Work", "Result"), rows)


if __name__ == "__main__":
    main()
