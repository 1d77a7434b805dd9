import json

import pytest

import odtk

QUICK = {"backbone_weights": "random", "crop": 64, "batch": 2, "device": "cpu"}


@pytest.fixture
def quick(cars, tmp_path):
    """Train m.pth with tiny steps, by default on the 8 validation images of `cars`."""

    def train(**settings):
        return odtk.train(tmp_path / "m.pth", **(QUICK | {"images": cars.images, "annotations": cars.val} | settings))

    return train


@pytest.fixture
def write_labels(tmp_path):
    """Write the first `count` images of a COCO file to another, after `change` has had its way with them."""

    def write(source, name, count, change=lambda labels: None):
        labels = json.loads(source.read_text())
        labels["images"] = labels["images"][:count]
        ids = {image["id"] for image in labels["images"]}
        labels["annotations"] = [each for each in labels["annotations"] if each["image_id"] in ids]
        change(labels)
        (tmp_path / name).write_text(json.dumps(labels))
        return tmp_path / name

    return write
