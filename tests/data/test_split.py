from dataclasses import replace

import numpy as np
import pytest

from odtk.data.split import SplitRecord, digest, hold_out
from tests.data.samples import without_files


def names(dataset):
    return set() if dataset is None else {path.name for path in dataset.paths}


@pytest.mark.parametrize("sizes", [(1000, 1100, 2000), (3900, 4600, 9000), (5, 19, 20, 30, 55, 300), (21, 25, 200)])
def test_as_a_set_grows_no_image_changes_sides(sizes):
    record, trained, held = SplitRecord(), set(), set()
    for size in sizes:
        dataset = without_files(np.random.default_rng(size).permutation(size))
        training, held_out = hold_out(dataset, size, record)  # not even with another seed
        record = record.after(training, held_out)
        assert names(training) >= trained and names(held_out) >= held
        trained, held = names(training), names(held_out)
        assert trained | held == names(dataset) and not trained & held
    assert len(held) == (200 if size > 5000 else pytest.approx(size / 20, rel=0.6))


def test_without_a_record_the_name_and_seed_alone_decide():
    def held(numbers, seed=0):
        return names(hold_out(without_files(numbers), seed, SplitRecord())[1])

    assert held(range(1000)) == held(range(1099, -1, -1)) & names(without_files(range(1000)))
    assert len(held(range(1000)) & held(range(1000), seed=1)) < 10


@pytest.mark.parametrize(("images", "every", "spares"), [(19, 1, False), (20, 1, True), (45, 5, False), (50, 5, True)])
def test_a_small_set_holds_out_something_to_score_or_nothing(images, every, spares):
    dataset = without_files(range(images), labelled=lambda number: number % every == 0)
    for seed in range(10):
        training, held_out = hold_out(dataset, seed, SplitRecord())
        assert 0 < len(held_out.labels) < len(training.labels) if spares else held_out is None


def test_only_new_and_changed_labels_count_as_new():
    dataset = without_files(range(30))
    record = SplitRecord().after(dataset, None)
    resaved = replace(dataset, labels=replace(dataset.labels, boxes=dataset.labels.boxes.astype(np.float32)))
    resaved = resaved.subset(np.arange(30)[::-1])
    assert (record.count_new(resaved), digest(resaved)) == (0, digest(dataset))
    assert (record.count_new(without_files(range(20))), record.count_new(without_files(range(33)))) == (0, 3)
    dataset.labels.boxes[0, 0] += 1
    dataset.labels.labels[1] = dataset.labels.ignore[2] = 1
    assert record.count_new(dataset) == 3 and digest(dataset) != digest(resaved)


def test_fine_tuning_holds_out_no_image_that_the_source_learnt_but_may_reuse_its_names():
    dataset = without_files(range(200))
    record = SplitRecord().after(without_files(range(100)), None)
    assert all(int(name[:-4]) >= 100 for name in names(hold_out(dataset, 0, record.for_fine_tuning(dataset))[1]))
    dataset.labels.boxes[:, 2] += 5
    assert any(int(name[:-4]) < 100 for name in names(hold_out(dataset, 0, record.for_fine_tuning(dataset))[1]))
