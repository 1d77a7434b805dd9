import json

import numpy as np
import pytest

from odtk.formats import (
    read_labels,
    write_labels,
)
from tests.formats.samples import (
    SAMPLES,
    THETA,
    coco,
    put,
)

OUTLINE = [[86, 27, 126, 57, 114, 73, 100, 60, 74, 43]]
ENTRIES = [
    {"id": 70, "bbox": [74, 27, 52, 46], "segmentation": OUTLINE, "area": 950.5, "attributes": {"colour": "red"}},
    {"id": 1, "bbox": [1, 1, 2, 2], "segmentation": {"size": [4, 4], "counts": [5, 2, 2, 2, 5]}, "iscrowd": 1},
    {"bbox": [0, 0, 4, 2], "segmentation": []},
]


def rewritten(labels, folder):
    write_labels(labels, folder / "out.json")
    return json.loads((folder / "out.json").read_text())


@pytest.mark.parametrize("rotated_bbox", [False, True])
def test_coco_to_coco_keeps_ids_outlines_and_other_fields(tmp_path, rotated_bbox):
    images = [{"id": 1, "file_name": "a.png", "license": 3}]
    path = put(tmp_path, "a.json", coco(*ENTRIES, images=images, licenses=[{"id": 3}], info={"year": 2020}))
    file = rewritten(read_labels(path, rotated_bbox=rotated_bbox), tmp_path)
    first, second, third = file["annotations"]
    assert [first["id"], second["id"], third["id"]] == [70, 1, 2]
    assert (first["segmentation"], first["area"], first["attributes"]) == (OUTLINE, 950.5, {"colour": "red"})
    assert first["bbox"] == pytest.approx([75, 40, 50, 20, THETA] if rotated_bbox else [74, 27, 52, 46])
    assert (second["segmentation"], second["iscrowd"]) == (ENTRIES[1]["segmentation"], 1)
    assert third["segmentation"] == [[0, 0, 4, 0, 4, 2, 0, 2]]
    assert (file["images"], file["licenses"], file["info"]) == (images, [{"id": 3}], {"year": 2020})


def test_a_moved_box_loses_its_outline_but_not_its_id(tmp_path):
    labels = read_labels(put(tmp_path, "a.json", coco(*ENTRIES))).select(np.array([1, 0]))
    labels.boxes[1] = 2, 1, 4, 2, 0
    kept, moved = rewritten(labels, tmp_path)["annotations"]
    assert (kept["id"], kept["segmentation"]) == (1, ENTRIES[1]["segmentation"])
    assert (moved["id"], moved["segmentation"], moved["area"]) == (70, [[0, 0, 4, 0, 4, 2, 0, 2]], 8)


def test_nothing_is_taken_from_a_file_that_has_changed(tmp_path, caplog):
    labels = read_labels(put(tmp_path, "a.json", coco(*ENTRIES)))
    put(tmp_path, "a.json", coco(*ENTRIES[1:]))
    assert [each["id"] for each in rewritten(labels, tmp_path)["annotations"]] == [1, 2, 3]
    assert "has changed" in caplog.text


def test_detectron2s_mode_does_not_outlive_its_numbers(tmp_path):
    assert "bbox_mode" not in rewritten(read_labels(put(tmp_path, *SAMPLES["detectron2"])), tmp_path)["annotations"][0]
