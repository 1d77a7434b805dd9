"""The manual's links lead somewhere, its flags exist, and its Python examples run."""

import re
import shutil
from pathlib import Path

import pytest

import odtk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        for title in re.findall(r"(?m)^#+ (.*)", page.read_text())
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


def test_the_flags_of_every_command_shown(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    shown = re.findall(r"(?m)^odtk (\w+)(.*)", text)
    helps = {command: cli(command, "--help")[1] for command, _ in shown}
    assert len(helps) >= 7
    for command, rest in shown:
        assert set(re.findall(r"--[\w-]+", rest)) <= set(re.findall(r"--[\w-]+", helps[command])), rest


WITH_EXAMPLES = [
    page for page in PAGES if "```python" in page.read_text() and page.name != "triton.md"
]  # its example runs with the server's tests


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_python_examples(page, cars, cars_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(cars_model, "model.pth")
    Path("photos").mkdir()
    for target in ("photo.jpg", "photos/a.jpg"):
        shutil.copy(next(cars.images.iterdir()), target)
    for example in re.findall(r"(?s)```python\n(.*?)```", page.read_text()):
        if "model.onnx" in example:
            odtk.export("model.pth", "model.onnx")
        exec(example.replace("minutes=1", "iters=60"), {})
    assert capsys.readouterr().out
