import pytest

from odtk.training.history import History, Score


@pytest.mark.parametrize(("objects", "last", "kept"), [(100, 0.49, 2), (100, 0.45, 1), (10_000, 0.49, 1)])
def test_later_weights_win_unless_they_are_worse_beyond_chance(objects, last, kept):
    scores = [Score(step, ap, 0.9, 0.3, objects) for step, ap in enumerate([0.3, 0.5, last])]
    assert History(scores=scores).best.iteration == kept
