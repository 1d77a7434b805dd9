import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels
from odtk.images import write_image

PLACES = [np.s_[10:20, 10:40], np.s_[10:20, 50:80], np.s_[40:60, 10:50]]
BOXES = [[25, 15, 30, 10, 0], [65, 15, 30, 10, 0], [30, 50, 40, 20, 0]]
YELLOW, BLUE, WHITE = (255, 255, 0), (0, 0, 255), (255, 255, 255)


def paint(path, values, background=0, dtype=np.uint8):
    mask = np.full((70, 100, *np.shape(values[0])), background, dtype)
    for place, value in zip(PLACES, values, strict=True):
        mask[place] = value
    write_image(path, mask)
    return mask


def objects(labels):
    return sorted((labels.categories[c].name, box) for c, box in zip(labels.labels, labels.boxes.tolist(), strict=True))


@pytest.mark.parametrize(
    ("values", "background", "dtype", "names"),
    [
        ([255] * 3, 0, np.uint8, ["object"] * 3),
        ([1, 2, 1000], 0, np.uint16, ["object"] * 3),
        ([1, 1, 2], 0, np.uint8, ["1", "1", "2"]),
        ([YELLOW, YELLOW, BLUE], 0, np.uint8, ["#ffff00", "#ffff00", "#0000ff"]),
        ([YELLOW, YELLOW, BLUE], WHITE, np.uint8, ["car", "car", "building"]),
    ],
)
def test_values_become_objects(tmp_path, values, background, dtype, names):
    paint(tmp_path / "masks/top_2_10_label.png", values, background, dtype)
    write_image(tmp_path / "images/top_2_10_RGB.tif", np.zeros((70, 100, 3), np.uint8))
    labels = read_labels(tmp_path / "masks")
    assert objects(labels) == sorted(zip(names, BOXES, strict=True))
    assert labels.images[0].file_name == "top_2_10_RGB.tif"


def test_an_instance_in_two_parts_is_one_object(tmp_path):
    paint(tmp_path / "instances/a.png", [1, 1, 2])
    assert objects(read_labels(tmp_path / "instances")) == [("object", BOXES[2]), ("object", [45, 15, 70, 10, 0])]


def test_a_label_map_names_and_picks_classes(tmp_path):
    paint(tmp_path / "a.png", [YELLOW, YELLOW, BLUE], WHITE)
    (tmp_path / "labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsmall car: 255, 255, 0::\n"
    )
    assert objects(read_labels(tmp_path)) == [("small car", BOXES[0]), ("small car", BOXES[1])]


def test_photographs_are_not_masks(tmp_path):
    write_image(tmp_path / "a.png", np.random.default_rng(0).integers(0, 256, (50, 50), np.uint8))
    with pytest.raises(OdtkError, match="photograph"):
        read_labels(tmp_path)
