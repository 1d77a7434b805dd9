"""Each way in which a file can fail to load is named for what it is."""

import io
import zipfile

import pytest
import torch

from odtk import OdtkError
from odtk.models.torch_file import read_torch_file

WEIGHTS = torch.arange(100.0)


def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "text")
    return file.getvalue()


def with_changed_byte(content, position, change=1):
    return content[:position] + bytes([content[position] ^ change]) + content[position + 1 :]


GOOD = saved({"weights": WEIGHTS})
CAUSES = {
    "is cut off: it has 0 bytes": b"",
    "is cut off: the end": GOOD[:-1],
    "is cut off": GOOD[:700],
    "is damaged: the checksum of archive/data/0": with_changed_byte(GOOD, GOOD.index(WEIGHTS.numpy().tobytes()) + 50),
    "is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "is not a checkpoint": b"<!DOCTYPE html><title>Sign in</title>",
    "is a zip archive, not a checkpoint": zipped("download/model.pth"),
    "is a TorchScript model": zipped("model/data.pkl", "model/constants.pkl"),
    r"holds a pickled torch\.nn\.modules\.linear\.Linear": saved({"model": torch.nn.Linear(1, 1)}),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named(tmp_path, cause):
    (tmp_path / "m.pth").write_bytes(CAUSES[cause])
    with pytest.raises(OdtkError, match=rf"m\.pth: {cause}"):
        read_torch_file(tmp_path / "m.pth")


def test_a_changed_byte_in_the_archives_directory_never_changes_the_weights(tmp_path):
    refused = 0
    for position in range(GOOD.index(b"PK\x01\x02"), len(GOOD)):
        (tmp_path / "m.pth").write_bytes(with_changed_byte(GOOD, position, 0x81))
        try:
            assert read_torch_file(tmp_path / "m.pth")["weights"].equal(WEIGHTS)
        except OdtkError:
            refused += 1
    assert refused > 100


def test_pickled_code_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "m.pth").write_bytes(saved({"spec": Touch()}))
    with pytest.raises(OdtkError, match="holds a pickled"):
        read_torch_file(tmp_path / "m.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("error", [TypeError, AttributeError, MemoryError, PermissionError])
def test_a_failure_that_is_not_the_files_is_not_blamed_on_it(tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    (tmp_path / "m.pth").write_bytes(GOOD)
    monkeypatch.setattr(torch, "load", fail)
    with pytest.raises(error):
        read_torch_file(tmp_path / "m.pth")
