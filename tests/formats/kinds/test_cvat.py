import math

import numpy as np

from odtk.formats import read_labels, splits_of
from odtk.images import write_image
from tests.formats.samples import put


def test_cvat_tracks_become_frames(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="75" ytl="40" xbr="125" ybr="60" rotation="90"/>'
    body = f'<annotations><track label="car">{box.format(3, 0)}{box.format(4, 1)}</track></annotations>'
    labels = read_labels(put(tmp_path, "a.xml", body))
    assert [each.file_name for each in labels.images] == ["frame_000003"]
    np.testing.assert_allclose(labels.boxes, [[100, 50, 50, 20, math.pi / 2]])


def test_a_project_has_an_image_of_one_name_in_each_subset(tmp_path):
    image = '<image name="a.png" subset="{}"><box label="car" xtl="0" ytl="0" xbr="{}" ybr="2"/></image>'
    path = tmp_path / "annotations.xml"
    path.write_text(f"<annotations>{image.format('Train', 4)}{image.format('Validation', 6)}</annotations>")
    assert [each.file_name for each in read_labels(path).images] == ["Train/a.png", "Validation/a.png"]
    for subset in ("Train", "Validation"):
        write_image(tmp_path / "images" / subset / "a.png", np.zeros((8, 8), np.uint8))
    assert read_labels(path).boxes[:, 2].tolist() == [4, 6]
    assert splits_of(path, tmp_path / "images") == {"train", "val"}
    assert read_labels(path, split="val").boxes[:, 2].tolist() == [6]
    assert read_labels(path, tmp_path / "images/Train", split="val").boxes[:, 2].tolist() == [4]
