"""TIFF directories as bytes. Pillow's writer changes the types of EXIF tags, and their accents."""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np

# For each type, the bytes of an item and of the numbers in it.
SIZES = {1: (1, 1), 2: (1, 1), 3: (2, 2), 4: (4, 4), 5: (8, 4), 6: (1, 1), 7: (1, 1), 8: (2, 2)}
SIZES |= {9: (4, 4), 10: (8, 4), 11: (4, 4), 12: (8, 8), 13: (4, 4), 16: (8, 8), 18: (8, 8)}
SIZES[129] = 1, 1  # UTF-8
LONG, LONG8 = 4, 16
POINTERS = (34665, 34853, 40965)  # to the EXIF, GPS and interoperability directories
MAX_ENTRIES, MAX_VALUE_BYTES, MAX_DEPTH = 2**12, 2**24, 2


class Field(NamedTuple):
    """`value` is little-endian, and `offset` is where the file has it."""

    type: int
    value: bytes
    offset: int = 0


Directory = dict[int, "Field | Directory"]


def read_directory(
    file: BinaryIO, offset: int, order: str, big: bool, codes: frozenset[int] | None, depth: int = 0
) -> Directory:
    """The entries with these codes, or all, and the directories that they point to."""
    word, counter = ("Q", "Q") if big else ("I", "H")
    entry, width = struct.Struct(f"{order}HH{word}{word}"), struct.calcsize(word)
    file.seek(offset)
    (count,) = struct.unpack(order + counter, file.read(struct.calcsize(counter)))
    start, found = file.tell(), Directory()
    if count > MAX_ENTRIES or depth > MAX_DEPTH:
        raise ValueError("a directory is damaged")
    room = MAX_VALUE_BYTES
    for n, (code, kind, items, at) in enumerate(entry.iter_unpack(file.read(count * entry.size))):
        if kind not in SIZES or (codes is not None and code not in codes):
            continue
        size, step = items * SIZES[kind][0], SIZES[kind][1]
        file.seek(at := at if size > width else start + (n + 1) * entry.size - width)
        if size > room or len(stored := file.read(size)) < size:
            continue
        room -= size
        value = np.frombuffer(stored, f"{order}u{step}").astype(f"<u{step}").tobytes()
        if code not in POINTERS:
            found[code] = Field(kind, value, at)
        elif target := int.from_bytes(value, "little"):
            found[code] = read_directory(file, target, order, big, None, depth + 1)
    return {code: one for code, one in found.items() if one}


def directory_bytes(directory: Directory, offset: int, big: bool = False) -> bytes:
    """Little-endian, for this even offset in a file."""
    word, counter = ("Q", "Q") if big else ("I", "H")
    entry, width = struct.Struct(f"<HH{word}"), struct.calcsize(word)
    head, body = struct.pack("<" + counter, len(directory)), b""
    end = offset + len(head) + len(directory) * (entry.size + width) + width
    for code, field in sorted(directory.items()):
        at = struct.pack("<" + word, end + len(body))
        if isinstance(field, dict):
            head += entry.pack(code, LONG8 if big else LONG, 1) + at
            body += directory_bytes(field, end + len(body), big)
            continue
        head += entry.pack(code, field.type, len(field.value) // SIZES[field.type][0])
        if len(field.value) > width:
            head, body = head + at, body + field.value + bytes(len(field.value) % 2)
        else:
            head += field.value.ljust(width, b"\0")
    return head + bytes(width) + body
