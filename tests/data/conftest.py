import pytest

from odtk.data.augment import Augmentation
from odtk.data.batch import BatchMaker
from odtk.data.cache import ImageCache
from odtk.data.dataset import Dataset
from odtk.data.sampler import Sampler
from odtk.images import write_image
from odtk.spec import InputSpec, ModelSpec
from tests.data.samples import labels_of

ROTATING = Augmentation(rotate90_ratio=1, free_rotation_ratio=0.7, zoom=1.4)
BLACK_PADDING = InputSpec((32, 32), mean=(0, 0, 0))


@pytest.fixture
def dataset_of(tmp_path):
    """Make a data set from one (pixels, boxes) or (pixels, boxes, labels) an image."""

    def make(*scenes, suffix=".png"):
        for index, (pixels, *_) in enumerate(scenes):
            write_image(tmp_path / f"{index}{suffix}", pixels)
        labels = labels_of({f"{index}{suffix}": scene[1:] for index, scene in enumerate(scenes)}, side=0)
        return Dataset.locate(labels, tmp_path)

    return make


@pytest.fixture
def maker_of(tmp_path):
    """Make a data set's `BatchMaker` and `ImageCache`. Further keywords are the model's."""

    def make(dataset, augmentation=ROTATING, crop=96, batch=40, spec=BLACK_PADDING, round_classes=None, **model):
        model_spec = ModelSpec("small", (), tuple(dataset.labels.categories), spec, **model)
        sampler = Sampler(dataset, model_spec, augmentation, crop, 0, round_classes)
        return BatchMaker(sampler, batch), ImageCache(dataset, spec, tmp_path / "spill")

    return make


@pytest.fixture
def batch_of(maker_of):
    """Draw one batch. The arguments are those of `maker_of`."""

    def draw(*arguments, iteration=0, **keywords):
        maker, cache = maker_of(*arguments, **keywords)
        return maker.draw(iteration, cache)

    return draw
