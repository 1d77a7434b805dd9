from contextlib import closing

import numpy as np
import pytest

from odtk.detections import Detections
from odtk.tracking import Tracks
from odtk.tracking.table import TableWriter, is_track_table
from tests.videos import rows_of


@pytest.mark.parametrize(("name", "cell"), [("=1+1", "'=1+1"), ('Käfer, "alt"', 'Käfer, "alt"')])
def test_each_value_is_in_its_column_and_class_names_stay_text(tmp_path, name, cell):
    objects = Detections(np.array([(10, 20, 30, 4, -0.5)]), np.array([0.75]), np.array([1]), ("car", name))
    with closing(TableWriter(path := tmp_path / "t.csv")) as writer:
        writer.write(Tracks(3, np.array([7]), objects, np.array([False])), time=0.12)
    box = {"cx": "10.00", "cy": "20.00", "w": "30.00", "h": "4.00", "theta": "-0.5000"}
    assert rows_of(path) == [
        {"frame": "3", "time": "0.120", "id": "7", "class": cell, "score": "0.750", **box, "detected": "0"}
    ]
    assert is_track_table(path)
