"""`odtk track`."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from odtk._utils.interrupt import stop_requests
from odtk.errors import OdtkError

logger = logging.getLogger(__name__)

_INTERRUPTED = 130  # the exit code after Ctrl-C

Shapes = Annotated[list[str] | None, Parameter(consume_multiple=False, allow_leading_hyphen=True)]


def _coordinates(flag: str, text: str) -> list[float]:
    try:
        return [float(each) for each in text.replace(",", " ").split()]
    except ValueError:
        raise OdtkError(f"{flag} takes pixel coordinates with commas between them, not {text!r}") from None


def _table_and_video(outputs: list[Path]) -> tuple[Path, Path | None]:
    """Sort the values of --output. A video that is named alone gets a table beside it."""
    tables = [path for path in outputs if path.suffix.lower() == ".csv"]
    videos = [path for path in outputs if path not in tables]
    if len(tables) > 1 or len(videos) > 1 or not all(path.suffix for path in outputs):
        raise OdtkError("--output takes a .csv file, a video file such as out.mp4, or one of each")
    return tables[0] if tables else videos[0].with_suffix(".csv"), videos[0] if videos else None


def track(
    model: str,
    video: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    output: list[Path] | None = None,
    overwrite: bool = False,
    line: Shapes = None,
    zone: Shapes = None,
    threshold: float | None = None,
    patience: float = 1.0,
    scaling: Literal["auto", "fit", "pixels"] = "auto",
    resize: int | None = None,
    max_size: int | None = None,
    device: str | None = None,
    full_precision: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Follow and count the objects in a video. Writes an annotated video and a CSV of tracks.

    Parameters
    ----------
    model
        A trained or exported model.
    video
        A file, a stream's URL, or - for standard input.
    output
        A video (.mp4, .mov, .mkv), a .csv, or both. A .csv alone skips the video.
        By default NAME-tracks.mp4 and NAME-tracks.csv, in the current folder.
    overwrite
        Replace output files even if odtk did not write them.
    line
        Count crossings of the line X1,Y1,X2,Y2, in pixels. May be repeated.
    zone
        Count objects in the polygon X1,Y1,X2,Y2,X3,Y3,... or between two opposite corners. May be repeated.
    threshold
        The score that starts a track. By default, the model's own score threshold.
    patience
        Seconds that an object may go unseen and keep its id.
    scaling
        For frames of another size than the training images: fit resizes them to that size, pixels keeps the training
        scale, and auto takes whichever suits the first frames with objects.
    resize
        Scale each frame to this short side instead.
    max_size
        Limit the scaled frame's long side.
    device
        Such as cpu or cuda:1. By default, the GPU where there is one.
    full_precision
        Compute in float32 throughout.
    as_json
        Print the counts as one JSON object.
    """
    from odtk.inference import Detector
    from odtk.inference.runtimes.base import import_torch_for
    from odtk.tracking import track_video
    from odtk.tracking.output import default_stem

    lines = [_coordinates("--line", each) for each in line or ()]
    zones = [_coordinates("--zone", each) for each in zone or ()]
    table, annotated = _table_and_video(output or [Path(f"{default_stem(video)}.mp4")])
    import_torch_for(model)
    detector = Detector.load(
        model, device=device, full_precision=full_precision, scaling=scaling, resize=resize, max_size=max_size
    )
    with stop_requests() as stop:
        result = track_video(
            detector,
            video,
            table=table,
            video=annotated,
            lines=lines,
            zones=zones,
            threshold=threshold,
            patience=patience,
            overwrite=overwrite,
            stop=stop,
        )
    print(json.dumps({"frames": result.frames, **result.counts.as_dict()}) if as_json else result.counts.table())
    if result.frames:
        logger.info(f"Wrote {result.frames:,} frames to {table}{f' and {annotated}' if annotated else ''}")
    if stop.is_set():
        sys.exit(_INTERRUPTED)
    if result.fault:
        raise OdtkError(f"{result.fault}; the results hold all that could be read")
