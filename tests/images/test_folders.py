import pytest

from odtk.errors import OdtkError
from odtk.images import list_images, locate_images

FILES = ["Café.v2.JPG", "b.png", "b.tif", "d.HEIC", "e.avif", "f.gif", "train/1.jpg", "val/1.jpg"]


@pytest.fixture
def folder(tmp_path):
    for name in [*FILES, "._b.png", ".cache/c.png", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "train/loop").symlink_to(tmp_path)
    return tmp_path


def test_listing(folder):
    assert list_images(folder) == [folder / name for name in FILES]
    assert list_images(folder / "b.png") == [folder / "b.png"]
    (folder / "empty").mkdir()
    for name, message in (("empty", "no images"), ("absent", "no such")):
        with pytest.raises(OdtkError, match=message):
            list_images(folder / name)


def test_images_that_cannot_be_read_are_not_left_out_silently(folder, caplog):
    (folder / "b.dng").touch()  # the raw file of an image that is there
    assert len(list_images(folder)) == len(FILES) and not caplog.text
    (folder / "g.jxl").touch()
    assert len(list_images(folder)) == len(FILES) and "g.jxl" in caplog.text


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("val/1.jpg", "val/1.jpg"),
        ("C:\\Users\\me\\VAL\\1.jpg", "val/1.jpg"),
        ("/home/gone/train/1", "train/1.jpg"),
        ("cafe\u0301.v2", "Café.v2.JPG"),
        ("café.v2.png", "Café.v2.JPG"),
        ("B.TIF", "b.tif"),
    ],
)
def test_names_as_label_files_have_them(folder, name, file):
    assert locate_images([name], folder) == [folder / file]


@pytest.mark.parametrize(
    ("name", "message"), [("1.jpg", "could be"), ("b", "could be"), ("c.png", "'c.png' is missing")]
)
def test_doubt_is_an_error(folder, name, message):
    with pytest.raises(OdtkError, match=message):
        locate_images(["b.png", name], folder)


def test_one_splits_image_never_stands_in_for_anothers(folder):
    (folder / "val/1.jpg").unlink()
    with pytest.raises(OdtkError, match="one is missing"):
        locate_images(["train/1.jpg", "val/1.jpg"], folder)
    (folder / "val/2.jpg").touch()
    with pytest.raises(OdtkError, match="is missing"):
        locate_images(["val/1.jpg"], folder)


def test_the_given_folder_wins_over_an_old_path_that_still_exists(folder):
    assert locate_images([str(folder / "train/1.jpg")], folder / "val") == [folder / "val/1.jpg"]


def test_a_mask_is_not_taken_for_a_missing_image(tmp_path):
    (tmp_path / "extra").mkdir()
    for name in ("6.jpg", "extra/7.png"):
        (tmp_path / name).touch()
    with pytest.raises(OdtkError, match=r"'7\.jpg' is missing"):
        locate_images(["6.jpg", "7.jpg"], tmp_path)
