"""Video files and streams, in and out, through PyAV."""

from odtk.tracking.video.prefetch import prefetch_frames
from odtk.tracking.video.reader import Frame, VideoReader, is_stream
from odtk.tracking.video.writer import VIDEO_SUFFIXES, VideoWriter, is_annotated_video

__all__ = [
    "VIDEO_SUFFIXES",
    "Frame",
    "VideoReader",
    "VideoWriter",
    "is_annotated_video",
    "is_stream",
    "prefetch_frames",
]
