"""Every command, given files that are wrong, a disk that fills, and sizes past the limits."""

import os
import resource
import shutil
import struct
import subprocess
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from odtk.scenes import car_park, write_dataset
from tests.videos import write_video

STORED = Path(__file__).parents[1] / "stored"
TRAIN = "train new.pth --images images --iters 1 --crop 64 --batch 2 --device cpu"
GOOD = ("labels.json", "found.json", "m.pth", "m.onnx", "photo.png", "road.mp4")
# A command, and the good file that belongs where it has {}.
SLOTS = [
    ("convert {} out.csv", "labels.json"),
    ("inspect {} --images images", "labels.json"),
    ("inspect labels.json --images images --val-annotations {}", "labels.json"),
    ("evaluate --annotations {} --detections found.json", "labels.json"),
    ("evaluate --annotations labels.json --detections {}", "found.json"),
    ("infer {} --images photo.png", "m.pth"),
    ("infer {} --images photo.png", "m.onnx"),
    ("infer {} --images photo.png --device openvino", "m.onnx"),
    ("infer m.onnx --images {}", "photo.png"),
    ("infer m.onnx --images images --annotations {}", "labels.json"),
    ("export {} out.onnx", "m.pth"),
    ("export {} served --to triton", "m.onnx"),
    ("export m.pth out.onnx --images {}", "photo.png"),
    ("export m.pth out.onnx --int8 --calibration-images {}", "photo.png"),
    ("track {} road.mp4", "m.onnx"),
    ("track m.onnx {}", "road.mp4"),
    (TRAIN + " --backbone-weights random --annotations {}", "labels.json"),
    (TRAIN + " --backbone-weights random --annotations labels.json --val-annotations {}", "labels.json"),
    (TRAIN + " --annotations labels.json --fine-tune {}", "m.pth"),
    (TRAIN + " --annotations labels.json --backbone-weights {}", "m.pth"),
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    write_dataset(folder, car_park, 2, seed=0).rename(folder / "labels.json")
    scored = (folder / "labels.json").read_text().replace('"iscrowd"', '"score":0.5,"iscrowd"')
    (folder / "found.json").write_text(scored)
    for stored, name in (("checkpoint-1.pth", "m.pth"), ("export-1.onnx", "m.onnx"), ("picture.png", "photo.png")):
        shutil.copy(STORED / stored, folder / name)
    write_video(folder / "road.mp4")
    return folder


@pytest.fixture
def folder(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "work"))
    return Path.cwd()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spoilt(good):
    """Puts each kind of bad file in turn under a name with the good one's suffix."""
    path, content = Path(f"bad{Path(good).suffix}"), Path(good).read_bytes()
    yield "missing", path
    kinds = {"empty": b"", "noise": np.random.default_rng(0).bytes(5000), "text": b"some notes\n"}
    kinds |= {f"cut at {end}": content[:end] for end in (7, 100, len(content) // 2)}
    kinds |= {other: Path(other).read_bytes() for other in GOOD if Path(other).suffix != path.suffix}
    if good == "road.mp4":
        del kinds["photo.png"]  # which FFmpeg takes for a video of one frame
    for kind, bad in kinds.items():
        path.write_bytes(bad)
        yield kind, path
    path.unlink()
    path.mkdir()
    yield "folder", path
    path.rmdir()


@pytest.mark.parametrize(("command", "good"), SLOTS)
def test_a_bad_file_gets_one_line_that_names_it(cli, folder, command, good):
    before = contents(folder)
    for kind, path in spoilt(good):
        code, _, errors = cli(*command.format(path).split())
        assert (code, errors.count("\n"), path.name in errors) == (1, 1, True), (kind, errors)
    assert contents(folder) == before


@pytest.mark.parametrize(("command", "good"), [each for each in SLOTS if each[1] != "road.mp4"])
def test_a_pipe_that_nobody_writes_is_not_waited_for(cli, folder, command, good):
    os.mkfifo(path := f"bad{Path(good).suffix}")
    code, _, errors = cli(*command.format(path).split())
    assert (code, path in errors) == (1, True), errors


@contextmanager
def room_for(size):
    """Writes past this many bytes of a file fail, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "command",
    [
        *(f"convert labels.json out --overwrite --to {to}" for to in ("coco", "csv", "cvat", "dota", "yolo")),
        "inspect labels.json --images images",
        "infer m.onnx --images images --draw pictures",
        "export m.pth out.onnx",
        "export m.onnx served --to triton",
        "export m.pth stream --to deepstream",
        TRAIN + " --annotations labels.json --backbone-weights random --override",
    ],
)
def test_a_full_disk_leaves_what_an_earlier_run_wrote(cli, folder, command):
    assert cli(*command.split())[0] == 0
    before = contents(folder)
    with room_for(200):
        code, _, errors = cli(*command.split())
    assert (code, errors.splitlines()[-1].startswith("odtk: error:")) == (1, True), errors
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize("output", ["out.csv", "out.mp4"])
def test_a_full_disk_stops_tracking_with_a_message(cli, folder, output):
    command = "track", "m.onnx", "road.mp4", "--threshold", 0.05, "--output", output
    assert cli(*command)[0] == 0
    with room_for(40):
        code, _, errors = cli(*command)
    assert (code, "cannot be written" in errors) == (1, True), errors


def test_sizes_past_the_limits_are_refused_under_a_memory_cap(folder):
    with Path("huge.json").open("wb") as file:
        file.write(b'{"images": [')
        file.truncate(3 << 30)
    # Python limits recursion in C by the size of the stack, which holds some hundred thousand levels of JSON.
    Path("deep.json").write_text('{"images": [], "info": ' + "[" * 5_000_000)
    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 2, 0, 0, 0)
    picture = Path("photo.png").read_bytes()
    Path("huge.png").write_bytes(picture[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture[33:])
    for command, message in {
        "convert huge.json out.csv": "past the limit",
        "convert deep.json out.csv": "nested too deeply",
        "infer m.onnx --images huge.png": "past the limit",
        "infer m.onnx --images photo.png --resize 99999": "past the limit",
        "export m.pth out.onnx --size 99999": "from 1 to 8192",
        "train new.pth --annotations labels.json --crop 99999": "past the limit",
    }.items():
        capped = ["sh", "-c", 'ulimit -d 1500000 && exec "$@"', "sh", sys.executable, "-m", "odtk", *command.split()]
        done = subprocess.run(capped, capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (1, 1, True), done.stderr


def test_a_step_too_large_for_any_device_is_refused(cli, folder):
    code, _, errors = cli("train", "new.pth", "--annotations", "labels.json", "--images", "images", "--batch", 10**6)
    assert (code, "past the limit" in errors) == (1, True), errors


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_running_out_of_memory_is_one_line(cli, folder, monkeypatch, library):
    monkeypatch.setattr("odtk.formats.read_labels", lambda *_, **__: __import__(library).empty(1 << 58))
    code, _, errors = cli("convert", "labels.json", "out.csv")
    assert (code, errors.count("\n"), "out of memory" in errors) == (1, 1, True)
