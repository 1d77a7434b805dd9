import csv
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event, Thread

import cv2
import numpy as np
import pytest

from odtk.draw import colour_of
from odtk.errors import OdtkError
from odtk.tracking import track_video, video
from odtk.tracking.outputs import COLUMNS
from tests.videos import FRAMES, RATE, find_bright, true_boxes, write_video


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "12:30 clip.mp4", options={"movflags": "faststart"})


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def frames_of(path):
    """Decoded by OpenCV, not by our own reader."""
    capture, frames = cv2.VideoCapture(str(path)), []
    while (bgr := capture.read()[1]) is not None:
        frames.append(bgr[..., ::-1])
    return frames


@contextmanager
def serving(content, then_hang=False):
    """Send these bytes to the first client of a loopback port."""
    done = Event()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send():
            with server.accept()[0] as client:
                client.sendall(content)
                if then_hang:
                    done.wait(10)

        Thread(target=send, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
        done.set()


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv"])
def test_writes_the_tracks_the_video_and_the_counts(clip, tmp_path, suffix):
    table, drawn = tmp_path / "new/tracks.csv", tmp_path / f"new/tracks{suffix}"
    summary = track_video(
        find_bright, clip, table=table, video=drawn, lines=[(100, 0, 100, 110)], zones=[(0, 0, 90, 50)]
    )
    assert (summary.frames, summary.fault) == (FRAMES, None)
    assert summary.counts.as_dict() == {
        "tracks": {"car": 2},
        "lines": [{"right": {"car": 1}, "left": {"car": 1}}],
        "zones": [{"visitors": {"car": 1}, "peak": 1}],
    }
    rows = rows_of(table)
    assert len(rows) == 2 * FRAMES
    for row in rows:
        x, y, *_ = true_boxes(int(row["frame"]))[float(row["cy"]) > 55]
        assert (float(row["cx"]), float(row["cy"])) == pytest.approx((x, y), abs=1)
        assert float(row["time"]) == pytest.approx(int(row["frame"]) / RATE)
    frames = frames_of(drawn)
    assert len(frames) == FRAMES and cv2.VideoCapture(str(drawn)).get(cv2.CAP_PROP_FPS) == pytest.approx(RATE)
    assert frames[10][80, 145].tolist() == pytest.approx((255, 200, 40), abs=15)
    assert (np.abs(frames[10][55:] - np.array(colour_of(0))).max(2) < 50).sum() > 20


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_off_video_keeps_what_was_read(tmp_path, suffix):
    source = write_video(tmp_path / f"cut{suffix}", options={"movflags": "faststart"} if suffix == ".mp4" else None)
    assert track_video(find_bright, source).fault is None
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 6 // 10])
    summary = track_video(find_bright, source, table=tmp_path / "t.csv", video=tmp_path / "t.mp4")
    assert 15 < summary.frames < 40 and source.name in summary.fault
    assert len(frames_of(tmp_path / "t.mp4")) == summary.frames == int(rows_of(tmp_path / "t.csv")[-1]["frame"]) + 1


def test_a_killed_run_leaves_files_that_open(tmp_path):
    script = """
import os, sys, itertools
from odtk.tracking import track_video
from tests.videos import find_bright
calls = itertools.count()
detector = lambda rgb: os._exit(9) if next(calls) == 140 else find_bright(rgb)
track_video(detector, "-", table=sys.argv[1], video=sys.argv[2])
"""
    stream = write_video(tmp_path / "in.ts").read_bytes() * 3
    command = [sys.executable, "-c", script, tmp_path / "t.csv", tmp_path / "t.mp4"]
    assert subprocess.run(command, input=stream, cwd=Path(__file__).parents[2]).returncode == 9
    times = [float(row["time"]) for row in rows_of(tmp_path / "t.csv")]
    assert times == sorted(times) and times[-1] > 12  # the clock went back twice
    assert len(frames_of(tmp_path / "t.mp4")) >= 60


def test_a_network_stream_is_read_to_its_end(tmp_path):
    with serving(write_video(tmp_path / "in.ts").read_bytes()) as address:
        summary = track_video(find_bright, f"tcp://{address}")
    assert (summary.frames, summary.fault, summary.counts.as_dict()["tracks"]) == (FRAMES, None, {"car": 2})


def test_a_stream_that_falls_silent_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "TIMEOUT", 0.5)
    with serving(write_video(tmp_path / "in.ts").read_bytes() * 2, then_hang=True) as address:
        summary = track_video(find_bright, f"tcp://{address}")
    assert summary.frames > 90 and "nothing arrived" in summary.fault


def test_messages_leave_out_a_streams_secrets():
    with serving(b"HTTP/1.0 404 Not Found\r\n\r\n", then_hang=True) as address, pytest.raises(OdtkError) as error:
        track_video(find_bright, f"http://me:secret@{address}/secret?key=secret")
    assert address in str(error.value) and "404" in str(error.value) and "secret" not in str(error.value)


def test_stopping_finishes_the_frames_already_detected(clip, tmp_path):
    stop, calls = Event(), count(1)

    def detector(rgb):
        if next(calls) == 20:
            stop.set()
        return find_bright(rgb)

    assert track_video(detector, clip, video=tmp_path / "t.mp4", stop=stop).frames == 20
    assert len(frames_of(tmp_path / "t.mp4")) == 20


def test_odd_sizes_and_a_phones_rotation(tmp_path):
    source = write_video(tmp_path / "phone.mp4", (201, 111), pixels="yuv444p", rotation=-90)
    track_video(find_bright, source, table=tmp_path / "t.csv", video=tmp_path / "t.mp4")
    assert frames_of(tmp_path / "t.mp4")[0].shape == (202, 112, 3)
    first = sorted((float(row["cx"]), float(row["cy"])) for row in rows_of(tmp_path / "t.csv")[:2])
    assert np.array(first) == pytest.approx(np.array([(111 - 80, 175), (111 - 30, 25)]), abs=1)


@pytest.mark.parametrize(("name", "cell"), [("=1+1", "'=1+1"), ('Käfer, "alt"', 'Käfer, "alt"')])
def test_class_names_stay_text(clip, tmp_path, name, cell):
    track_video(partial(find_bright, name=name), clip, table=tmp_path / "t.csv")
    assert rows_of(tmp_path / "t.csv")[0]["class"] == cell


@pytest.mark.parametrize("content", [None, b"", b"not a video" * 99])
def test_an_unreadable_video_leaves_old_results_alone(tmp_path, content):
    source, table = tmp_path / "bad.mp4", tmp_path / "t.csv"
    table.write_text(old := ",".join(COLUMNS) + "\n0,0.000,1,car\n")
    if content is not None:
        source.write_bytes(content)
    with pytest.raises(OdtkError, match=r"bad\.mp4"):
        track_video(find_bright, source, table=table)
    assert table.read_text() == old


def test_bad_outputs_are_refused(clip):
    for output, message in (
        (clip, "being read"),
        (clip.with_suffix(".gif"), "must end in"),
        (clip / "a.mp4", "written"),
    ):
        with pytest.raises(OdtkError, match=message):
            track_video(find_bright, clip, video=output)
    assert len(frames_of(clip)) == FRAMES


def test_the_encoder_gets_a_core_and_torch_gets_it_back(clip, tmp_path, monkeypatch):
    import torch

    before, seen = torch.get_num_threads(), set()
    monkeypatch.setattr("odtk.tracking.pipeline.usable_cores", lambda: before)
    track_video(lambda rgb: seen.add(torch.get_num_threads()) or find_bright(rgb), clip, video=tmp_path / "a.mp4")
    assert (seen, torch.get_num_threads()) == ({max(before - 1, 1)}, before)
