import numpy as np
import pytest

from odtk.images import write_image
from odtk.inspection import inspect
from tests.formats.samples import coco, put

GOOD = "86 27 126 57 114 73 74 43 car 0\n"


def test_every_problem_has_its_file_and_line(tmp_path):
    faults = [
        "114 73 74 43 86 27 126 57 car 0",
        "5 5 9 5 9 5 5 5 car 0",
        "300 0 320 0 320 9 300 9 car 0",
        "0 0 40 0 21 30 19 30 Car 0",
        "nan 0 1 0 1 1 0 1 car 0",
    ]
    path = put(tmp_path, "a.txt", GOOD + "\n".join(faults))
    for name in ("gone", "cut", "twin", "deep"):
        put(tmp_path, f"{name}.txt", GOOD)
    whole = (tmp_path / "images/a.png").read_bytes()
    (tmp_path / "images/cut.png").write_bytes(whole[:-30])
    (tmp_path / "images/twin.png").write_bytes(whole)
    write_image(tmp_path / "images/deep.png", np.zeros((100, 200), np.uint16))
    found = {each.kind: each.place for each in inspect(path.parent, tmp_path / "images").problems}
    assert found == {
        "duplicate box": f"{path}: line 2",
        "zero-size box": f"{path}: line 3",
        "box outside its image": f"{path}: line 4",
        "far from rectangular": f"{path}: line 5",
        "unusable box": f"{path}: line 6",
        "missing image": f"{path.parent}: image 'gone'",
        "broken image": f"{path.parent}: image 'cut.png'",
        "duplicate image": f"{path.parent}: image 'twin.png'",
        "unusual bands or depth": f"{path.parent}: image 'deep.png'",
        "classes with one name": str(path.parent),
    }


def test_validation_labels_are_compared(tmp_path):
    train = put(tmp_path, "a.txt", GOOD)
    (tmp_path / "images/copy.png").write_bytes((tmp_path / "images/a.png").read_bytes())
    images = [{"id": 1, "file_name": "copy.png", "width": 100, "height": 200}]
    val = put(tmp_path, "val.json", coco({"bbox": [1, 1, 5, 5]}, images=images, categories=[{"id": 1, "name": "bus"}]))
    problems = inspect(train, tmp_path / "images", val_annotations=val).problems
    assert [each.kind for each in problems] == ["size mismatch", "in both train and val", "class only in val"]
    assert "EXIF" in problems[0].detail and [each.fatal for each in problems] == [True, False, True]


def test_a_class_of_val_may_be_spelt_another_way(tmp_path):
    train = put(tmp_path, "a.txt", GOOD.replace("car", "small-car"))
    val = put(tmp_path, "val.json", coco({"bbox": [1, 1, 5, 5]}, categories=[{"id": 1, "name": "Small Car"}]))
    problems = inspect(train, tmp_path / "images", val_annotations=val).problems
    assert [each.kind for each in problems] == ["in both train and val"]


@pytest.mark.parametrize(("names", "count"), [("a b c d e", 0), ("a b c d A", 1), ("x-y x_y c d D", 2)])
def test_classes_with_one_name_are_found_anywhere_in_the_list(tmp_path, names, count):
    categories = [{"id": number, "name": name} for number, name in enumerate(names.split(), 1)]
    path = put(tmp_path, "labels.json", coco({"bbox": [1, 1, 5, 5]}, categories=categories))
    assert [each.kind for each in inspect(path).problems] == ["classes with one name"] * count
