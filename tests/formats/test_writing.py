import csv
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from odtk.errors import OdtkError
from odtk.formats import check_output, holds_only_results, output_format, read_detections, read_labels, write_labels
from odtk.geometry import to_corners
from odtk.images import locate_images, write_image
from tests.formats.samples import BOX, CORNERS, FLAT, THETA, label_set, put

OUTPUTS = {"coco": "out.json", "csv": "out.csv", "cvat": "out.xml", "dota": "out", "yolo": "out"}


def rows_of(labels):
    """What must survive: image, class and corners in order, so that the heading is kept too."""
    keys = [
        (labels.images[i].file_name, labels.categories[c].name)
        for i, c in zip(labels.image_index, labels.labels, strict=True)
    ]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return [keys[row] for row in order], to_corners(labels.boxes)[order], (labels.ignore | labels.crowd)[order]


@pytest.fixture
def labels(tmp_path):
    boxes = np.random.default_rng(0).uniform((0, 0, 1, 1, -np.pi), (200, 100, 300, 40, np.pi), (60, 5))
    files = ("a.png", "my scene.v2.png", "船.png", "empty.png")
    for name in files:
        write_image(tmp_path / "pictures" / name, np.zeros((100, 200), np.uint8))
    rows = np.arange(60)
    return label_set(boxes, files, ("car", "船"), image_index=rows % 3, ignore=rows % 7 == 0, heading=True)


@pytest.mark.parametrize("to", OUTPUTS)
def test_round_trips_keep_corners(tmp_path, labels, to):
    write_labels(labels, tmp_path / OUTPUTS[to], to, clip=False)
    keeps = output_format(tmp_path / OUTPUTS[to], to).keeps
    back = read_labels(tmp_path / OUTPUTS[to], tmp_path / "pictures")
    (keys, corners, flags), (back_keys, back_corners, back_flags) = rows_of(labels), rows_of(back)
    assert back_keys == keys
    assert np.abs(back_corners - corners).max() < 0.01
    assert (back_flags.tolist() == flags.tolist()) == ("ignore" in keeps)
    assert {each.file_name for each in back.images} == {each.file_name for each in labels.images}
    assert back.heading == ("heading" in keeps)


@pytest.mark.parametrize("to", ["coco", "csv", "cvat", "dota-task1"])
@pytest.mark.parametrize("count", [60, 0])
def test_results_round_trip(tmp_path, labels, to, count):
    found = replace(labels, scores=np.linspace(0, 1, 60), ignore=labels.crowd).select(np.arange(count))
    write_labels(found, tmp_path / "out", to)
    back = read_detections(tmp_path / "out", labels)
    back = back.select(np.argsort(back.scores))
    assert (back.image_index.tolist(), back.labels.tolist()) == (found.image_index.tolist(), found.labels.tolist())
    np.testing.assert_allclose(back.scores, found.scores, atol=1e-7)
    np.testing.assert_allclose(to_corners(back.boxes), to_corners(found.boxes), atol=0.01)


@pytest.mark.parametrize("to", ["coco", "csv", "cvat", "dota"])
def test_each_flag_survives_and_dota_calls_a_crowd_difficult(tmp_path, to):
    ignore, crowd = np.array([True, False, False]), np.array([False, True, False])
    write_labels(label_set([BOX] * 3, ignore=ignore, crowd=crowd), tmp_path / OUTPUTS[to], to)
    back = read_labels(tmp_path / OUTPUTS[to])
    expected = [ignore, crowd] if to != "dota" else [ignore | crowd, ignore & crowd]
    np.testing.assert_array_equal([back.ignore, back.crowd], expected)


def test_what_is_written_follows_each_format(tmp_path):
    found = label_set([BOX], scores=np.array([0.5], np.float32))
    for to, name in (OUTPUTS | {"dota-task1": "task1", "yolo": "yolo"}).items():
        write_labels(found, tmp_path / name, to)
    file = json.loads((tmp_path / "out.json").read_text())
    [entry] = file["annotations"]
    assert entry["bbox"] == pytest.approx([75, 40, 50, 20, THETA])
    assert (entry["image_id"], entry["category_id"], entry["score"], entry["segmentation"]) == (1, 1, 0.5, [FLAT])
    assert file["images"] == [{"id": 1, "file_name": "a.png", "width": 200, "height": 100}]
    assert file["categories"] == [{"id": 1, "name": "car"}]
    *corners, name, difficult = (tmp_path / "out/a.txt").read_text().split()
    assert (list(map(float, corners)), name, difficult) == (FLAT, "car", "0")
    image, *values = (tmp_path / "task1/Task1_car.txt").read_text().split()
    assert (image, list(map(float, values))) == ("a", [0.5, *FLAT])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "yolo/labels/a.txt"), [0, *np.divide(CORNERS, (200, 100)).ravel()])
    assert yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["names"] == {0: "car"}
    box = ElementTree.parse(tmp_path / "out.xml").find("image/box")
    assert [float(box.get(key)) for key in ("xtl", "ybr", "rotation")] == pytest.approx([75, 60, np.degrees(THETA)])


def test_axis_aligned_boxes_have_four_numbers(tmp_path):
    write_labels(label_set([[100, 50, 50, 20, 0]], rotated=False), tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["annotations"][0]["bbox"] == [75, 40, 50, 20]


def test_true_quadrilaterals_survive_coco_until_their_box_moves(tmp_path):
    corners = [10, 10, 60, 12, 55, 40, 14, 30]
    write_labels(
        read_labels(put(tmp_path, "a.txt", "{} {} {} {} {} {} {} {} car".format(*corners))), tmp_path / "a.json"
    )
    labels = read_labels(tmp_path / "a.json")
    write_labels(labels, tmp_path / "same", "dota")
    assert list(map(float, (tmp_path / "same/a.txt").read_text().split()[:8])) == corners
    write_labels(replace(labels, boxes=np.array([BOX])), tmp_path / "moved", "dota")
    assert list(map(float, (tmp_path / "moved/a.txt").read_text().split()[:8])) == FLAT


@pytest.mark.parametrize("to", ["dota", "dota-task1", "yolo"])
def test_nothing_is_written_outside_the_folder(tmp_path, to):
    files = ("../../a.png", "..\\x\\a.png", f"{tmp_path}/a.png", "C:\\y\\a.png", "../b.png", "/b/.././c.png")
    found = label_set([BOX] * 6, files, ("../../up", "/root"), scores=np.ones(6))
    out = tmp_path / "deep" / "er" / "out"
    write_labels(found, out, to)
    written = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert len(written) == {"dota": 6, "dota-task1": 2, "yolo": 7}[to]
    assert all(each.is_relative_to(out) for each in written)


def test_a_link_out_of_the_folder_is_not_followed(tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/labels").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(OdtkError, match="leads out"):
        write_labels(label_set([BOX]), tmp_path / "out", "yolo")


def test_two_images_never_share_a_label_file(tmp_path):
    with pytest.raises(OdtkError, match="share one label file"):
        write_labels(label_set([BOX] * 2, ("a.png", "A.jpg")), tmp_path, "dota")


@pytest.mark.parametrize("to", OUTPUTS)
def test_existing_labels_need_the_flag(tmp_path, to):
    path = tmp_path / OUTPUTS[to]
    write_labels(label_set([BOX]), path, to)
    with pytest.raises(OdtkError, match="overwrite=True"):
        write_labels(label_set([]), path, to)
    write_image(tmp_path / "images/a.png", np.zeros((100, 200), np.uint8))
    assert len(read_labels(path, tmp_path / "images")) == 1
    write_labels(label_set([]), path, to, overwrite=True)
    assert len(read_labels(path, tmp_path / "images")) == 0


@pytest.mark.parametrize("other", ["notes.txt", "a.png"])
def test_a_full_disk_leaves_a_folder_as_it_was(tmp_path, monkeypatch, other):
    write_labels(label_set([BOX] * 2, ("a.png", "b.png")), tmp_path, "dota")
    (tmp_path / other).write_text("mine")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    write, room = Path.write_bytes, [True, False]

    def fill(path, content):
        if not room.pop(0):
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OdtkError, match="No space"):
        write_labels(label_set([], ("a.png", "b.png")), tmp_path, "dota", overwrite=True)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize("to", ["csv", "cvat", "yolo"])
def test_class_names_stay_text(tmp_path, to):
    names = ("=1+1", "'=2", "@x", '<a b="c">&amp;', "no", "a, b: c")
    put(tmp_path, "unused", "")
    write_labels(label_set([BOX] * 6, names=names), tmp_path / OUTPUTS[to], to)
    back = read_labels(tmp_path / OUTPUTS[to], tmp_path / "images")
    assert tuple(back.categories[each].name for each in back.labels) == names
    if to == "csv":
        rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
        assert not any(row["class"].startswith(("=", "@")) for row in rows)


def test_outputs_are_checked_beforehand(tmp_path):
    assert [check_output(tmp_path / name) for name in ("a", "a.JSON", "a.xml", "a.yaml")] == [
        "coco",
        "coco",
        "cvat",
        "yolo",
    ]
    (tmp_path / "file").touch()
    for path, to, message in [
        ("a.txt", None, "names no format"),
        ("a", "voc", "unknown"),
        (".", None, "folder"),
        ("file/a", None, "a file"),
    ]:
        with pytest.raises(OdtkError, match=message):
            check_output(tmp_path / path, to)


@pytest.mark.parametrize("to", ["dota", "yolo"])
def test_a_new_folder_appears_only_when_it_is_whole(tmp_path, monkeypatch, to):
    write, seen = Path.write_bytes, []
    monkeypatch.setattr(Path, "write_bytes", lambda *a: (seen.append((tmp_path / "out").exists()), write(*a))[1])
    write_labels(label_set([BOX] * 2, ("a.png", "b.png")), tmp_path / "out", to)
    assert set(seen) == {False} and os.listdir(tmp_path) == ["out"]  # noqa: PTH208


def test_labels_that_were_replaced_only_in_part_are_refused(tmp_path, monkeypatch):
    labels, move = label_set([BOX] * 2, ("a.png", "b.png")), Path.replace
    (tmp_path / "a.png").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", lambda old, new: sys.exit() if old.name == "b.txt" else move(old, new))
        write_labels(labels, tmp_path, "dota")
    with pytest.raises(OdtkError, match="was stopped"):
        read_labels(tmp_path)
    write_labels(labels, tmp_path, "dota", overwrite=True)
    assert len(read_labels(tmp_path)) == 2 and (tmp_path / "a.png").read_text() == "mine"


def test_other_text_files_outlive_the_folders_replacement(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_labels(label_set([BOX]), tmp_path, "dota", overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine" and (tmp_path / "a.txt").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these names")
@pytest.mark.parametrize("to", OUTPUTS)
@pytest.mark.parametrize("name", ["T12:30:00 <a>?.png", os.fsdecode(b"caf\xe9.png")], ids=["colons", "not UTF-8"])
def test_labels_still_match_an_image_with_an_odd_name(tmp_path, to, name):
    write_image(tmp_path / "pictures" / name, np.zeros((100, 200), np.uint8))
    write_labels(label_set([BOX], (name,)), tmp_path / OUTPUTS[to], to)
    [image] = read_labels(tmp_path / OUTPUTS[to], tmp_path / "pictures").images
    assert locate_images([image.file_name], tmp_path / "pictures") == [tmp_path / "pictures" / name]


def test_a_hidden_image_gets_no_label_file_under_another_name(tmp_path):
    with pytest.raises(OdtkError, match="cannot give its name"):
        write_labels(label_set([BOX], (".a.png",)), tmp_path, "dota")


@pytest.mark.parametrize(
    ("to", "name", "foreign"),
    [
        ("coco", "", '[{"image_id": 1, "category_id": 1, "score": 0.5, "bbox": [0, 0, 1, 1]}]'),
        ("csv", "", "image,class,score,x1,y1,x2,y2,x3,y3,x4,y4\na.png,car,0.5,0,0,1,0,1,1,0,1"),
        ("dota-task1", "Task1_car.txt", "a 0.5 0.00 0.00 9.00 0.00 9.00 9.00 0.00 9.00"),
    ],
)
def test_only_our_own_results_count_as_replaceable(tmp_path, to, name, foreign):
    path = tmp_path / "out"
    write_labels(label_set([BOX], scores=np.ones(1)), path, to)
    assert holds_only_results(path, to)
    (path / name).write_text(foreign)
    assert not holds_only_results(path, to)
    if to != "dota-task1":
        write_labels(label_set([BOX]), path, to, overwrite=True)
        assert not holds_only_results(path, to)
