import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels
from odtk.images import write_image
from odtk.spec import Category
from tests.formats.samples import BOX, SAMPLES, class_names, put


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


def test_a_yolo_split_does_not_search_an_unrelated_tree(tmp_path):
    put(tmp_path / "home" / "other", *SAMPLES["yolo"])
    (tmp_path / "data.yaml").write_text("train: home\nnames: [car]")
    with pytest.raises(OdtkError, match="no label files in it"):
        read_labels(tmp_path / "data.yaml")


def test_splits_may_have_the_users_own_names(tmp_path):
    for split in ("one", "two", "three"):
        put(tmp_path / split, *SAMPLES["yolo"])
    (tmp_path / "batch.txt").write_text("data/three/images/a.png\n")
    path = tmp_path / "data.yaml"
    path.write_text("names: [car]\nnc: 1\nTrain: one/images\nvalidation: .\\two\\images\\\nBatch 3: batch.txt\n")
    folders = {
        split: [each.file_name[:-13] for each in read_labels(path, split=split).images] for split in ("train", "val")
    }
    assert folders == {"train": ["one", "three"], "val": ["two"]}
    assert len(read_labels(tmp_path)) == 3


def test_an_export_without_images_takes_them_from_the_folder_given(tmp_path):
    put(tmp_path, "unused", "")
    (labels := tmp_path / "export/labels/train").mkdir(parents=True)
    (labels / "a.txt").write_text(SAMPLES["yolo"][1])
    (tmp_path / "export/train.txt").write_text("data/images/train/a.png\n")
    (path := tmp_path / "export/data.yaml").write_text("names:\n  0: car\npath: .\ntrain: train.txt\n")
    np.testing.assert_allclose(read_labels(path, tmp_path / "images").boxes, [BOX])
    with pytest.raises(OdtkError, match="'a' is missing"):
        read_labels(path)


def test_labeltxt_holds_dotas_lines_under_the_yaml_files_names(tmp_path):
    put(tmp_path / "train", "a.txt", "86 27 126 57 114 73 74 43 small-car 0\n0 0 9 0 9 9 0 9 bike 0").parent.rename(
        tmp_path / "train/labelTxt"
    )
    (tmp_path / "data.yaml").write_text("path: ../elsewhere\ntrain: train/images\nnames: [bus, small car]")
    labels = read_labels(tmp_path / "data.yaml")
    np.testing.assert_allclose(labels.boxes[0], BOX)
    assert (labels.labels.tolist(), class_names(labels)) == ([1, 2], ["small car", "bike"])
