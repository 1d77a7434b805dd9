import pytest

from odtk.images import match_image_names


def matched(wanted, known):
    return [[known[index] for index in match] for match in match_image_names(wanted, known)]


@pytest.mark.parametrize(
    ("wanted", "known"),
    [
        (["7.jpg"], ["masks/7.png"]),
        (["7"], ["SegmentationClass/7.png"]),
        (["6", "7"], ["6.jpg", "depth/6.png", "depth/7.png"]),
        (["6.jpg", "7.jpg"], ["6.jpg", "thumbnails/6.jpg", "thumbnails/7.jpg"]),
        (["6.jpg", "7.jpg"], ["6.jpg", "6.png", "7.png"]),
    ],
)
def test_a_companion_file_never_stands_in_for_a_missing_image(wanted, known):
    assert matched(wanted, known) == [["6.jpg"]] * (len(wanted) - 1) + [[]]


@pytest.mark.parametrize(
    ("wanted", "known"),
    [
        (["6.jpg", "7.jpg"], ["6.jpg", "7.png"]),
        (["6.jpg", "7.jpg"], ["6.jpg", "day two/7.jpg"]),
        (["6.tif", "7.tif"], ["images/6.png", "images/7.png"]),
        (["6", "7"], ["6.jpg", "night/7.png"]),
        (["6", "7"], ["no_mask/6.jpg", "mask/7.jpg"]),
        (["masks/7.PNG"], ["masks/7.png"]),
        (["caf%E8.jpg", "caf%E9.jpg"], ["caf\udce8.jpg", "caf\udce9.jpg"]),
    ],
)
def test_images_that_were_moved_or_converted_are_found(wanted, known):
    assert matched(wanted, known) == [[name] for name in known]
