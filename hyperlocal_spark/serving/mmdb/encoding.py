"""The data section: values, and whole columns of maps at a time."""

import struct
from collections.abc import Mapping
from datetime import date
from enum import IntEnum
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# The sizes from which a value's length, or a pointer, takes one more byte.
LENGTH_STEPS, POINTER_STEPS = (29, 285, 65_821), (0, 2048, 526_336, 134_744_064)


class Kind(IntEnum):
    POINTER = 1
    STRING = 2
    DOUBLE = 3
    UINT16 = 5
    UINT32 = 6
    MAP = 7
    INT32 = 8
    UINT64 = 9
    ARRAY = 11
    BOOLEAN = 14


def control(kind: Kind, size: int) -> bytes:
    extra = sum(size >= step for step in LENGTH_STEPS)
    rest = (size - LENGTH_STEPS[extra - 1]).to_bytes(extra) if extra else b""
    short = 28 + extra if extra else size
    return bytes([kind << 5 | short] if kind <= Kind.MAP else [short, kind - Kind.MAP]) + rest


def unsigned(kind: Kind, number: int) -> bytes:
    size = (number.bit_length() + 7) // 8
    return control(kind, size) + number.to_bytes(size)


def encode(value: Any) -> bytes:
    """Bytes stand for themselves, as something already encoded."""
    match value:
        case bytes():
            return value
        case bool():
            return control(Kind.BOOLEAN, value)
        case int() if 0 <= value < 2**32:
            return unsigned(Kind.UINT32, value)
        case int() if value > 0:
            return unsigned(Kind.UINT64, value)
        case int() if value >= -(2**31):
            return control(Kind.INT32, 4) + value.to_bytes(4, signed=True)
        case int() | float():
            return control(Kind.DOUBLE, 8) + struct.pack(">d", value)
        case list():
            return control(Kind.ARRAY, len(value)) + b"".join(map(encode, value))
        case dict():
            return control(Kind.MAP, len(value)) + b"".join(encode(key) + encode(each) for key, each in value.items())
    text = str(value).encode()
    return control(Kind.STRING, len(text)) + text


def pointer(offset: int) -> bytes:
    size = sum(offset >= step for step in POINTER_STEPS)
    rest = offset if size == 4 else offset - POINTER_STEPS[size - 1]
    return ((Kind.POINTER << 5 | size - 1 << 3) << 8 * size | rest).to_bytes(size + 1)


class DataSection:
    """Written to `file` as it grows. Each text is stored once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._texts: dict[Any, bytes] = {}

    def add(self, encoded: bytes) -> int:
        """Returns its offset."""
        offset = self.file.tell()
        self.file.write(encoded)
        return offset

    def add_all(self, encoded: pa.Array) -> NDArray[np.int64]:
        sizes = pc.binary_length(encoded).to_numpy().astype(np.int64)
        return self.add(b"".join(encoded.to_pylist())) + np.cumsum(sizes) - sizes

    def shared(self, text: str | date) -> bytes:
        if text not in self._texts:
            self._texts[text] = pointer(self.add(encode(text)))
        return self._texts[text]

    def maps(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """A map for each row, of its values that are not null. Null if all are."""
        counts = sum(values.is_valid().to_numpy(zero_copy_only=False).astype(np.int32) for values in columns.values())
        heads = pa.array([None, *(control(Kind.MAP, size + 1) for size in range(len(columns)))], pa.binary())
        pairs = (self._pairs(name, values) for name, values in columns.items())
        return pc.binary_join_element_wise(heads.take(counts), *pairs, b"")

    def _pairs(self, name: str, values: pa.Array) -> pa.Array:
        key = self.shared(name)
        if values.type == pa.binary():
            return pc.binary_join_element_wise(key, values, b"").fill_null(b"")
        coded = values.dictionary_encode()

        def spell(value: Any) -> bytes:
            if values.type == pa.uint16():  # Typed readers hold GeoIP2's fields to their types.
                return unsigned(Kind.UINT16, value)
            return self.shared(value) if isinstance(value, str | date) else encode(value)

        distinct = pa.array([key + spell(value) for value in coded.dictionary.to_pylist()], pa.binary())
        return distinct.take(coded.indices).fill_null(b"")
