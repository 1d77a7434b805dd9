"""Damaged files give usable labels or one OdtkError that names the file: never another error, and never a warning."""

import os
import random
import re

import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_detections, read_labels
from tests.formats.samples import BOX, SAMPLES, coco, cvat, label_set, put

ROUNDS = int(os.environ.get("ODTK_FUZZ_ROUNDS", 80))
SEEDS = SAMPLES | {
    "coco-rle": ("a.json", coco({"segmentation": {"size": [9, 9], "counts": "5220003"}})),
    "coco-bare": ("a.json", coco({"bbox": [75, 40, 50, 20, 0.6]})),
    "cvat-mask": ("a.xml", cvat('<mask label="car" left="1" top="2" width="3" height="3" rle="1, 4, 2, 2"/>')),
    "yaml": ("../data.yaml", 'path: "."\ntrain: "images"\nval: ["images"]\nnames:\n  0: "car"\n'),
}
VALUES = ["", "0", "-1", "1e999", "-1e308", "9" * 30, "1e-320", "NaN", "inf", "null", "true", "[]", "{}", "[[]]", '""']
VALUES += [
    '"x"',
    '"NaN"',
    '"\\u0000"',
    '"\\ud800"',
    "[1]",
    "²",
    "é",
    "\0",
    "\n",
    ",",
    "<a/>",
    f'"{"x" * 300}"',
]
TOKEN = re.compile(r'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|[-\w.]+')


def damaged(text, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        start, end = sorted(rng.choices(range(len(text) + 1), k=2))
        kind = rng.random()
        if kind < 0.75 and (tokens := list((TOKEN if kind < 0.4 else re.compile(r"[-\w.]+")).finditer(text))):
            start, end = rng.choice(tokens).span()
            text = text[:start] + rng.choice(VALUES) + text[end:]
        else:
            text = rng.choice([text[:start], text[:start] + text[end:], text[:end] + text[start:]])
    return text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", SEEDS)
def test_damage_is_reported(tmp_path, sample):
    name, text = SEEDS[sample]
    rng, truth = random.Random(sample), label_set([BOX])
    if sample == "yaml":
        put(tmp_path, *SAMPLES["yolo"])
    for number in range(ROUNDS):
        body = damaged(text, rng)
        path = put(tmp_path, name, body)
        try:
            labels = read_detections(path, truth) if number % 5 == 0 else read_labels(path)
        except OdtkError as error:
            assert str(tmp_path) in str(error), body
        except Exception as error:
            raise AssertionError(f"{error!r} from:\n{body}") from error
        else:
            assert np.isfinite(labels.boxes).all(), body
            assert (labels.boxes[:, 2:4] >= 0).all(), body
            assert set(labels.image_index) <= set(range(len(labels.images))), body
            assert set(labels.labels) <= set(range(len(labels.categories))), body
