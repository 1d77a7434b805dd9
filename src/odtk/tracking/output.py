"""The files of a tracking run: what they are called, which they may replace, and how they appear."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

from odtk._utils.atomic import PathLike, check_replaceable, replacing, writing
from odtk.errors import OdtkError, option
from odtk.spec import Size
from odtk.tracking.annotate import annotate
from odtk.tracking.counting import Tally
from odtk.tracking.table import TableWriter, is_track_table
from odtk.tracking.tracker import Tracks
from odtk.tracking.video import VIDEO_SUFFIXES, Frame, VideoWriter, is_annotated_video, is_stream

logger = logging.getLogger(__name__)


def default_stem(source: PathLike) -> str:
    """What to call a video's results. A stream cannot be read again, so its results never take an earlier name."""
    return time.strftime("stream-%Y%m%d-%H%M%S-tracks") if is_stream(source) else f"{Path(source).stem}-tracks"


def check_outputs(source: PathLike, table: Path | None, video: Path | None, overwrite: bool) -> None:
    """Refuse to replace the source and, without `overwrite`, any file but an earlier run's."""
    if video and video.suffix.lower() not in VIDEO_SUFFIXES:
        raise OdtkError(f"{video}: the annotated video's name must end in one of {', '.join(VIDEO_SUFFIXES)}")
    if table and video and table.resolve() == video.resolve():
        raise OdtkError(f"{video}: cannot be both the table and the annotated video")
    for path, is_ours, kind in (
        (table, is_track_table, "a table of tracks"),
        (video, is_annotated_video, "a video that odtk wrote"),
    ):
        if path is None:
            continue
        check_replaceable(path)
        if not path.exists():
            continue
        if not is_stream(source) and path.samefile(source):
            raise OdtkError(f"{path}: is the video being read; give the output another name")
        if not overwrite and path.stat().st_size and not is_ours(path):
            advice = f"give the output another name, or pass {option('overwrite', True)} to replace it"
            raise OdtkError(f"{path}: exists and is not {kind}; {advice}")


class _Discard(Exception):
    """Raised within `replacing` to make it delete its scratch file."""


class _FrameWriter:
    """Counts each frame, and writes it to scratch files, which are opened at the first frame."""

    def __init__(self, table: Path | None, video: Path | None, frame_rate: Fraction, tally: Tally) -> None:
        self._table, self._video, self._frame_rate, self._tally = table, video, frame_rate, tally
        self.scratch_files = ExitStack()  # closing this gives them their names
        self.open_files = ExitStack()
        self.frames_written = 0

    def _open(self, size: Size) -> None:
        if self._table:
            scratch = self.scratch_files.enter_context(replacing(self._table))
            with writing(self._table):
                self._table_writer = TableWriter(scratch)
            self.open_files.callback(_close, self._table_writer, self._table)
        if self._video:
            scratch = self.scratch_files.enter_context(replacing(self._video))
            with writing(self._video):
                self._video_writer = VideoWriter(scratch, self._frame_rate, height=size.height, width=size.width)
            self.open_files.callback(_close, self._video_writer, self._video)

    def write(self, frame: Frame, tracks: Tracks) -> None:
        if tracks.frame != self.frames_written:
            return  # an earlier frame failed while this one was waiting, and the files must have no gap
        if tracks.frame == 0:
            self._open(Size.of(frame.rgb))
        self._tally.update(tracks)
        if self._table:
            with writing(self._table):
                self._table_writer.write(tracks, frame.time)
        if self._video:
            picture = annotate(frame.rgb, tracks, self._tally)
            with writing(self._video):
                self._video_writer.write(Frame(frame.time, picture))
        self.frames_written += 1


def _close(writer: TableWriter | VideoWriter, path: Path) -> None:
    with writing(path):
        writer.close()


@contextmanager
def writing_results(
    table: Path | None, video: Path | None, frame_rate: Fraction, tally: Tally, *, keep_on_error: bool
) -> Iterator[Callable[[Frame, Tracks], None]]:
    """Yield a function that counts and writes one frame. The files take their names when the block ends.

    Ctrl-C keeps the frames so far. So does an error if `keep_on_error` is set, as it is for a stream, whose frames
    cannot be read again. Otherwise an error leaves the results of an earlier run as they were.
    """
    writer = _FrameWriter(table, video, frame_rate, tally)
    try:
        yield writer.write
        writer.open_files.close()
    except BaseException as error:
        with suppress(OdtkError):  # on a full disk closing fails too, but it is the first error that tells why
            writer.open_files.close()
        if writer.frames_written and (keep_on_error or isinstance(error, KeyboardInterrupt)):
            writer.scratch_files.close()
            if paths := [str(path) for path in (table, video) if path]:
                logger.warning(f"Kept the first {writer.frames_written:,} frames in {' and '.join(paths)}")
        else:
            # `replacing` must not see the error itself: it would report a detector's OSError as a failure to write.
            with suppress(_Discard), writer.scratch_files:
                raise _Discard from None
        raise
    writer.scratch_files.close()
