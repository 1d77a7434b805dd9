import numpy as np
import pytest

from odtk.data.augment import Augmentation
from odtk.data.sampler import SamplePlan
from odtk.spec import Size

BLANK = np.zeros((90, 90, 3), np.uint8)


def test_round_objects_stay_axis_aligned_and_so_do_all_boxes_of_an_axis_aligned_model(dataset_of, batch_of):
    dataset = dataset_of((BLANK, [[30, 30, 20, 21, 0], [60, 60, 30, 10, 0]], [0, 1]))
    objects = batch_of(dataset, round_classes=np.array([True, False])).objects
    tilt = np.abs(np.sin(2 * objects.boxes[:, 4]))
    assert tilt[objects.labels == 0].max() < 1e-5 < 0.5 < tilt[objects.labels == 1].max()
    objects = batch_of(dataset, Augmentation(rotate90_ratio=1), rotated=False).objects
    assert {tuple(row) for row in objects.boxes[objects.labels == 1, 2:].round()} == {(30, 10, 0), (10, 30, 0)}


def test_crowds_and_difficult_objects_are_never_learnt(dataset_of, batch_of):
    dataset = dataset_of((BLANK, [[45, 45, side, 9, 1] for side in (20, 30, 40)]))
    dataset.labels.crowd[1] = dataset.labels.ignore[2] = True
    objects = batch_of(dataset, Augmentation()).objects
    assert set(objects.boxes[:, 2].round()) == {20, 30, 40}
    assert set(objects.boxes[~objects.ignored, 2].round()) == {20}


@pytest.mark.parametrize(("width", "ignored"), [(80, [False]), (48, [False]), (46, [True]), (31, [True]), (29, [])])
def test_an_object_is_learnt_from_85_percent_of_it_and_ignored_below(dataset_of, maker_of, width, ignored):
    sampler = maker_of(dataset_of((BLANK, [[40, 40, 20, 10, 0]])))[0].sampler
    assert sampler.objects(SamplePlan(0, np.eye(2, 3), np.eye(3, 4), Size(width, 90))).ignored.tolist() == ignored


def test_three_crops_in_four_hold_an_object_and_a_rare_class_gets_more_than_its_part(dataset_of, maker_of):
    common, rare = (BLANK, [[45, 45, 9, 9, 0]] * 16), (BLANK, [[45, 45, 9, 9, 0]], [1])
    sampler = maker_of(dataset_of(common, rare, (BLANK, [])))[0].sampler
    drawn = np.bincount([sampler.plan(number).image for number in range(1500)]) / 1500
    assert drawn == pytest.approx(np.array([4 / 5, 1 / 5, 0]) * 0.75 + 0.25 / 3, abs=0.03)


def test_whole_images_each_come_once_an_epoch(dataset_of, maker_of):
    sampler = maker_of(dataset_of(*[(BLANK, [[45, 45, 9, 9, 0]])] * 5), crop=None)[0].sampler
    first, second = np.reshape([sampler.plan(number).image for number in range(10)], (2, 5)).tolist()
    assert sorted(first) == sorted(second) == list(range(5)) and first != second


def test_mixup_ramps_up_over_twenty_epochs(dataset_of, maker_of):
    sampler = maker_of(dataset_of((BLANK, [[45, 45, 9, 9, 0]])), Augmentation(mixing_ratio=0.25), crop=45)[0].sampler
    assert [sampler.mixing(number)[0] for number in (0, 40, 80, 800)] == [0, 0.125, 0.25, 0.25]
