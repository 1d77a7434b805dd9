"""Files in the format of PyTorch before 1.6: as torch writes them, cut off, and with wrong sizes."""

import io
import pickle
from collections import OrderedDict
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from odtk import OdtkError
from odtk.models.torch_file import read_torch_file


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "old.pth").write_bytes(content)
        return read_torch_file(tmp_path / "old.pth")

    return read


def saved_by_torch(value):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def test_plain_values_come_back(read):
    shared = ["船", 1.5]
    values = {"a": shared, "b": shared, 7: (None, True, False), "sizes": (-3, 300, 70_000, 2**70), "one": [()]}
    values["many"] = {str(number): number for number in range(1200)}
    assert read(saved_by_torch(values)) == values


def test_tensors_of_every_type_and_layout_come_back(read):
    grid = torch.arange(24.0).view(2, 3, 4)
    dtypes = ["float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    tensors = {name: grid.to(getattr(torch, name)) for name in dtypes}
    tensors |= {"whole": grid, "transposed": grid.permute(2, 0, 1), "part": grid[1, 1:, ::2], "scalar": grid[1, 2, 3]}
    tensors |= {
        "empty": torch.empty(0, 3),
        "parameter": nn.Parameter(grid + 1),
        "state": nn.BatchNorm2d(2).state_dict(),
    }
    torch.testing.assert_close(read(saved_by_torch(tensors)), tensors, rtol=0, atol=0)


def test_a_file_cut_off_anywhere_is_called_that(read):
    content = saved_by_torch({"weights": torch.ones(3), "name": "x"})
    for length in range(len(content)):
        with pytest.raises(OdtkError, match=r"old\.pth: is cut off"):
            read(content[:length])


def test_a_changed_byte_anywhere_gives_values_or_one_clear_error(read):
    content, refused = saved_by_torch({"weights": torch.ones(2, 3), "name": ["x"]}), 0
    for position in range(len(content)):
        for change in (1, 0x80):
            try:
                read(content[:position] + bytes([content[position] ^ change]) + content[position + 1 :])
            except OdtkError:
                refused += 1
    assert refused > len(content) // 2


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickled_code_is_refused_and_never_run(read, tmp_path):
    with pytest.raises(OdtkError, match=r"holds a pickled \S*getattr"):
        read(saved_by_torch({"weights": Touch(tmp_path / "ran")}))
    assert not (tmp_path / "ran").exists()


@dataclass
class Storage:
    length: int


@dataclass
class Described:
    """A file of one tensor, laid out by hand as PyTorch 1.0 does it on a GPU."""

    length: int = 6
    offset: int = 0
    shape: tuple = (2, 3)
    strides: tuple = (3, 1)
    stored_count: int = 6
    keys: tuple = ("94",)

    def __reduce__(self):
        arguments = Storage(self.length), self.offset, self.shape, self.strides, False, OrderedDict()
        return torch._utils._rebuild_tensor_v2, arguments

    def content(self):
        class Pickler(pickle.Pickler):
            def persistent_id(self, value):
                if isinstance(value, Storage):
                    return "storage", torch.FloatStorage, "94", "cuda:0", value.length, None

        file = io.BytesIO()
        machine = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
        for value in (0x1950A86A20F9469CFC6C, 1001, machine, self, list(self.keys)):
            Pickler(file, 2).dump(value)
        return file.getvalue() + self.stored_count.to_bytes(8, "little") + torch.arange(6.0).numpy().tobytes()


def test_a_tensor_saved_on_a_gpu_comes_back_on_the_cpu(read):
    assert read(Described().content()).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"length": 10**15, "stored_count": 10**15}, "cut off"),
        ({"length": 7, "stored_count": 7}, "cut off"),
        ({"length": -1}, "describes a storage wrongly"),
        ({"stored_count": 5}, "two sizes"),
        ({"stored_count": 10**15}, "two sizes"),
        ({"offset": 1}, "does not fit"),
        ({"strides": (4, 1)}, "does not fit"),
        ({"shape": (10**9, 10**9), "strides": (0, 0)}, "does not fit"),
        ({"shape": (0, 2**62, 2**62), "strides": (1, 1, 1)}, "does not fit"),
        ({"offset": -1}, "impossible"),
        ({"strides": (-3, 1)}, "impossible"),
        ({"shape": (1, 3), "strides": (2**70, 1)}, "impossible"),
        ({"shape": (6,)}, "impossible"),
        ({"shape": (2.0, 3)}, "impossible"),
        ({"keys": ()}, "list of storages"),
        ({"keys": ("94", "94")}, "list of storages"),
    ],
)
def test_no_size_in_the_file_is_trusted(read, wrong, message):
    with pytest.raises(OdtkError, match=message):
        read(Described(**wrong).content())
