import json

import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_detections, write_labels
from tests.formats.samples import BOX, FLAT, THETA, label_set

TRUTH = label_set([BOX], ("val/a.png", "val/b.png"), ("car", "tennis court"))
ENTRY = {"image_id": 2, "category_id": 1, "score": 0.5, "bbox": [75, 40, 50, 20, THETA]}


def read(tmp_path, content):
    (tmp_path / "found.json").write_text(json.dumps(content))
    return read_detections(tmp_path / "found.json", TRUTH)


@pytest.mark.parametrize("content", [[ENTRY], {"annotations": [ENTRY]}])
def test_without_tables_ids_are_the_truths(tmp_path, content):
    found = read(tmp_path, content)
    assert (found.image_index.tolist(), found.labels.tolist(), found.scores.tolist()) == ([1], [0], [0.5])
    np.testing.assert_allclose(found.boxes, [BOX])


@pytest.mark.parametrize("content", [[], {"annotations": []}])
def test_finding_nothing_is_valid(tmp_path, content):
    assert read(tmp_path, content).scores.shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 3}, "unknown image_id 3"),
        ({"category_id": 0}, "unknown category_id 0"),
        ({"score": None}, "the score"),
    ],
)
def test_faults_name_their_entry(tmp_path, change, message):
    with pytest.raises(OdtkError, match=rf"found.json: \[1\]: {message}"):
        read(tmp_path, [ENTRY, ENTRY | change])


def test_polygons_correct_the_sign_of_results(tmp_path):
    found = read(tmp_path, [ENTRY | {"bbox": [75, 40, 50, 20, -THETA], "segmentation": [FLAT]}])
    np.testing.assert_allclose(found.boxes, [BOX])


def test_own_tables_are_joined_by_name(tmp_path, caplog):
    files, names = ("B.PNG", "set/val/a.png", "set/train/a.png"), ("Tennis-court", "car")
    write_labels(label_set([BOX] * 3, files, names, scores=np.ones(3)), tmp_path / "found.json")
    found = read_detections(tmp_path / "found.json", TRUTH)
    assert (found.image_index.tolist(), found.labels.tolist()) == ([1, 0], [1, 0])
    assert "left out 1 detections" in caplog.text


@pytest.mark.parametrize("tables", [{"files": ("other.png",)}, {"names": ("bus",)}])
def test_results_for_other_data_are_an_error_not_a_zero_score(tmp_path, tables):
    write_labels(label_set([BOX], **tables, scores=np.ones(1)), tmp_path / "found.json")
    with pytest.raises(OdtkError, match="all the detections"):
        read_detections(tmp_path / "found.json", TRUTH)
