import json

import pytest

from tests.formats.samples import THETA, coco, put


def test_dota_to_coco_and_no_overwriting(tmp_path, cli):
    labels, out = put(tmp_path, "a.txt", "86 27 126 57 114 73 74 43 car 1"), tmp_path / "out.json"
    assert cli("convert", labels, out)[0] == 0
    [entry] = json.loads(out.read_text())["annotations"]
    assert (entry["bbox"], entry["ignore"]) == (pytest.approx([75, 40, 50, 20, THETA]), 1)
    code, _, errors = cli("convert", labels, out)
    assert (code, errors) == (1, f"odtk: error: {out}: already exists; pass --overwrite to replace it\n")
    assert cli("convert", labels, out, "--overwrite")[0] == 0


def test_yolo_takes_missing_sizes_from_the_images(tmp_path, cli):
    labels = put(tmp_path, "a.json", coco({"bbox": [100, 50, 50, 20, 0]}, images=[{"id": 1, "file_name": "a.png"}]))
    command = ["convert", labels, tmp_path / "out", "--to", "yolo", "--box-form", "detectron2"]
    assert "--images" in cli(*command)[2]
    assert cli(*command, "--images", tmp_path / "images")[0] == 0
    assert list(map(float, (tmp_path / "out/labels/a.txt").read_text().split()[:3])) == [0, 0.375, 0.4]


@pytest.mark.parametrize(("flags", "left"), [([], 0), (["--no-clip"], -0.05)])
def test_yolos_corners_are_clipped_unless_told_not_to(tmp_path, cli, flags, left):
    labels = put(tmp_path, "a.txt", "-10 10 40 10 40 30 -10 30 car 0")
    assert cli("convert", labels, tmp_path / "out", "--to", "yolo", *flags)[0] == 0
    assert float((tmp_path / "out/labels/a.txt").read_text().split()[1]) == left
    assert not list(tmp_path.glob(".*"))
