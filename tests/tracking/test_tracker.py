import numpy as np
import pytest

from benchmarks.tracking import accuracy, follow
from odtk.detections import Detections
from odtk.geometry import paired_iou, wrap_angle
from odtk.tracking import Tracker


def seen(*boxes, score=0.9, label=0, heading=False):
    count = len(boxes)
    scores, labels = np.broadcast_to(score, count), np.broadcast_to(label, count)
    return Detections(np.array(boxes, np.float32).reshape(-1, 5), scores, labels, ("car", "van"), heading)


def car(x, theta=0.0):
    return x, 50, 40, 18, theta


def ids(found):
    return [tracks.ids.tolist() for tracks in follow(found)[0]]


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (1, {}), (2, {"pace": 2}), (3, {"shake": 3})])
def test_traffic_keeps_its_identities_and_counts(seed, options):
    idf1, miscount, total = accuracy(seed, 150, **options)
    assert idf1 >= 0.97 and miscount == 0 and total > 30


def test_an_object_is_reported_from_its_first_frame_to_its_last_and_across_gaps():
    frames, _ = follow([seen(car(5 * i)) if i in (2, 3, 4, 5, 8, 9) else seen() for i in range(14)])
    assert [tracks.frame for tracks in frames] == list(range(14))
    assert [tracks.ids.tolist() for tracks in frames] == [[]] * 2 + [[1]] * 8 + [[]] * 4
    assert [tracks.detected[0] for tracks in frames[5:9]] == [True, False, False, True]
    assert frames[7].objects.boxes[0] == pytest.approx(car(35), abs=0.5)


@pytest.mark.parametrize(("gap", "later_id"), [(30, 1), (31, 2)])
def test_an_id_outlasts_a_gap_as_long_as_the_patience(gap, later_id):
    found = [seen() if 10 <= i < 10 + gap else seen(car(4 * i)) for i in range(50)]
    assert ids(found)[-1] == [later_id]


def test_flickers_and_weak_detections_start_no_track():
    assert not any(ids([seen(car(0))] * 2 + [seen()] * 5 + [seen(car(0), score=0.2)] * 9))


def test_weak_detections_continue_a_track():
    assert ids([seen(car(3 * i), score=0.9 if i < 4 else 0.15) for i in range(50)]) == [[1]] * 50


def test_an_object_that_moves_its_own_length_each_frame_is_followed():
    assert ids([seen(car(42 * i)) for i in range(12)]) == [[1]] * 12


def test_a_false_alarm_beside_a_missed_object_does_not_lead_its_track_astray():
    found = [seen((50, 66, 40, 18, 0)) if i == 10 else seen(car(5 * i)) for i in range(20)]
    frames, _ = follow(found)
    assert [(*tracks.ids, round(tracks.objects.boxes[0, 1])) for tracks in frames] == [(1, 50)] * 20


def test_a_sudden_jump_keeps_the_id():
    assert ids([seen((3 * i, 50 + 15 * (i >= 10) + 15 * (i >= 20), 40, 18, 0)) for i in range(30)]) == [[1]] * 30


def test_one_object_in_two_classes_is_one_track_of_the_likelier():
    found = [seen(car(i), car(i + 1), score=(0.8, 0.6), label=(0, 1) if i % 4 == 0 else (1, 0)) for i in range(20)]
    frames, tally = follow(found)
    assert all(len(tracks) == 1 for tracks in frames) and tally.as_dict()["tracks"] == {"van": 1}


def test_boxes_that_cross_at_one_centre_are_told_apart_by_their_angle():
    found = [
        seen(*[(50, 50, 80, 8, 0.8 + 0.02 * i), (50, 50, 80, 8, -0.8 + 0.02 * i)][:: (-1) ** i]) for i in range(20)
    ]
    angles = np.array([tracks.objects.boxes[np.argsort(tracks.ids), 4] for tracks in follow(found)[0]])
    assert (angles[:, 0] > 0.7).all() and (angles[:, 1] < 0).all()


@pytest.mark.parametrize("sides", [(40, 18), (30, 30)])
@pytest.mark.parametrize("heading", [False, True])
def test_a_full_turn_has_no_seam_and_a_flip_does_not_stick(sides, heading):
    period = 2 * np.pi if heading else np.pi
    truth = np.array([(50, 50, *sides, 0.1 * i) for i in range(140)])
    boxes = truth.copy()
    boxes[:, 4] = wrap_angle(boxes[:, 4] + np.pi * (np.arange(140) % 9 == 0), period)
    frames, _ = follow(seen(box, heading=heading) for box in boxes)
    assert {tracks.ids[0] for tracks in frames} == {1}
    tracked = np.vstack([tracks.objects.boxes for tracks in frames])
    assert paired_iou(tracked, truth).min() > 0.9
    assert np.abs(wrap_angle(tracked[:, 4] - truth[:, 4], period)).max() < 0.06
    assert np.abs(tracked[:, 4]).max() <= period / 2


def test_with_no_delay_each_frame_is_answered_at_once():
    tracker = Tracker(delay=0)
    assert [len(tracker.update(seen(car(i), (200, 0, 0, 0, 0)))) for i in range(4)] == [0, 0, 1, 1]
    assert tracker.finish() == []
