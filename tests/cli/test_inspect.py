from odtk.draw import colour_of
from odtk.images import read_image
from tests.formats.samples import put

GOOD = "86 27 126 57 114 73 74 43 car 0\n"


def test_the_command_counts_draws_and_fails_on_fatal_problems(tmp_path, cli):
    labels, out = put(tmp_path, "a.txt", GOOD + "5 5 25 5 25 15 5 15 car 1").parent, tmp_path / "out"
    code, text, _ = cli("inspect", labels, "--images", tmp_path / "images", "--output", out)
    assert code == 0
    assert ["car", "1", "2", "1", "1", "0", "35", "x", "15"] in [line.split() for line in text.splitlines()]
    assert "no problems found" in text
    assert (read_image(out / "sheet.png") == colour_of(0)).all(2).any()
    assert read_image(out / "plots.png").std() > 10
    for number in range(12):
        put(tmp_path, f"gone{number}.txt", "")
    put(tmp_path, "a.txt", "")  # which leaves no objects: a thirteenth problem
    code, text, errors = cli("inspect", labels, "--images", tmp_path / "images", "--output", out)
    assert (code, "and 2 more" in text, "13 of these problems" in errors) == (1, True, True)
    assert len((out / "problems.log").read_text().splitlines()) == 13


def test_names_in_any_script_or_encoding_are_shown(tmp_path, cli):
    labels = put(tmp_path, "caf\udce9.txt", GOOD.replace("car", "汽车") * 2).parent
    (tmp_path / "images/a.png").rename(tmp_path / "images/caf\udce9.png")
    code, text, _ = cli("inspect", labels, "--images", tmp_path / "images", "--output", tmp_path / "out")
    assert code == 0 and "汽车" in text and "duplicate box" in text
    assert "caf" in (tmp_path / "out/problems.log").read_text("utf-8")
    assert (read_image(tmp_path / "out/sheet.png") == colour_of(0)).all(2).any()


def test_only_overwrite_replaces_the_users_file(tmp_path, cli):
    command = "inspect", put(tmp_path, "a.txt", GOOD), "--images", tmp_path / "images", "--output", tmp_path
    (tmp_path / "sheet.png").write_text("mine")
    code, _, errors = cli(*command)
    assert (code, "--overwrite" in errors, (tmp_path / "sheet.png").read_text()) == (1, True, "mine")
    assert not (tmp_path / "plots.png").exists()
    assert cli(*command, "--overwrite")[0] == 0 and read_image(tmp_path / "sheet.png").shape == (400, 400, 3)
