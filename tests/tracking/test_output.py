import errno
import subprocess
import sys
from pathlib import Path

import pytest

from odtk.errors import OdtkError
from odtk.tracking import track_video
from odtk.tracking.output import default_stem
from odtk.tracking.table import COLUMNS
from odtk.tracking.video import VideoWriter
from tests.tracking.servers import serving
from tests.videos import FRAMES, find_bright, frames_of, interrupted_at, rows_of

DELAY = 5  # frames that the tracker holds back


@pytest.fixture
def outputs(tmp_path):
    return {"table": tmp_path / "t.csv", "video": tmp_path / "t.mp4"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def frame_counts(table, video):
    return len(rows_of(table)) / 2, len(frames_of(video))


def failing_at(frame, error):
    def fail():
        raise error

    return interrupted_at(frame, fail)


def test_a_stream_never_takes_the_name_of_a_file(clip):
    assert default_stem(clip) == "12:30 clip-tracks"
    assert all(default_stem(each).startswith("stream-2") for each in ("-", "rtsp://camera/clip.mp4"))


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("table", b"frame,my notes\n"),
        ("table", ",".join([*COLUMNS, "mine"]).encode()),
        ("video", b"text"),
        ("video", 0),
    ],
)
def test_a_file_that_odtk_did_not_write_needs_overwrite(clip, outputs, tmp_path, kind, content):
    outputs[kind].write_bytes(content or clip.read_bytes())
    before = contents(tmp_path)
    with pytest.raises(OdtkError, match=f"{outputs[kind].name}: exists and is not .* overwrite=True"):
        track_video(find_bright, clip, **outputs)
    assert contents(tmp_path) == before
    track_video(find_bright, clip, **outputs, overwrite=True)
    assert frame_counts(**outputs) == (FRAMES, FRAMES)


def test_bad_outputs_are_refused_even_with_overwrite(clip):
    for paths, message in (
        ({"video": clip}, "being read"),
        ({"table": clip}, "being read"),
        ({"video": clip.with_suffix(".gif")}, "must end in"),
        ({"video": clip / "a.mp4"}, "written"),
        ({"video": clip.with_name("a.mp4"), "table": clip.with_name("a.mp4")}, "both"),
    ):
        with pytest.raises(OdtkError, match=message):
            track_video(find_bright, clip, **paths, overwrite=True)
    assert len(frames_of(clip)) == FRAMES


def test_earlier_results_outlast_a_failed_run_and_give_way_to_an_interrupted_one(clip, outputs, tmp_path):
    track_video(find_bright, clip, **outputs)
    before = contents(tmp_path)
    with pytest.raises(ConnectionError):  # and not as a file that cannot be written
        track_video(failing_at(20, ConnectionError()), clip, **outputs)
    with pytest.raises(OdtkError, match=r"gone\.mp4"):
        track_video(find_bright, tmp_path / "gone.mp4", **outputs)
    assert contents(tmp_path) == before
    with pytest.raises(KeyboardInterrupt):
        track_video(failing_at(21, KeyboardInterrupt()), clip, **outputs)
    assert frame_counts(**outputs) == (20 - DELAY, 20 - DELAY) and contents(tmp_path).keys() == before.keys()


def test_a_symbolic_link_stays_and_its_target_is_written(clip, tmp_path):
    (link := tmp_path / "latest.csv").symlink_to(target := tmp_path / "monday.csv")
    track_video(find_bright, clip, table=link)
    assert link.is_symlink() and len(rows_of(target)) == 2 * FRAMES


def test_a_stream_keeps_its_frames_when_the_detector_fails(transport_stream, outputs, caplog):
    with serving(transport_stream) as address, pytest.raises(ConnectionError):
        track_video(failing_at(21, ConnectionError()), f"tcp://{address}", **outputs)
    assert frame_counts(**outputs) == (20 - DELAY, 20 - DELAY) and "Kept the first 15 frames" in caplog.text


def test_a_stream_keeps_its_frames_when_the_disk_fills(transport_stream, outputs, monkeypatch):
    write = VideoWriter.write

    def write_until_full(writer, frame):
        if 0.95 < frame.time < 1.05:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(writer, frame)

    monkeypatch.setattr(VideoWriter, "write", write_until_full)
    with serving(transport_stream) as address, pytest.raises(OdtkError, match=r"t\.mp4: cannot be written: No space"):
        track_video(find_bright, f"tcp://{address}", **outputs)
    assert frame_counts(**outputs) == (11, 10)


def test_a_killed_run_leaves_only_hidden_files_which_open(transport_stream, outputs, tmp_path):
    script = """
import os, sys
from odtk.tracking import track_video
from tests.videos import interrupted_at
track_video(interrupted_at(140, lambda: os._exit(9)), "-", table=sys.argv[1], video=sys.argv[2])
"""
    command = [sys.executable, "-c", script, *outputs.values()]
    assert subprocess.run(command, input=transport_stream * 3, cwd=Path(__file__).parents[2]).returncode == 9
    assert all(name.startswith(".") for name in contents(tmp_path))
    table_frames, video_frames = frame_counts(*tmp_path.glob("*.part.csv"), *tmp_path.glob("*.part.mp4"))
    assert table_frames > 120 and video_frames >= 60
