import numpy as np
import pytest

from benchmarks.tracking import accuracy, follow
from benchmarks.traffic import detect, roundabouts
from odtk.detections import Detections
from odtk.geometry import paired_iou, wrap_angle
from odtk.tracking import Tracker


def detected(*boxes, score=0.9, label=0, heading=False):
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
    frames, _ = follow([detected(car(5 * i)) if i in (2, 3, 4, 5, 8, 9) else detected() for i in range(14)])
    assert [tracks.frame for tracks in frames] == list(range(14))
    assert [tracks.ids.tolist() for tracks in frames] == [[]] * 2 + [[1]] * 8 + [[]] * 4
    assert [tracks.detected[0] for tracks in frames[5:9]] == [True, False, False, True]
    assert frames[7].objects.boxes[0] == pytest.approx(car(35), abs=0.5)


@pytest.mark.parametrize(("gap", "later_id"), [(30, 1), (31, 2)])
def test_an_id_outlasts_a_gap_as_long_as_the_patience(gap, later_id):
    found = [detected() if 10 <= i < 10 + gap else detected(car(4 * i)) for i in range(50)]
    assert ids(found)[-1] == [later_id]


def test_brief_and_low_score_detections_start_no_track():
    assert not any(ids([detected(car(0))] * 2 + [detected()] * 5 + [detected(car(0), score=0.2)] * 9))


@pytest.mark.parametrize(("score", "frames_tracked"), [(0.101, 20), (0.099, 4)])
def test_a_third_of_the_threshold_continues_a_track(score, frames_tracked):
    found = [detected(car(3 * i), score=0.3 if i < 4 else score) for i in range(20)]
    assert ids(found) == [[1]] * frames_tracked + [[]] * (20 - frames_tracked)


def test_low_score_detections_do_not_confirm_a_track():
    assert not any(ids([detected(car(0), score=0.9 if i < 2 else 0.2) for i in range(9)]))


def test_an_object_that_moves_its_own_length_each_frame_is_followed():
    assert ids([detected(car(42 * i)) for i in range(12)]) == [[1]] * 12


def test_a_false_positive_beside_a_missed_object_does_not_lead_its_track_astray():
    found = [detected((50, 66, 40, 18, 0)) if i == 10 else detected(car(5 * i)) for i in range(20)]
    frames, _ = follow(found)
    assert [(*tracks.ids, round(tracks.objects.boxes[0, 1])) for tracks in frames] == [(1, 50)] * 20


def test_a_sudden_jump_keeps_the_id():
    assert ids([detected((3 * i, 50 + 15 * (i >= 10) + 15 * (i >= 20), 40, 18, 0)) for i in range(30)]) == [[1]] * 30


def test_a_sudden_jump_keeps_the_class():
    before = [detected(car(0), label=1)] * 10
    after = [detected((0, 65, 40, 18, 0), label=label) for label in (1, 0, 0, 0)]
    assert follow(before + after)[1].as_dict()["tracks"] == {"van": 1}


def test_a_neighbour_that_appears_while_an_object_is_missed_does_not_take_its_id():
    neighbour = 0, 66, 40, 18, 0
    found = [detected(car(0))] * 10 + [detected(neighbour)] + [detected(car(0), neighbour)] * 9
    assert ids(found) == [[1]] * 10 + [[1, 2]] * 10


def test_one_object_in_two_classes_is_one_track_of_the_class_with_more_score():
    found = [detected(car(i), car(i + 1), score=(0.8, 0.6), label=(0, 1) if i % 4 == 0 else (1, 0)) for i in range(20)]
    frames, tally = follow(found)
    assert all(len(tracks) == 1 for tracks in frames) and tally.as_dict()["tracks"] == {"van": 1}


def test_boxes_that_cross_at_one_centre_are_told_apart_by_their_angle():
    found = [
        detected(*[(50, 50, 80, 8, 0.8 + 0.02 * i), (50, 50, 80, 8, -0.8 + 0.02 * i)][:: (-1) ** i]) for i in range(20)
    ]
    angles = np.array([tracks.objects.boxes[np.argsort(tracks.ids), 4] for tracks in follow(found)[0]])
    assert (angles[:, 0] > 0.7).all() and (angles[:, 1] < 0).all()


@pytest.mark.parametrize("sides", [(40, 18), (30, 30)])
@pytest.mark.parametrize("heading", [False, True])
def test_the_angle_is_smooth_through_a_full_rotation_and_ignores_single_flips(sides, heading):
    period = 2 * np.pi if heading else np.pi
    truth = np.array([(50, 50, *sides, 0.1 * i) for i in range(140)])
    boxes = truth.copy()
    boxes[:, 4] = wrap_angle(boxes[:, 4] + np.pi * (np.arange(140) % 9 == 0), period)
    frames, _ = follow(detected(box, heading=heading) for box in boxes)
    assert {tracks.ids[0] for tracks in frames} == {1}
    tracked = np.vstack([tracks.objects.boxes for tracks in frames])
    assert paired_iou(tracked, truth).min() > 0.9
    assert np.abs(wrap_angle(tracked[:, 4] - truth[:, 4], period)).max() < 0.06
    assert np.abs(tracked[:, 4]).max() <= period / 2


def test_with_no_delay_each_frame_is_answered_at_once():
    tracker = Tracker(delay=0)
    assert [len(tracker.update(detected(car(i), (200, 0, 0, 0, 0)))) for i in range(4)] == [0, 0, 1, 1]
    assert tracker.finish() == []


def test_a_jolt_of_the_camera_moves_every_track():
    parked = np.array([car(100 * i) for i in range(6)])
    frames, _ = follow(detected(*(parked + np.array([0, 12 * (i >= 10), 0, 0, 0]))) for i in range(14))
    assert all(tracks.ids.tolist() == [1, 2, 3, 4, 5, 6] and tracks.detected.all() for tracks in frames)
    assert frames[10].objects.boxes[:, 1] == pytest.approx([62] * 6, abs=0.1)


@pytest.mark.parametrize("step", [65, 150])
def test_cars_in_a_time_lapse_are_followed_from_their_first_frame(step):
    rng, tracker = np.random.default_rng(step), Tracker(patience=2)
    xs = np.cumsum(step * rng.uniform(0.94, 1.06, (12, 3)), 0) - (0, 20, 40)
    truth = [np.array([(x, 60 * lane, 36, 17, 0) for lane, x in enumerate(row)]) for row in xs]
    frames = [tracker.update(detected(*boxes)) for boxes in truth][tracker.delay :] + tracker.finish()
    for tracks, boxes in zip(frames, truth, strict=True):
        assert sorted(tracks.ids) == [1, 2, 3] and tracks.detected.all()
        assert tracks.objects.boxes[np.argsort(tracks.ids)] == pytest.approx(boxes, abs=1)
    assert not tracker.is_losing_objects


@pytest.mark.parametrize(("pace", "losing"), [(2, False), (12, True)])
def test_the_tracker_knows_when_objects_move_too_far_to_follow(pace, losing):
    rng, tracker = np.random.default_rng(0), Tracker()
    for found in detect(rng, roundabouts(rng, 2, 30, pace), dropped=0.3):
        tracker.update(found)
    assert tracker.is_losing_objects == losing


def test_sporadic_false_positives_are_not_taken_for_lost_objects():
    tracker = Tracker()
    for i in range(40):
        tracker.update(detected(car(97 * i)) if i % 2 else detected())
    assert not tracker.is_losing_objects
