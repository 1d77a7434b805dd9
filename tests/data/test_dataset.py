import numpy as np
import pytest
from PIL import Image

from odtk import OdtkError
from odtk.data.dataset import Dataset
from odtk.labels import ImageInfo
from odtk.spec import Category, InputSpec
from tests.data.samples import labels_of, without_files


def test_labels_drawn_without_a_photos_exif_orientation_are_refused(tmp_path):
    exif, labels = Image.Exif(), labels_of({"a.jpg": ([[9, 9, 9, 9, 0]],)})
    exif[274], labels.images[0] = 6, ImageInfo(1, "a.jpg", 64, 32)
    Image.new("RGB", (64, 32)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(OdtkError, match=r"a\.jpg: is 32 x 64, but .* says 64 x 32.*EXIF"):
        Dataset.locate(labels, tmp_path).read(0, InputSpec((32, 32)))


def test_classes_are_renumbered_for_a_model_and_an_unknown_one_is_named():
    dataset, categories = without_files(range(3)), (Category(5, "x"), Category(6, "b"), Category(7, "a"))
    dataset.labels.labels[:] = np.array([0, 1, 0])
    assert dataset.with_classes(categories, [2, 1]).labels.labels.tolist() == [2, 1, 2]
    with pytest.raises(OdtkError, match="class 'b' is not among"):
        dataset.with_classes(categories, [2, None])
