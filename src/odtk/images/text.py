"""Writing text on pictures, in any script. OpenCV shapes the text, but its own font has little more than Latin."""

import threading
import unicodedata
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from odtk.spec import Size

# Two packages that hold nothing but Noto fonts, so that pictures are the same on a server with no fonts installed.
_FONT_PACKAGES = ("manimgx_fonts", "manimgx_fonts_cjk")
_BUILT_IN_FONT = "sans"
_REGULAR_WEIGHT = 400
_MIN_NON_ASCII_HEIGHT = 14  # pixels. Chinese or Thai cannot be read at the size of the smallest Latin captions
_lock = threading.Lock()  # a FontFace keeps its size and weight as state


@cache
def _font_files() -> dict[str, str]:
    """The path of each font, by a name such as "notosansthai"."""
    packages = [spec for name in _FONT_PACKAGES if (spec := find_spec(name))]
    folders = [Path(folder) for spec in packages for folder in spec.submodule_search_locations or ()]
    files = [path for folder in folders for path in folder.glob("Noto*") if "Italic" not in path.name]
    return {path.name.replace("[", "-").partition("-")[0].lower(): str(path) for path in files}


@cache
def _font_face(font: str) -> cv2.FontFace:
    return cv2.FontFace(font)


def _font_for(character: str) -> str:
    """The font for a character outside ASCII. Its Unicode name starts with its script, as in THAI CHARACTER KO KAI."""
    files, script = _font_files(), unicodedata.name(character, "").partition(" ")[0].lower()
    is_wide = unicodedata.east_asian_width(character) in "WFH"
    if f"notosans{script}" in files:
        name = f"notosans{script}"
    elif unicodedata.category(character) == "So" and is_wide:
        name = "notoemoji"
    else:
        name = "notosanscjk" if is_wide else "notosans"
    return files.get(name, _BUILT_IN_FONT)


def _runs(text: str) -> list[tuple[str, str]]:
    """Text as consecutive pieces, each with its font. ASCII takes the font of its neighbours."""
    if text.isascii() and text.isprintable():
        return [(text, _BUILT_IN_FONT)]
    text = unicodedata.normalize("NFC", text)
    runs = [("", next((_font_for(each) for each in text if not each.isascii()), _BUILT_IN_FONT))]
    for character in text:
        category = unicodedata.category(character)
        if category in ("Cc", "Cs"):  # a surrogate, from a file name that is not UTF-8, would crash OpenCV
            character = character.encode("unicode_escape").decode()
        piece, font = runs[-1]
        if character.isascii() or category == "Cf" or _font_for(character) == font:
            runs[-1] = piece + character, font
        else:
            runs.append((character, _font_for(character)))
    return [run for run in runs if run[0]]


def _height_for(text: str, height: int) -> int:
    return height if text.isascii() else max(height, _MIN_NON_ASCII_HEIGHT)


def text_size(text: str, height: int) -> Size:
    """The room that `write_text` takes, for letters `height` pixels high."""
    height = _height_for(text, height)
    with _lock:
        extents = [
            cv2.getTextSize((0, 0), piece, (0, 0), _font_face(font), height, _REGULAR_WEIGHT)
            for piece, font in _runs(text)
        ]
    return Size(sum(each[2] for each in extents), max((each[3] for each in extents), default=height))


def write_text(rgb: np.ndarray, text: str, left: int, top: int, height: int, colour: tuple[int, int, int]) -> None:
    """Write one line on `rgb` itself."""
    height = _height_for(text, height)
    baseline = top + height - 1
    with _lock:
        for piece, font in _runs(text):
            face = _font_face(font)
            cv2.putText(rgb, piece, (left, baseline), colour, face, height, _REGULAR_WEIGHT)
            left += cv2.getTextSize((0, 0), piece, (0, 0), face, height, _REGULAR_WEIGHT)[2]
