import os
import stat
from pathlib import Path

import pytest

from odtk import OdtkError
from odtk._utils.atomic import claimed, replacing, replacing_folder


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "a.json").touch(0o600)
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "a.json")
    with pytest.raises(OdtkError, match="device or a pipe"), replacing(path) as scratch:
        scratch.write_text("new")
    assert path.is_fifo()


def test_a_links_target_is_replaced(tmp_path):
    (target := tmp_path / "run7.json").write_text("old")
    (link := tmp_path / "latest.json").symlink_to(target.name)
    with replacing(link) as scratch:
        scratch.write_text("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")


def test_the_longest_name_can_be_locked_and_written(tmp_path):
    with claimed(path := tmp_path / ("é" * 125 + ".json")), replacing(path) as scratch:
        scratch.write_text("new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["new"]


def test_a_file_that_is_open_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    refusals, rename = [PermissionError(), PermissionError()], Path.replace

    def replace_as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    monkeypatch.setattr("odtk._utils.atomic._RETRY_SECONDS", (0, 0))
    with replacing(tmp_path / "a") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "a").read_text() == "new"


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def names():
        return sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*"))

    with replacing_folder(tmp_path / "out") as scratch:
        (scratch / "first").touch()
    with pytest.raises(OdtkError, match="No space"), replacing_folder(tmp_path / "out") as scratch:
        (scratch / "second").touch()
        raise OSError(28, "No space")
    assert names() == ["out", "out/first"]
    with replacing_folder(tmp_path / "out") as scratch:
        (scratch / "third").touch()
    assert names() == ["out", "out/third"]
