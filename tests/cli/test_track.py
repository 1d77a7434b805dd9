import json
import signal

import pytest

from odtk._utils.atomic import claimed
from tests.videos import FRAMES, find_bright, frames_of, interrupted_at, rows_of, write_video


@pytest.fixture
def use_detector(monkeypatch):
    return lambda detector: monkeypatch.setattr("odtk.inference.Detector.load", lambda *_, **__: detector)


@pytest.fixture
def clip(tmp_path, monkeypatch, use_detector):
    use_detector(find_bright)
    monkeypatch.chdir(tmp_path)
    return write_video(tmp_path / "road.mkv")


@pytest.mark.parametrize(
    ("flags", "written"),
    [
        ((), {"road-tracks.mp4", "road-tracks.csv"}),
        (("--output", "a.mp4"), {"a.mp4", "a.csv"}),
        (("--output", "a.CSV"), {"a.CSV"}),
        (("--output", "a.csv", "b.mov"), {"a.csv", "b.mov"}),
    ],
)
def test_which_files_are_written(cli, clip, flags, written):
    assert cli("track", "m.pth", clip, *flags)[:2] == (0, "Tracks: 2 (car 2)\n")
    assert {path.name for path in clip.parent.iterdir()} == written | {clip.name}


def test_lines_and_zones(cli, clip):
    flags = "--line", "100,0,100,55", "--line", "-5,55,200,55", "--zone", "0,0 90,0 90,50 0,50", "--json"
    assert json.loads(cli("track", "m.pth", clip, *flags)[1]) == {
        "frames": FRAMES,
        "tracks": {"car": 2},
        "lines": [{"right": {"car": 1}, "left": {}}, {"down": {}, "up": {}}],
        "zones": [{"visitors": {"car": 1}, "peak": 1}],
    }


def test_a_cut_off_video_prints_its_counts_and_fails(cli, clip):
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    code, out, err = cli("track", "m.pth", clip)
    assert (code, out) == (1, "Tracks: 2 (car 2)\n") and "road.mkv: is cut off" in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_and_sigterm_keep_the_frames_so_far(cli, clip, use_detector, number):
    use_detector(interrupted_at(12, lambda: signal.raise_signal(number)))
    code, out, _ = cli("track", "m.pth", clip, "--json")
    assert (code, json.loads(out)["frames"]) == (130, 12)
    assert len(frames_of("road-tracks.mp4")) == 12 and len(rows_of(clip.with_name("road-tracks.csv"))) == 24


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--line", "a,b"), "--line takes"),
        (("--output", "a.mp4", "b.mp4"), "one of each"),
        (("--output", "."), "one of each"),
        (("--threshold", "50"), "--threshold 50.0: must be from 0 to 1"),
        (("--patience", "nan"), "--patience nan"),
    ],
)
def test_bad_flags_get_one_message(cli, clip, flags, message):
    code, out, err = cli("track", "m.pth", clip, *flags)
    assert (code, out) == (1, "") and message in err


def test_only_overwrite_replaces_the_users_video(cli, clip):
    before = write_video(holiday := clip.with_name("holiday.mp4")).read_bytes()
    code, _, err = cli("track", "m.pth", clip, "--output", holiday)
    assert (code, "--overwrite" in err, holiday.read_bytes()) == (1, True, before)
    assert cli("track", "m.pth", clip, "--output", holiday, "--overwrite")[0] == 0
    assert holiday.read_bytes() != before


def test_scaling_reaches_the_detector(cli, clip, monkeypatch):
    given = {}
    monkeypatch.setattr("odtk.inference.Detector.load", lambda _, **options: given.update(options) or find_bright)
    assert cli("track", "m.pth", clip, "--scaling", "fit", "--output", "a.csv")[0] == 0
    assert given["scaling"] == "fit"


def test_two_jobs_cannot_share_an_output(cli, clip):
    with claimed(clip.with_name("road-tracks.mp4")):
        code, _, err = cli("track", "m.pth", clip)
    assert code == 1 and "another job" in err
