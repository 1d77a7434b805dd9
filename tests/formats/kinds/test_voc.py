import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels
from tests.formats.samples import BOX, CORNERS, SAMPLES, put, tags, voc


def test_a_renamed_xml_file_follows_its_own_name(tmp_path):
    path = put(tmp_path, "a.xml", SAMPLES["ssdd"][1].replace(">a<", ">old.jpg<"))
    assert read_labels(path).images[0].file_name == "a.png"


BNDBOX = f"<bndbox>{tags('xmin ymin xmax ymax', [74, 27, 126, 73])}</bndbox>"
POINTS = [*CORNERS, [80, 35]]


@pytest.mark.parametrize(
    "polygon",
    [
        "".join(tags(f"x{number} y{number}", point) for number, point in enumerate(POINTS, 1)),
        "".join(f"<pt>{tags('x y', point)}</pt>" for point in POINTS),
    ],
)
def test_a_polygon_is_an_outline(tmp_path, polygon):
    path = put(tmp_path, "a.xml", voc(f"{BNDBOX}<polygon>{polygon}</polygon>"))
    np.testing.assert_allclose(read_labels(path, rotated_bbox=True).boxes, [BOX])
    np.testing.assert_allclose(read_labels(path).boxes, [[100, 50, 52, 46, 0]])


def test_an_angle_of_unknown_meaning_is_refused(tmp_path):
    with pytest.raises(OdtkError, match="<angle>"):
        read_labels(put(tmp_path, "a.xml", voc(BNDBOX, "<angle>30</angle>")))
