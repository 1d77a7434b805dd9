import base64
import json
import math
import subprocess
import sys

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from odtk.errors import OdtkError
from odtk.formats import read_labels, text, where
from odtk.images import write_image
from odtk.spec import Category
from tests.formats.samples import BOX, CORNERS, FLAT, SAMPLES, THETA, coco, cvat, label_studio, labelme, put, tags, voc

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
        ("a.json", coco({"bbox": [75, 40, 50, 20], "segmentation": [FLAT]})),
        ("a.json", coco({"bbox": [75, 40, 125, 60], "bbox_mode": 0})),
        ("a.xml", voc(f"<bndbox>{tags('xmin ymin xmax ymax', [75, 40, 125, 60])}</bndbox>")),
        ("a.xml", cvat('<box label="car" xtl="75" ytl="40" xbr="125" ybr="60"/><points label="car" points="1,1"/>')),
        ("a.json", labelme({"points": [[125, 60], [75, 40]], "shape_type": "rectangle"})),
        ("a.txt", "0\t0.5\t0.5\t0.25\t0.2"),
    ],
)
def test_four_numbers_stay_upright(tmp_path, name, body):
    labels = read_labels(put(tmp_path, name, body))
    np.testing.assert_allclose(labels.boxes, [[100, 50, 50, 20, 0]])
    assert not labels.rotated


def test_rotated_bbox_fits_outlines(tmp_path):
    path = put(tmp_path, "a.json", coco({"bbox": [74, 27, 52, 46], "segmentation": [FLAT]}, {"bbox": [0, 0, 4, 2]}))
    labels = read_labels(path, rotated_bbox=True)
    np.testing.assert_allclose(labels.boxes, [BOX, [2, 1, 4, 2, 0]])
    assert labels.rotated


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


def test_coco_tables_may_be_loose(tmp_path):
    entries = [{"bbox": ["75", "40", "50", "20", "6.0"], "image_id": "1", "category_id": "7", "area": math.nan}]
    path = put(tmp_path, "a.json", coco(*entries, categories=[{"id": 7}, {"id": 0, "name": "bus"}]))
    labels = read_labels(path)
    assert labels.categories == [Category(7, "7"), Category(0, "bus")]
    assert labels.boxes.tolist() == [[100, 50, 50, 20, 6.0]]
    assert read_labels(put(tmp_path, "a.json", coco(*entries, categories=None))).categories == [Category(7, "7")]
    alone = read_labels(put(tmp_path, "a.json", coco(categories=None, annotations=None)))
    assert (len(alone), len(alone.images), alone.boxes.shape) == (0, 1, (0, 5))


def test_a_long_file_keeps_its_order_and_names_a_late_entry(tmp_path):
    entries = [{"bbox": [row, 0, 2, 2]} for row in range(5000)]
    assert read_labels(put(tmp_path, "a.json", coco(*entries))).boxes[:, 0].tolist() == list(range(1, 5001))
    entries[4500]["bbox"][1] = "top"
    with pytest.raises(OdtkError, match=r"annotations\[4500\].*bbox\[1\]"):
        read_labels(put(tmp_path, "a.json", coco(*entries)))


def area_around(mask):
    points = np.argwhere(mask)[:, None, ::-1] + [(0, 0), (1, 0), (1, 1), (0, 1)]
    return np.prod(cv2.minAreaRect(points.reshape(-1, 2).astype(np.float32))[1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(6))
def test_masks_in_label_files_match_pycocotools_and_opencv(tmp_path, seed):
    rng = np.random.default_rng(seed)
    mask = cv2.fillPoly(np.zeros((40, 70), np.uint8), [rng.integers(-15, 80, (5, 2)).astype(np.int32)], 1)
    packed = coco_mask.encode(np.asfortranarray(mask))["counts"].decode()

    def runs(flat):
        return np.diff(np.flatnonzero(np.diff(flat, prepend=0, append=2)), prepend=0).tolist()

    png = base64.b64encode(cv2.imencode(".png", mask)[1]).decode()
    files = [
        ("a.json", coco({"segmentation": {"size": [40, 70], "counts": packed}})),
        ("a.json", coco({"segmentation": {"size": [40, 70], "counts": runs(mask.T.ravel())}})),
        (
            "a.xml",
            cvat(f'<mask label="car" left="0" top="0" width="70" height="40" rle="{str(runs(mask.ravel()))[1:-1]}"/>'),
        ),
        ("a.json", labelme({"shape_type": "mask", "points": [[0, 0], [69, 39]], "mask": png})),
    ]
    boxes = np.concatenate([read_labels(put(tmp_path, *each)).boxes for each in files])
    np.testing.assert_allclose(boxes, boxes[[0] * 4], atol=1e-9)
    assert boxes[0, 2] * boxes[0, 3] == pytest.approx(area_around(mask), rel=1e-4)


def test_cvat_tracks_become_frames(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="75" ytl="40" xbr="125" ybr="60" rotation="90"/>'
    body = f'<annotations><track label="car">{box.format(3, 0)}{box.format(4, 1)}</track></annotations>'
    labels = read_labels(put(tmp_path, "a.xml", body))
    assert [each.file_name for each in labels.images] == ["frame_000003"]
    np.testing.assert_allclose(labels.boxes, [[100, 50, 50, 20, math.pi / 2]])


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


def test_a_renamed_xml_file_follows_its_own_name(tmp_path):
    path = put(tmp_path, "a.xml", SAMPLES["ssdd"][1].replace(">a<", ">old.jpg<"))
    assert read_labels(path).images[0].file_name == "a.png"


def test_yolo_splits_backgrounds_and_names(tmp_path):
    for split in ("train", "valid"):
        put(tmp_path / split, *SAMPLES["yolo"])
    write_image(tmp_path / "train/images/empty.JPG", np.zeros((8, 8, 3), np.uint8))
    path = tmp_path / "data.yaml"
    path.write_text("path: C:\\old\ntrain: ../train/images\nval: /home/old/valid/images\nnames:\n  1: 007\n  0: no\n")
    everything = read_labels(path)
    assert [each.file_name for each in everything.images] == [
        "train/images/a.png",
        "train/images/empty.JPG",
        "valid/images/a.png",
    ]
    assert everything.categories == [Category(0, "no"), Category(1, "007")]
    assert [each.file_name for each in read_labels(path, tmp_path / "valid/images", split="train").images] == ["a.png"]
    assert [each.file_name for each in read_labels(path, tmp_path, split="val").images] == ["valid/images/a.png"]


LAUGHS = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><annotation>&b;</annotation>'


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("a.json", "", "empty"),
        ("a.json", SAMPLES["coco"][1][:-30], "cut off"),
        ("a.json", '{\n"images": [,]}', "line 2"),
        ("a.json", '{"a": 1}', "any known format"),
        ("a.json", '{"images":' + "[" * 100_000, "nested"),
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
        ("a.txt", "Dear reader,\nhello", "line 1"),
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
        ("a.csv", "image,class,cx,cy,w,h,angle\n", "no header row"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_input_gets_one_message_with_its_file_and_entry(tmp_path, name, body, message):
    path = put(tmp_path, name, body)
    with pytest.raises(OdtkError, match=message) as caught:
        read_labels(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


def test_a_yolo_split_does_not_search_an_unrelated_tree(tmp_path):
    put(tmp_path / "home" / "other", *SAMPLES["yolo"])
    (tmp_path / "data.yaml").write_text("train: home\nnames: [car]")
    with pytest.raises(OdtkError, match="no label files in it"):
        read_labels(tmp_path / "data.yaml")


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
