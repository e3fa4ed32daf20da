"""TIFF directories as bytes. Pillow's writer changes the types of EXIF tags, and their accents."""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np

LONG = 4
LONG8 = 16
POINTERS = (34665, 34853, 40965)  # to the EXIF, GPS and interoperability directories
MAX_ENTRIES = 2**12
MAX_VALUE_BYTES = 2**24  # of all values in a directory
MAX_DEPTH = 2


class TypeSize(NamedTuple):
    """The bytes of an item, and of each number in it. A fraction has two numbers."""

    item: int
    number: int


SIZES = {
    1: TypeSize(1, 1),  # BYTE
    2: TypeSize(1, 1),  # ASCII
    3: TypeSize(2, 2),  # SHORT
    4: TypeSize(4, 4),  # LONG
    5: TypeSize(8, 4),  # RATIONAL
    6: TypeSize(1, 1),  # SBYTE
    7: TypeSize(1, 1),  # UNDEFINED
    8: TypeSize(2, 2),  # SSHORT
    9: TypeSize(4, 4),  # SLONG
    10: TypeSize(8, 4),  # SRATIONAL
    11: TypeSize(4, 4),  # FLOAT
    12: TypeSize(8, 8),  # DOUBLE
    13: TypeSize(4, 4),  # IFD
    16: TypeSize(8, 8),  # LONG8
    18: TypeSize(8, 8),  # IFD8
    129: TypeSize(1, 1),  # UTF-8
}


class Field(NamedTuple):
    """`value` is little-endian, and `offset` is where the file has it."""

    type: int
    value: bytes
    offset: int = 0


Directory = dict[int, "Field | Directory"]


def _structs(order: str, big: bool) -> tuple[struct.Struct, struct.Struct, struct.Struct]:
    """Of the count of entries, of an entry, and of an offset. BigTIFF widens all three.

    An entry is a code, a type, a count of items, and then the value if that fits, or its offset.
    """
    counter, word = "QQ" if big else "HI"
    return (
        struct.Struct(order + counter),
        struct.Struct(f"{order}HH{word}{word}"),
        struct.Struct(order + word),
    )


def read_directory(
    file: BinaryIO, offset: int, order: str, big: bool, codes: frozenset[int] | None, depth: int = 0
) -> Directory:
    """The entries with these codes, or all, and the directories that they point to."""
    counter, entry, word = _structs(order, big)
    file.seek(offset)
    (count,) = counter.unpack(file.read(counter.size))
    if count > MAX_ENTRIES or depth > MAX_DEPTH:
        raise ValueError("a directory is damaged")
    entry_end = file.tell()
    directory = Directory()
    room = MAX_VALUE_BYTES
    for code, kind, items, value_offset in entry.iter_unpack(file.read(count * entry.size)):
        entry_end += entry.size
        if kind not in SIZES or (codes is not None and code not in codes):
            continue
        size = items * SIZES[kind].item
        if size <= word.size:
            value_offset = entry_end - word.size
        file.seek(value_offset)
        if size > room:
            continue
        stored = file.read(size)
        if len(stored) < size:
            continue
        room -= size
        value = _swapped(stored, kind, order)
        if code not in POINTERS:
            directory[code] = Field(kind, value, value_offset)
        elif any(value):
            target = int.from_bytes(value, "little")
            directory[code] = read_directory(file, target, order, big, None, depth + 1)
    return {code: field for code, field in directory.items() if field}


def _swapped(value: bytes, kind: int, order: str) -> bytes:
    """Between little-endian and a file's byte order, in either direction."""
    width = SIZES[kind].number
    return np.frombuffer(value, f"{order}u{width}").astype(f"<u{width}").tobytes()


def directory_bytes(
    directory: Directory, offset: int, big: bool = False, order: str = "<"
) -> bytes:
    """For this even offset in a file. Long values follow the entries."""
    counter, entry, word = _structs(order, big)
    entries = counter.pack(len(directory))
    values = b""
    values_start = offset + counter.size + len(directory) * entry.size + word.size
    for code, field in sorted(directory.items()):
        value_offset = values_start + len(values)
        if isinstance(field, dict):
            entries += entry.pack(code, LONG8 if big else LONG, 1, value_offset)
            values += directory_bytes(field, value_offset, big, order)
            continue
        items = len(field.value) // SIZES[field.type].item
        value = _swapped(field.value, field.type, order)
        if len(value) > word.size:
            entries += entry.pack(code, field.type, items, value_offset)
            values += value + bytes(len(value) % 2)
        else:
            (in_place,) = word.unpack(value.ljust(word.size, b"\0"))
            entries += entry.pack(code, field.type, items, in_place)
    no_next_directory = word.pack(0)
    return entries + no_next_directory + values
