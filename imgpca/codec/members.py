"""The "srcs" chunk: the files that went in, so that each can be given back as it came."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from imgpca.codec.container import Reader, damaged, float64, sized, varint
from imgpca.codec.exact import inflate
from imgpca.picture import Metadata

TAG = b"srcs"
MAX_BYTES = 2**28
IS_LOSSY, IS_CMYK, HAS_DPI = 1, 2, 4


@dataclass(frozen=True)
class Member:
    """The next `frames` frames of the stack. Only the members of an archive have names."""

    name: str
    frames: int
    metadata: Metadata


def write_members(members: Sequence[Member]) -> bytes:
    fields = []
    for member in members:
        about = member.metadata
        flags = about.lossy * IS_LOSSY | about.cmyk * IS_CMYK | bool(about.dpi) * HAS_DPI
        fields += [
            sized(member.name.encode(errors="surrogateescape")),
            varint(member.frames, flags),
            sized((about.format or "").encode()),
            sized(about.exif or b""),
            sized(about.icc_profile or b""),
            float64(*about.dpi or ()),
        ]
    return zlib.compress(b"".join(fields), 9)


def read_members(payload: bytes, frames: int) -> list[Member]:
    reader = Reader(inflate(payload, MAX_BYTES))
    members: list[Member] = []
    while not reader.finished and len(members) <= frames:
        name = reader.sized().decode(errors="surrogateescape")
        count, flags = reader.varint(), reader.varint()
        metadata = Metadata(
            format=reader.sized().decode(errors="replace") or None,
            lossy=bool(flags & IS_LOSSY),
            cmyk=bool(flags & IS_CMYK),
            exif=reader.sized() or None,
            icc_profile=reader.sized() or None,
            dpi=(reader.float64(), reader.float64()) if flags & HAS_DPI else None,
        )
        members.append(Member(name, count, metadata))
    counts = [member.frames for member in members]
    if sum(counts) != frames or not all(counts):
        raise damaged("its files do not add up to its frames")
    return members
