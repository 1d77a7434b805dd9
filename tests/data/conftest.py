from dataclasses import replace

import numpy as np
import pytest

from odtk.data.dataset import Dataset
from odtk.detections import Category, Detections, ImageInfo, LabelSet
from odtk.images import write_image


@pytest.fixture
def dataset_of(tmp_path):
    """Make a data set from one (pixels, boxes) or (pixels, boxes, labels) an image."""

    def make(*scenes, suffix=".png"):
        images, found = [], []
        for index, (pixels, boxes, *labels) in enumerate(scenes):
            write_image(tmp_path / f"{index}{suffix}", pixels)
            images.append(ImageInfo(index, f"{index}{suffix}"))
            labels = np.array(labels[0] if labels else [0] * len(boxes), int)
            found.append(Detections(np.array(boxes, float).reshape(-1, 5), np.ones(len(boxes)), labels))
        labels = LabelSet.from_detections(images, [Category(1, "a"), Category(2, "b")], found)
        return Dataset.locate(replace(labels, scores=None), tmp_path)

    return make
