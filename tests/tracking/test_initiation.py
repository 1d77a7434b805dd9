import numpy as np
import pytest

from odtk.tracking.initiation import constant_velocity_chains


def chains(*paths, sides=(36, 17)):
    """Each path is one object's centres in four frames."""
    frames = [np.array([(x, y, *sides, 0) for x, y in centres], float) for centres in zip(*paths, strict=True)]
    return constant_velocity_chains(frames).tolist()


def straight(x, y, dx, dy=0):
    return [(x + dx * frame, y + dy * frame) for frame in range(4)]


def test_objects_that_move_any_way_at_a_steady_speed_are_found():
    assert chains(straight(0, 0, 90), straight(500, 500, -60, -70)) == [[0] * 4, [1] * 4]


@pytest.mark.parametrize(("last", "found"), [((319, 0), 1), ((321, 0), 0), ((300, -19), 1), ((300, 21), 0)])
def test_a_step_may_change_by_a_fifth(last, found):
    assert len(chains([(0, 0), (100, 0), (200, 0), last])) == found


@pytest.mark.parametrize(("step", "found"), [(359, 1), (361, 0)])
def test_a_step_is_at_most_ten_lengths(step, found):
    assert len(chains(straight(0, 0, step))) == found


def test_boxes_of_different_shapes_are_not_one_object():
    frames = [np.array([(100 * frame, 0, 36, 17, 1.5 * (frame == 3))]) for frame in range(4)]
    assert not len(constant_velocity_chains(frames))


def test_cars_in_neighbouring_lanes_are_not_joined_diagonally():
    lanes = [straight(-40 * lane, 50 * lane, 100) for lane in range(4)]
    assert chains(*lanes) == [[lane] * 4 for lane in range(4)]


def test_an_ambiguous_pattern_is_left_alone():
    assert chains(*(straight(0, 50 * lane, 100) for lane in range(4)), sides=(20, 20)) == []
