import numpy as np

from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category


def objects(boxes, scores=None, labels=None, images=None, crowd=(), ignore=(), ids=(1,), names="a"):
    rows = np.arange(len(boxes))
    return LabelSet(
        [ImageInfo(each, f"{each}.jpg") for each in ids],
        [Category(number, name) for number, name in enumerate(names, 1)],
        np.array(0 * rows if images is None else images),
        np.array(0 * rows if labels is None else labels),
        np.array(boxes, float).reshape(-1, 5),
        np.isin(rows, crowd),
        np.isin(rows, ignore),
        None if scores is None else np.array(scores, float),
    )


def square(x, side=10):
    return x, 0, side, side, 0
