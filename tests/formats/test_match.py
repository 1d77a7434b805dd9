import pytest

from odtk.formats import match_categories, match_names
from odtk.spec import Category


@pytest.mark.parametrize(
    ("wanted", "known", "expected"),
    [
        (["Ship", "Car", "van"], ["car", "ship"], [1, 0, None]),
        (["tennis-court", "cafe\u0301"], ["café", "Tennis Court"], [1, 0]),
        (["Car", "car"], ["car", "Car"], [1, 0]),
        (["Car", "car"], ["car"], [None, 0]),
        (["CAR"], ["car", "Car"], [None]),
        (["C++"], ["C"], [None]),
    ],
)
def test_names_match_loosely_only_where_no_two_classes_merge(wanted, known, expected):
    assert match_names(wanted, known) == expected


def test_ids_count_only_without_names():
    named = [Category(1, "car"), Category(2, "ship")]
    assert match_categories([Category(1, "Ship"), Category(2, "bus")], named) == [1, None]
    assert match_categories([Category(2, "2"), Category(3, "3")], named) == [1, None]
    assert match_categories([Category(0, "0"), Category(1, "1")], [Category(1, "0"), Category(2, "1")]) == [0, 1]
    assert match_categories([Category(2, "car")], [Category(1, "car"), Category(2, "car")]) == [1]
