import cv2
import numpy as np
import pytest

from odtk.data.round_classes import find_round_classes


def scene(kind, side):
    """Three objects on a noisy ground between level roads, each labelled with an axis-aligned square."""
    rng = np.random.default_rng(side)
    image = rng.normal(110, 8, (3 * side, 6 * side, 3)).clip(0, 255).astype(np.uint8)
    image[side // 2 : side * 3 // 4] = 160
    boxes = [[x * side, 1.5 * side, side, side, 0] for x in (1, 3, 5)]
    for x, y, *_ in boxes:
        left, top = int(x - side / 2), int(y - side / 2)
        if kind == "disc":
            cv2.circle(image, (int(x), int(y)), side // 2, (200, 200, 200), -1, cv2.LINE_AA)
        else:
            modules = rng.integers(2, size=(21, 21)) * 255 if kind == "code" else np.full((1, 1), 170)
            picture = cv2.resize(modules.astype(np.uint8), (side, side), interpolation=cv2.INTER_NEAREST)
            image[top : top + side, left : left + side] = picture[..., None]
    return image, boxes


@pytest.mark.parametrize("side", [14, 40, 200])
@pytest.mark.parametrize("kind", ["code", "tile"])
def test_discs_are_round_and_squares_with_the_same_labels_are_not(dataset_of, maker_of, kind, side):
    dataset = dataset_of((*scene("disc", side), [0] * 3), (*scene(kind, side), [1] * 3), suffix=".jpg")
    assert find_round_classes(maker_of(dataset)[1]).tolist() == [True, False]


def test_a_class_whose_labels_have_angles_is_never_round(dataset_of, maker_of):
    image, boxes = scene("disc", 40)
    boxes[0][4] = 0.3
    assert not find_round_classes(maker_of(dataset_of((image, boxes)))[1]).any()
