from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest

from odtk.tracking.video import VIDEO_SUFFIXES, Frame, VideoWriter, is_annotated_video
from tests.videos import frames_of


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_odd_sizes_colours_and_uneven_times_are_kept(tmp_path, suffix):
    path, times = tmp_path / f"a{suffix}", [0, 0.1, 0.5, 0.6]
    with closing(VideoWriter(path, Fraction(10), height=31, width=51)) as writer:
        for time in times:
            writer.write(Frame(time, np.full((31, 51, 3), (200, 90, 30), np.uint8)))
    pictures = np.array(frames_of(path))
    assert pictures.shape == (4, 32, 52, 3) and pictures.mean((0, 1, 2)) == pytest.approx((200, 90, 30), abs=4)
    with av.open(path) as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(times)
    assert is_annotated_video(path)


def test_other_files_are_not_taken_for_ours(clip, tmp_path):
    (tmp_path / "notes.mp4").write_text("Written by odtk track")
    assert not is_annotated_video(clip) and not is_annotated_video(tmp_path / "notes.mp4")
