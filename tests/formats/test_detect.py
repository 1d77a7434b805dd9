import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels
from odtk.images import write_image
from tests.formats.samples import SAMPLES, coco, put


def test_bad_folders(tmp_path):
    with pytest.raises(OdtkError, match="no label files"):
        read_labels(tmp_path)
    with pytest.raises(OdtkError, match="No such file"):
        read_labels(tmp_path / "absent.json")
    put(tmp_path, "train.json", coco())
    put(tmp_path, "val.json", coco())
    with pytest.raises(OdtkError, match="several label files"):
        read_labels(tmp_path)
    put(tmp_path, *SAMPLES["dota"])
    with pytest.raises(OdtkError, match="several formats"):
        read_labels(tmp_path)


@pytest.mark.parametrize("sample", ["rolabelimg", "labelme", "dota"])
def test_labels_are_told_from_companions_by_their_content(tmp_path, sample):
    name, body = SAMPLES[sample]
    stems = ["Licence Plates/1", "license", "license_plate_2", "readme", "test"]
    for stem in stems:
        put(tmp_path, stem + name[1:], body.replace("a.png", "gone.png").replace(">a<", ">gone<"))
    for companion, text in {
        "README.dataset.txt": "Cars",
        "train.txt": "a.png",
        "notes.json": "{}",
        "sysdata.xml": "<a/>",
    }.items():
        put(tmp_path, companion, text)
    assert [each.file_name for each in read_labels(tmp_path / "labels").images] == stems


def test_a_file_named_after_an_image_is_never_passed_over(tmp_path):
    put(tmp_path, *SAMPLES["dota"])
    write_image(tmp_path / "images/test.png", np.zeros((8, 8), np.uint8))
    put(tmp_path, "test.txt", "")
    assert [each.file_name for each in read_labels(tmp_path / "labels").images] == ["a.png", "test.png"]
    put(tmp_path, "test.json", SAMPLES["labelme"][1][:-9])
    with pytest.raises(OdtkError, match="cut off"):
        read_labels(tmp_path / "labels")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.txt", "86\t27\t126\t57\t114\t73\t74\t43\t36.9\t74\t27\t52\t46"),
        ("a.txt", "4,0.43,0.63,0.57,0.37,0.27,0.57,0.73,0.43,,"),
        ("a.txt", "4,0.43,0.63,0.57,0.37,0.27,0.57,0.73,0.43,car,"),
        ("a.txt", "YOLO_OBB\n0 100.0 50.0 50.0 20.0 -36.9"),
        ("Label.txt", 'a.png\t[{"points": [[86, 27], [126, 57], [114, 73], [74, 43]]}]'),
        ("a.xml", "<annotation><objects><object/></objects></annotation>"),
        ("a.json", '{"images": {"id": 1}, "annotations": []}'),
        ("a.png.json", '{"size": {}, "objects": []}'),
        ("a.csv", "image,class,cx,cy,w,h,angle\n"),
    ],
)
def test_other_formats_are_called_unknown(tmp_path, name, body):
    path = put(tmp_path, name, body)
    write_image(path.with_name("a.png"), np.zeros((8, 8), np.uint8))  # which must not be taken for a mask
    for target in (path, path.parent):
        with pytest.raises(OdtkError, match=f"{name}: not a known format.*COCO.*Shapefile.*YOLO"):
            read_labels(target)
