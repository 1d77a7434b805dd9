from threading import Event

import cv2
import numpy as np
import pytest

from odtk import Detections, Detector, OdtkError
from odtk.draw import colour_of
from odtk.tracking import track_video
from tests.blobs import Blobs
from tests.videos import FRAMES, RATE, find_bright, frames_of, interrupted_at, rows_of, true_boxes


def test_writes_the_tracks_the_video_and_the_counts(clip, tmp_path, caplog):
    table, video = tmp_path / "new/tracks.csv", tmp_path / "new/tracks.MOV"
    result = track_video(
        find_bright, clip, table=table, video=video, lines=[(100, 0, 100, 110)], zones=[(0, 0, 90, 50)]
    )
    assert (result.frames, result.fault, caplog.text) == (FRAMES, None, "")
    assert result.counts.as_dict() == {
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
    frames = frames_of(video)
    assert len(frames) == FRAMES and cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FPS) == pytest.approx(RATE)
    assert frames[10][80, 145].tolist() == pytest.approx((255, 200, 40), abs=15)
    assert (np.abs(frames[10][55:] - np.array(colour_of(0))).max(2) < 50).sum() > 20


def test_a_cut_off_video_keeps_what_was_read(clip, tmp_path):
    (source := tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size * 6 // 10])
    result = track_video(find_bright, source, table=tmp_path / "t.csv", video=tmp_path / "t.mp4")
    assert 15 < result.frames < 40 and "cut.mp4" in result.fault
    assert len(frames_of(tmp_path / "t.mp4")) == result.frames == int(rows_of(tmp_path / "t.csv")[-1]["frame"]) + 1


def test_stopping_finishes_the_frames_already_detected(clip, tmp_path):
    stop = Event()
    assert track_video(interrupted_at(20, stop.set), clip, video=tmp_path / "t.mp4", stop=stop).frames == 20
    assert len(frames_of(tmp_path / "t.mp4")) == 20


@pytest.mark.parametrize(("patience", "tracks"), [(1.2, 2), (1.1, 4)])
def test_patience_is_in_seconds(clip, patience, tracks):
    hidden = iter(10 <= frame < 22 for frame in range(FRAMES))
    result = track_video(lambda rgb: find_bright(rgb * (not next(hidden))), clip, patience=patience)
    assert result.counts.as_dict()["tracks"] == {"car": tracks}


def test_objects_that_cannot_be_followed_are_reported(clip, caplog):
    rng = np.random.default_rng(0)

    def jumping(_):
        return Detections(np.array([(*rng.uniform(0, 2000, 2), 36, 14, 0)]), np.ones(1), np.zeros(1, int))

    track_video(jumping, clip)
    assert "objects move too far between frames" in caplog.text


class FadingBlobs(Blobs):
    """Finds the red of each car. From the eleventh frame on, its score is under the model's threshold of 0.3."""

    def __call__(self, pixels, score_threshold, sizes=None):
        [found] = super().__call__(pixels * np.uint8([1, 0, 0]), score_threshold, sizes)
        found.scores[:] = 0.9 if len(self.shapes) <= 10 else 0.15
        return [found[found.scores > score_threshold]]


@pytest.mark.parametrize(("score_threshold", "frames"), [(None, FRAMES), (0.2, 10)])
def test_a_detector_gives_low_scores_unless_its_threshold_was_set(clip, tmp_path, score_threshold, frames):
    detector = Detector(FadingBlobs(), score_threshold)
    track_video(detector, clip, table=tmp_path / "t.csv")
    assert len(rows_of(tmp_path / "t.csv")) == 2 * frames
    assert detector.score_threshold == (score_threshold or 0.3)


def test_a_threshold_below_an_exports_own_is_refused(clip):
    runtime = Blobs()
    runtime.min_score_threshold = 0.5
    with pytest.raises(OdtkError, match=r"threshold=0\.2: this export drops scores under 0\.5"):
        track_video(Detector(runtime), clip, threshold=0.2)


def test_the_encoder_gets_a_core_and_torch_gets_it_back(clip, tmp_path, monkeypatch):
    import torch

    before, seen = torch.get_num_threads(), set()
    monkeypatch.setattr("odtk.tracking.pipeline.usable_cores", lambda: before)
    track_video(lambda rgb: seen.add(torch.get_num_threads()) or find_bright(rgb), clip, video=tmp_path / "a.mp4")
    assert (seen, torch.get_num_threads()) == ({max(before - 1, 1)}, before)
