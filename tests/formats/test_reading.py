import math
import subprocess
import sys

import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels, text, where
from tests.formats.samples import BOX, CORNERS, FLAT, SAMPLES, coco, cvat, labelme, put, tags, voc

VARIATIONS = {
    "clean": lambda body: body,
    "windows": lambda body: "\ufeff" + body.replace("\n", "\r\n"),
    "blank lines": lambda body: "\n" + body.replace("\n", "\n\n") + "\n \n",
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_gives_the_same_car(tmp_path, sample):
    name, body = SAMPLES[sample]
    for variation, change in VARIATIONS.items():
        path = put(
            tmp_path / variation / "мои {0} данные", name.upper() if variation == "windows" else name, change(body)
        )
        for target in (path, path.parent):
            labels = read_labels(target)
            np.testing.assert_allclose(labels.boxes, [BOX], atol=1e-6)
            assert labels.rotated
            assert labels.heading == (sample == "hrsc")
            assert [(each.file_name, each.width, each.height) for each in labels.images] == [("a.png", 200, 100)]
            assert labels.categories[labels.labels[0]].name.lower() == ("text" if "icdar" in sample else "car")
            assert where(labels, 0).startswith(str(path))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.json", coco({"bbox": [75, 40, 50, 20], "segmentation": [[75, 40, 125, 40, 125, 60, 75, 60]]})),
        ("a.json", coco({"bbox": [75, 40, 125, 60], "bbox_mode": 0})),
        ("a.xml", voc(f"<bndbox>{tags('xmin ymin xmax ymax', [75, 40, 125, 60])}</bndbox>")),
        ("a.xml", cvat('<box label="car" xtl="75" ytl="40" xbr="125" ybr="60"/><points label="car" points="1,1"/>')),
        ("a.json", labelme({"points": [[125, 60], [75, 40]], "shape_type": "rectangle"})),
        ("a.txt", "0\t0.5\t0.5\t0.25\t0.2"),
        ("a.txt", "0 0,5 0,5 0,25 0,2"),
    ],
)
def test_four_numbers_stay_axis_aligned_and_cannot_be_called_rotated(tmp_path, name, body):
    labels = read_labels(path := put(tmp_path, name, body))
    np.testing.assert_allclose(labels.boxes, [[100, 50, 50, 20, 0]])
    assert not labels.rotated
    with pytest.raises(OdtkError, match="no angles or outlines"):
        read_labels(path, rotated_bbox=True)


@pytest.mark.parametrize(
    ("name", "body", "flag"),
    [
        ("a.json", coco({"bbox": FLAT, "iscrowd": "1"}), "crowd"),
        ("a.json", coco({"bbox": FLAT, "ignore": 1}), "ignore"),
        ("a.json", coco({"bbox": FLAT, "difficult": True}), "ignore"),
        ("a.txt", "86 27 126 57 114 73 74 43 small car 1", "ignore"),
        ("gt_a.txt", "86,27,126,57,114,73,74,43,Latin,###", "ignore"),
        ("a.xml", SAMPLES["ssdd"][1].replace("</name>", "</name><difficult>1</difficult>"), "ignore"),
        ("a.json", labelme({"points": CORNERS, "difficult": True}), "ignore"),
    ],
)
def test_flags_are_kept(tmp_path, name, body, flag):
    labels = read_labels(put(tmp_path, name, body))
    assert (labels.crowd[0], labels.ignore[0]) == (flag == "crowd", flag == "ignore")


@pytest.mark.parametrize(
    ("word", "is_on"),
    [("0,00", False), ("nan", False), ("N/A", False), ("FALSCH", False), ("1,0", True), ("VRAI", True)],
)
def test_flags_are_read_as_spreadsheets_spell_them(tmp_path, word, is_on):
    body = f"image;class;x1;y1;x2;y2;x3;y3;x4;y4;ignore;crowd\na.png;car;86;27;126;57;114;73;74;43;{word};{word}"
    labels = read_labels(put(tmp_path, "a.csv", body))
    assert labels.ignore[0] == labels.crowd[0] == is_on


def test_a_class_is_one_class_in_either_unicode_form(tmp_path):
    body = "".join(f"86 27 126 57 114 73 74 43 {name} 0\n" for name in ("caf\u00e9", "cafe\u0301"))
    assert read_labels(put(tmp_path, "a.txt", body)).labels.tolist() == [0, 0]


LAUGHS = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><annotation>&b;</annotation>'


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("a.json", "", "empty"),
        ("a.json", SAMPLES["coco"][1][:-30], "cut off"),
        ("a.json", '{\n"images": [,]}', "line 2"),
        ("a.json", '{"a": 1}', "not a known format"),
        ("a.json", '{"images":' + "[" * 2_000_000, "nested"),  # Python's limit is the size of the stack
        ("a.json", coco({"bbox": [0, 0, math.nan, 1]}), r"annotations\[0\]: the box is not finite"),
        ("a.json", coco({"bbox": FLAT}, {"bbox": [0, 0, -1, 1, 0]}), r"annotations\[1\]: the box has a negative size"),
        ("a.json", coco({"bbox": [0, 0, 1e30, 1]}), "past the limit"),
        ("a.json", coco({"bbox": [0, 0, 1]}), "3 numbers"),
        ("a.json", coco({}), "neither a bbox nor"),
        ("a.json", coco({"bbox": FLAT, "image_id": 9}), r"annotations\[0\]: unknown image_id 9"),
        ("a.json", coco({"bbox": FLAT, "category_id": 0}), "unknown category_id 0"),
        ("a.json", coco(images=[{"id": 1, "file_name": "a"}] * 2), "same id"),
        ("a.json", coco({"segmentation": {"size": [2, 2], "counts": [1, 10**12]}}), "do not fit"),
        ("a.json", SAMPLES["coco"][1].encode("utf-16"), "UTF-8"),
        ("a.txt", SAMPLES["dota"][1].encode("utf-16"), "UTF-8"),
        ("a.txt", SAMPLES["dota"][1] + "1 2 3 4 5", "line 4"),
        ("a.txt", SAMPLES["dota"][1] + "nan 27 126 57 114 73 74 43 car 0", "line 4: the box is not finite"),
        ("a.txt", SAMPLES["dota"][1] + "#N/A 27 126 57 114 73 74 43 car 0", "line 4"),
        ("a.txt", "Dear reader,\nhello", "Dear reader"),
        ("a.txt", "3 0.5 0.5 0.1 0.1", "line 1: unknown class 3"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.7", "angle"),
        ("a.txt", "0 86 27 126 57 114 73 74 43.5", "neither YOLO"),
        ("b.txt", SAMPLES["yolo"][1], "'b' is missing"),
        ("a.xml", LAUGHS, "entities"),
        ("a.xml", SAMPLES["ssdd"][1][:-9], "cut off"),
        ("a.xml", SAMPLES["ssdd"][1].replace("126", "x"), "object 1: x2 is not a number"),
        ("a.xml", voc(f"<robndbox>{tags('cx cy w h angle', [9, 9, 4, 2, 45])}</robndbox>"), "radians"),
        ("a.yaml", "names: !!python/object/apply:os.getcwd []\ntrain: images", "`names` must list"),
        ("a.yaml", "a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "`names` must list"),
        ("a.yaml", "names: " + "[" * 1000, "not valid YAML"),
        ("a.xlsx", b"PK\3\4\0\xff", "not a known format"),
        ("a.json", SAMPLES["labelme"][1].replace("car", "淺").encode("gbk"), "not UTF-8"),
        (
            "a.csv",
            SAMPLES["csv"][1].replace("y4", "y4,ignore").replace("43", "43,perhaps"),
            "line 2: ignore is 'perhaps'",
        ),
        ("a.txt", SAMPLES["dota"][1] + "0 0.4 0.2 0.6 0.5 0.5 0.7 0.3 0.4", "line 4: expected a class"),
        ("gt_a.txt", "86,5,27,5,126,5,57,5,114,5,73,5,74,5,43,5,EXIT", "decimal commas"),
        ("a.txt", "86,27,126,57,114,73,74,43,car\n" * 9 + "86,27,126,57,114,73,74,43,bus", "classes or transcriptions"),
        ("a.xml", cvat('<points label="car" points="1,1"/>'), "no boxes or outlines"),
        ("gt_a.txt", '86,27,"1,126",57,114,73,74,43,EXIT', "line 1: not a number: '1,126'"),
        ("gt_a.txt", SAMPLES["icdar"][1] + "86,,126,57,114,73,74,43,7", "line 2: not a number"),
        ("a.txt", "86 27 1\u00a0126 57 114 73 74 43 car 0", "43 is another number"),
        ("a.xml", cvat('<cuboid label="car"/>'), "<cuboid> shapes cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_input_gets_one_message_with_its_file_and_entry(tmp_path, name, body, message):
    path = put(tmp_path, name, body)
    with pytest.raises(OdtkError, match=message) as caught:
        read_labels(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("name", "limit"), [("a.json", text.MAX_JSON_BYTES), ("a.txt", text.MAX_TEXT_BYTES)])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, name, limit):
    path = put(tmp_path, name, "1")
    with path.open("r+b") as file:
        file.truncate(limit + 1)
    with pytest.raises(OdtkError, match="past the limit"):
        read_labels(path)


def test_reading_loads_nothing_heavy(tmp_path):
    code = (
        "import sys, odtk.formats as f; f.read_labels(sys.argv[1]); print({'torch', 'numba', 'cv2'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code, put(tmp_path, *SAMPLES["coco"])], capture_output=True, text=True)
    assert done.stdout == "set()\n"


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("dota", (2, 600, 6)),
        ("yolo-obb-roboflow/obb.yaml", (10, 104, 0)),
        ("icdar2015/gt", (6, 61, 38)),
        ("icdar2015/gt_with_bom", (5, 27, 19)),
        ("rolabelimg", (40, 207, 0)),
        ("ssdd-xml", (39, 48, 0)),
        ("hrsc", (1, 1, 0)),
        ("labelme", (3, 14, 2)),
        ("label-studio", (3, 25, 0)),
        ("coco-rle", (2, 43, 2)),
        ("coco-polygons", (100, 144, 0)),
    ],
)
def test_real_files(data, folder, counts):
    labels = read_labels(data / "formats" / folder, rotated_bbox=True)
    assert (len(labels.images), len(labels), (labels.ignore | labels.crowd).sum()) == counts
