import json
import math

import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels
from tests.formats.samples import (
    BOX,
    CORNERS,
    STUDIO_BOX,
    THETA,
    class_names,
    label_studio,
    put,
)


def test_label_studio_leaves_out_unlabelled_tasks(tmp_path, caplog):
    value = {
        "x": 50,
        "y": 50,
        "radiusX": 12.5,
        "radiusY": 10,
        "rotation": math.degrees(THETA),
        "ellipselabels": ["car"],
    }
    tasks = json.loads(label_studio({"type": "ellipselabels", "value": value}))
    tasks.append({"data": {"image": "b.png"}, "annotations": [{"was_cancelled": True}]})
    labels = read_labels(put(tmp_path, "a.json", json.dumps(tasks)))
    np.testing.assert_allclose(labels.boxes, [BOX])
    assert len(labels.images) == 1
    assert "left out 1 tasks" in caplog.text


RECTANGLE = {"type": "rectanglelabels", "value": STUDIO_BOX | {"rectanglelabels": ["car"]}}


def test_a_closed_vector_is_a_polygon_and_an_open_one_a_line(tmp_path, caplog):
    value = {"vertices": [{"x": x / 2, "y": y} for x, y in CORNERS], "vectorlabels": ["van"]}
    results = [{"type": "vectorlabels", "value": value | {"closed": closed}} for closed in (True, False)]
    labels = read_labels(put(tmp_path, "a.json", label_studio(*results, {"type": "choices"})))
    np.testing.assert_allclose(labels.boxes, [BOX])
    assert class_names(labels) == ["van"] and "left out 1 key points and open lines" in caplog.text


@pytest.mark.parametrize("kind", ["magicwand", "brushlabels", "somethingnew", "labels"])
def test_a_region_of_another_type_is_refused(tmp_path, kind):
    with pytest.raises(OdtkError, match=rf"result \[1\]: results of type '{kind}'"):
        read_labels(put(tmp_path, "a.json", label_studio(RECTANGLE, {"type": kind, "id": "x"})))
