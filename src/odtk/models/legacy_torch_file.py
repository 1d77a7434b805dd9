"""Reading the files that `torch.save` wrote before PyTorch 1.6, which torch now loads only by running code from them.

Such a file holds five pickles: a magic number, a version, facts about the machine, the saved object, and a list of
storage keys. Then comes each storage in the order of that list, as a little-endian int64 count and that many elements.

The pickles are only parsed, by `pickletools`. This module builds the plain values and tensors that they describe, so
nothing that a file names is imported or called. Each size is checked against the file's length before it is used.
"""

import math
import mmap
import pickle
import pickletools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch
from torch import Tensor

from odtk.errors import OdtkError

SIGNATURE = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # the first pickle
_VERSION = 1001
_COUNT_BYTES = 8
_MAX_DIMENSIONS = 16

_STORAGE_TYPES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}
_ORDERED_DICT = "collections.OrderedDict"
_TENSOR = "torch._utils._rebuild_tensor_v2"
_PARAMETER = "torch._utils._rebuild_parameter"

# The opcodes of pickle's protocol 2 that push a value, or pack the top of the stack into a tuple of this length.
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def read_legacy_file(file: BinaryIO) -> Any:
    """The object in a file that starts with `SIGNATURE`, with its tensors on the CPU."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:  # a read stops at its end, whatever is asked
        return _Reader(content).read()


def pickled_code_error(name: str) -> OdtkError:
    return OdtkError(f"holds a pickled {name}; odtk loads only tensors and plain values, since others can run code")


def _damaged(reason: str) -> OdtkError:
    return OdtkError(f"is damaged: {reason}")


@dataclass(frozen=True)
class _Global:
    """Stands for a class or function that the file names."""

    name: str


@dataclass(frozen=True)
class _Storage:
    content: Tensor  # bytes
    dtype: torch.dtype

    @property
    def length(self) -> int:
        return len(self.content) // self.dtype.itemsize


class _Stack:
    """A pickle's stack, and the marks in it."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.marks: list[int] = []

    def pop(self, count: int) -> list[Any]:
        if not 0 <= count <= len(self.values):
            raise _damaged("its pickle uses a value that it has not given")
        start = len(self.values) - count
        popped, self.values[start:] = self.values[start:], []
        return popped

    def pop_to_mark(self) -> list[Any]:
        return self.pop(len(self.values) - self.marks.pop() if self.marks else -1)

    def top(self, kind: type = object) -> Any:
        if not self.values or not isinstance(self.values[-1], kind):
            raise _damaged(f"its pickle has no {kind.__name__} where it needs one")
        return self.values[-1]


class _Reader:
    def __init__(self, content: mmap.mmap) -> None:
        self.content = content
        self.storages: dict[str, _Storage] = {}
        self.storage_bytes = 0

    def read(self) -> Any:
        self.content.seek(len(SIGNATURE))
        version = self._read_pickle()
        if not isinstance(version, int) or version != _VERSION:
            raise _damaged("it does not give the version of torch's format")
        self._read_pickle()  # the machine's byte order and integer sizes, which the rest does not depend on
        saved, keys = self._read_pickle(), self._read_pickle()
        is_list_of_text = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        if not is_list_of_text or sorted(keys) != sorted(self.storages):
            raise _damaged("its list of storages is not that of its tensors")
        for key in keys:
            self._fill(self.storages[key])
        return saved

    def _cut_off(self) -> OdtkError:
        return OdtkError(f"is cut off: it describes more than its {len(self.content):,} bytes hold")

    def _opcodes(self) -> Iterator[tuple[str, Any]]:
        try:
            for opcode, argument, _ in pickletools.genops(self.content):  # type: ignore[arg-type]
                yield opcode.name, argument
        except ValueError as error:
            at_end = self.content.tell() == len(self.content)
            raise (self._cut_off() if at_end else _damaged(f"its pickle cannot be parsed ({error})")) from error

    def _read_pickle(self) -> Any:
        stack = _Stack()
        memo: dict[int, Any] = {}
        for opcode, argument in self._opcodes():
            match opcode:
                case "PROTO" | "STOP":
                    pass
                case "MARK":
                    stack.marks.append(len(stack.values))
                case "BINPUT" | "LONG_BINPUT":
                    memo[argument] = stack.top()
                case "BINGET" | "LONG_BINGET" if argument in memo:
                    stack.values.append(memo[argument])
                case "APPEND" | "APPENDS":
                    items = stack.pop(1) if opcode == "APPEND" else stack.pop_to_mark()
                    stack.top(list).extend(items)
                case "SETITEM" | "SETITEMS":
                    items = stack.pop(2) if opcode == "SETITEM" else stack.pop_to_mark()
                    stack.top(dict).update(_as_dict(items))
                case "BUILD":
                    stack.pop(1)  # the attributes of a state dictionary, which hold only its layers' versions
                    stack.top(dict)
                case _:
                    stack.values.append(self._new_value(opcode, argument, stack))
        return stack.top()

    def _new_value(self, opcode: str, argument: Any, stack: _Stack) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLE_LENGTHS:
            return tuple(stack.pop(_TUPLE_LENGTHS[opcode]))
        match opcode:
            case "TUPLE":
                return tuple(stack.pop_to_mark())
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "GLOBAL":
                return _global(argument.replace(" ", "."))
            case "REDUCE":
                return _construct(*stack.pop(2))
            case "BINPERSID":
                return self._storage(*stack.pop(1))
        raise _damaged(f"its pickle has a {opcode} where torch writes none")

    def _storage(self, description: Any) -> _Storage:
        """Allocate a storage, which `_fill` reads later. Tensors that share one describe it once each."""
        match description:
            case ("storage", _Global(name), str(key), _, int(length), None) if name in _STORAGE_TYPES and length >= 0:
                dtype = _STORAGE_TYPES[name]
            case _:
                raise _damaged("it describes a storage wrongly")
        if key not in self.storages:
            self.storage_bytes += _COUNT_BYTES + length * dtype.itemsize
            if self.storage_bytes > len(self.content):
                raise self._cut_off()
            self.storages[key] = _Storage(torch.empty(length, dtype=dtype).view(torch.uint8), dtype)
        storage = self.storages[key]
        if (storage.length, storage.dtype) != (length, dtype):
            raise _damaged("it gives one storage two sizes or types")
        return storage

    def _fill(self, storage: _Storage) -> None:
        count, elements = self.content.read(_COUNT_BYTES), self.content.read(len(storage.content))
        if len(count) + len(elements) < _COUNT_BYTES + len(storage.content):
            raise self._cut_off()
        if int.from_bytes(count, "little") != storage.length:
            raise _damaged("it gives one storage two sizes or types")
        storage.content.numpy().data[:] = elements


def _as_dict(items: list[Any]) -> dict[str | int, Any]:
    keys, values = items[::2], items[1::2]
    if len(keys) != len(values) or not all(isinstance(key, str | int) for key in keys):
        raise _damaged("a dictionary in it has a key that is neither text nor a whole number")
    return dict(zip(keys, values, strict=True))


def _global(name: str) -> _Global:
    if name not in (_ORDERED_DICT, _TENSOR, _PARAMETER, *_STORAGE_TYPES):
        raise pickled_code_error(name)
    return _Global(name)


def _construct(function: Any, arguments: Any) -> Any:
    """What calling one of the known functions would give. Only a tensor's values matter, not its autograd state."""
    match function, arguments:
        case _Global(name), () if name == _ORDERED_DICT:
            return {}
        case _Global(name), (Tensor() as tensor, *_) if name == _PARAMETER:
            return tensor
        case _Global(name), (_Storage() as storage, offset, tuple(shape), tuple(strides), *_) if name == _TENSOR:
            return _view(storage, offset, shape, strides)
    raise _damaged("it describes a tensor or a dictionary wrongly")


def _view(storage: _Storage, offset: Any, shape: tuple[Any, ...], strides: tuple[Any, ...]) -> Tensor:
    is_well_formed = len(shape) == len(strides) <= _MAX_DIMENSIONS and all(
        type(number) is int and 0 <= number <= torch.iinfo(torch.int64).max for number in (offset, *shape, *strides)
    )
    if not is_well_formed:
        raise _damaged("a tensor in it has an impossible offset, shape or stride")
    # With a stride of 0, a few bytes could stand for a tensor of any size.
    elements = math.prod(size or 1 for size in shape)
    if 0 in shape and elements <= torch.iinfo(torch.int32).max:
        return torch.empty(shape, dtype=storage.dtype)
    last_element = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if last_element >= storage.length or elements > storage.length:
        raise _damaged(f"a tensor of shape {shape} does not fit in its storage of {storage.length:,} elements")
    return storage.content.view(storage.dtype).as_strided(shape, strides, offset)
