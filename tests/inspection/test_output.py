import pytest

from odtk.errors import OdtkError
from odtk.inspection.output import PLOTS, PROBLEMS, SHEET, check_folder, write_files


def test_an_earlier_runs_files_are_replaced_or_removed_and_others_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_files(tmp_path, {PLOTS: b"old", SHEET: b"sheet", PROBLEMS: b""})
    check_folder(tmp_path, overwrite=False)
    write_files(tmp_path, {PLOTS: b"new", PROBLEMS: b""})
    visible = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert visible == {"notes.txt": b"mine", PLOTS: b"new", PROBLEMS: b""}


def test_a_file_that_the_user_has_changed_is_theirs(tmp_path):
    write_files(tmp_path, {PROBLEMS: b"a.txt: line 2"})
    (tmp_path / PROBLEMS).write_bytes(b"a.txt: line 2 (mended)")
    with pytest.raises(OdtkError, match=r"problems\.log: exists"):
        check_folder(tmp_path, overwrite=False)


def test_a_failure_writes_none_of_the_files(tmp_path):
    (tmp_path / PROBLEMS).mkdir()
    with pytest.raises(OdtkError, match="is a folder"):
        write_files(tmp_path, {PLOTS: b"new", PROBLEMS: b""})
    assert [path.name for path in tmp_path.iterdir()] == [PROBLEMS]
