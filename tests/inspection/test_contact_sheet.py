import numpy as np
import pytest
import tifffile

from odtk.draw import colour_of
from odtk.inspection import image_files, inspect
from odtk.inspection.contact_sheet import contact_sheet
from tests.formats.samples import put


def test_a_huge_scene_is_cropped_to_a_small_object_and_its_box_lies_on_it(tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "_MAX_DECODED_PIXELS", 1000)
    labels = put(tmp_path, "scene.txt", "1900 800 1930 800 1930 820 1900 820 car 0")
    scene = np.zeros((1000, 2000, 3), np.uint8)
    scene[800:820, 1900:1930] = 255, 0, 0
    tifffile.imwrite(tmp_path / "images/scene.tif", scene, tile=(256, 256))
    split = inspect(labels, tmp_path / "images").splits[0]
    sheet = contact_sheet(split.labels, split.files).astype(int)
    rows, columns = np.nonzero((sheet == (255, 0, 0)).all(2))
    assert len(rows) > 100
    outline = np.abs(sheet - colour_of(0)).max(2) < 130
    assert np.flatnonzero(outline[int(rows.mean())]).mean() == pytest.approx(columns.mean(), abs=2)
