import math

import pytest

from odtk.models.anchor_free.assigner import assign
from tests.models.anchor_free.samples import blank_maps, coder_of, targets_of

CODER = coder_of()


def test_every_object_gets_cells_of_its_own_however_small_or_close():
    row = [[20 + 9 * n, 30, 20, 8, math.pi / 2, 0, 0] for n in range(8)]
    truth = targets_of(*row, [90, 90, 3, 2, 1, 0, 0], [64, 64, 120, 4, 0.7, 0, 1], [1, 127, 9, 9, 0, 0, 1])
    cells, scores = assign(CODER.flatten(blank_maps(CODER, 2)), truth, CODER)
    taken = (truth.images[:, None] * 10_000 + cells)[scores > 0]
    assert (scores.amax(1) > 0).all()
    assert len(taken.unique()) == len(taken)


@pytest.mark.parametrize(
    ("box", "centres"),
    [
        ([66, 44, 100, 6, 0], {(52, 44), (60, 44), (68, 44), (76, 44), *((x, 40) for x in (40, 56, 72, 88))}),
        (
            [60, 60, 30, 4, math.pi / 4],
            {(52, 52), (60, 60), (68, 68), (60, 52), (52, 60), (68, 60), (60, 68), (56, 56)},
        ),
    ],
)
def test_the_cells_are_those_near_the_centre_and_inside_the_widened_box(monkeypatch, box, centres):
    monkeypatch.setattr("odtk.models.anchor_free.assigner.TOP_K", 48)
    outputs = CODER.flatten(blank_maps(CODER))
    cells, scores = assign(outputs, targets_of([*box, 0, 0]), CODER)
    assert {(x, y) for x, y, stride in outputs.priors[cells[scores > 0]].tolist() if stride < 32} == centres
