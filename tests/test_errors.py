from pathlib import Path

from odtk.errors import command_line_wording, option

SETTINGS = [("max_size",), ("max_size", 800), ("overwrite", True), ("jitter", (1, 2)), ("images", Path("a"))]


def test_settings_are_named_as_their_user_types_them():
    with command_line_wording():
        flags = [option(*each) for each in SETTINGS]
    assert flags == ["--max-size", "--max-size 800", "--overwrite", "--jitter 1 2", "--images a"]
    keywords = [option(*each) for each in SETTINGS]
    assert keywords == ["`max_size`", "max_size=800", "overwrite=True", "jitter=(1, 2)", "images='a'"]
