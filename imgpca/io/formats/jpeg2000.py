"""A JPEG 2000 codestream in its boxes, with a profile and any georeferencing."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from imgpca.image.picture import EXIF_PREFIX, Header, Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import EMBEDDED, Capabilities
from imgpca.io.datasets import parts_of
from imgpca.io.formats import j2k
from imgpca.io.formats.boxes import box, read_boxes
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes
from imgpca.notes import Note

CAPABILITIES = Capabilities(
    None, (*EMBEDDED, "max_value", "cmyk", "premultiplied"), white_in_bits=True
)
OPENING = box(b"jP  ", b"\r\n\x87\n") + box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
# The ids of two uuid boxes.
XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
EXIF = b"JpgTiffExif->JP2"
CARRIED = (b"uuid", b"xml ", b"asoc", b"uinf", b"jp2i")
# The contents of a colr box.
CMYK = b"\1\0\0" + (12).to_bytes(4)
SRGB = b"\1\0\0" + (16).to_bytes(4)
GRAY = b"\1\0\0" + (17).to_bytes(4)
YCC = b"\1\0\0" + (18).to_bytes(4)
COLOUR_COUNTS = {SRGB: 3, YCC: 3, CMYK: 4}
PROFILE_METHODS = (2, 3)  # the first byte, where an ICC profile follows
CHANNEL = struct.Struct(">3H")  # its number, its kind and its colour
# The kinds of channels.
COLOUR = 0
OPACITY = 1
PREMULTIPLIED = 2

obstacle = j2k.obstacle


def count_pixels(path: Path) -> int:
    return j2k.count_pixels(dict(read_boxes(path.read_bytes()))[b"jp2c"])


def open_sections(location: Location, request: Request) -> list[Picture]:
    data = read_bytes(location)
    boxes = list(read_boxes(data))
    stream = dict(boxes)[b"jp2c"]
    header_boxes: dict[bytes, bytes] = {}
    for name, content in read_boxes(dict(boxes)[b"jp2h"]):
        header_boxes.setdefault(name, content)
    colours = header_boxes.get(b"colr", GRAY)
    # The decoder gets the file only where it must, as it would also convert from the profile.
    needs_file = b"pclr" in header_boxes or colours == YCC
    picture = j2k.decode(stream, request, data if needs_file else None)
    channels = picture.shape[2] if picture.pixels.ndim > 2 else 1
    definitions = header_boxes.get(b"cdef", b"")
    roles = _roles(definitions, channels)
    depths = j2k.depths_of(stream)
    for channel, (depth, (kind, _)) in enumerate(zip(depths, roles, strict=False)):
        if kind in (OPACITY, PREMULTIPLIED) and depth < max(depths):  # such as GDAL's of one bit
            stretch = (2 ** max(depths) - 1) / (2**depth - 1)
            picture.pixels[..., channel] = (picture.pixels[..., channel] * stretch).round()
    is_plain = _is_plain(colours, roles)
    if is_plain and roles != sorted(roles):  # such as blue first, or alpha
        if not needs_file:
            order = sorted(range(channels), key=roles.__getitem__)
            picture = replace(picture, pixels=picture.pixels[..., order])
        roles.sort()
    last_kind, _ = roles[-1]
    alpha = channels > 1 and last_kind in (OPACITY, PREMULTIPLIED)
    by_uuid = {content[:16]: content[16:] for name, content in boxes if name == b"uuid"}
    others = [
        box(name, content)
        for name, content in boxes
        if name in CARRIED and content[:16] not in (XMP, EXIF)
    ]
    parts = {"boxes": b"".join(others), "resolution": header_boxes.get(b"res ", b"")}
    if not (is_plain or needs_file):
        parts |= {"colours": colours, "channels": definitions}
    metadata = replace(
        picture.metadata,
        format="JPEG 2000",
        cmyk=colours == CMYK,
        premultiplied=alpha and last_kind == PREMULTIPLIED,
        icc_profile=colours[3:] if colours[0] in PROFILE_METHODS else None,
        xmp=by_uuid.get(XMP),
        exif=EXIF_PREFIX + by_uuid[EXIF].removeprefix(EXIF_PREFIX) if EXIF in by_uuid else None,
        header=Header("", picture.shape if "colours" in parts else (), parts)
        if any(parts.values())
        else None,
    )
    colour = channels - alpha == 3 and colours != GRAY and (is_plain or needs_file)
    return [replace(picture, alpha=alpha, colour=colour, metadata=metadata)]


def _roles(definitions: bytes, channels: int) -> list[tuple[int, int]]:
    """The kind and the colour of each channel. Without a cdef box they are the colours in order."""
    stated = {number: role for number, *role in CHANNEL.iter_unpack(definitions[2:])}
    roles = [stated.get(number, (COLOUR, number + 1)) for number in range(channels)]
    return [(kind, colour) for kind, colour in roles]


def _is_plain(colours: bytes, roles: Sequence[tuple[int, int]]) -> bool:
    """Whether a picture's own fields say it all: gray bands, or just the colours, and any alpha."""
    bands = sorted(role for role in roles if role[0] not in (OPACITY, PREMULTIPLIED))
    if len(roles) - len(bands) > 1 or bands != [(COLOUR, n + 1) for n in range(len(bands))]:
        return False
    has_profile = colours[0] in PROFILE_METHODS
    return has_profile or colours == GRAY or COLOUR_COUNTS.get(colours) == len(bands)


def _colour_boxes(source: Source) -> bytes:
    """The source's own if it had unusual ones for as many channels, as with RGB and infrared."""
    spec = source.spec
    header = source.metadata.header
    channels = spec.length("C")
    if header and "colours" in header.parts and (*header.shape, 1)[2] == channels:
        colours = header.parts["colours"]
        definitions = header.parts["channels"]
    else:
        colours = _colours_of(source)
        kind = PREMULTIPLIED if source.metadata.premultiplied else OPACITY
        roles = [CHANNEL.pack(number, COLOUR, number + 1) for number in range(channels - 1)]
        roles.append(CHANNEL.pack(channels - 1, kind, 0))
        definitions = channels.to_bytes(2) + b"".join(roles) if spec.alpha else b""
    return box(b"colr", colours) + (box(b"cdef", definitions) if definitions else b"")


def _colours_of(source: Source) -> bytes:
    if source.metadata.icc_profile:
        return b"\2\0\0" + source.metadata.icc_profile
    if source.spec.colour:
        return SRGB
    return CMYK if source.metadata.cmyk else GRAY


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    (source,) = sources
    metadata = source.metadata
    stream = j2k.encode(source)
    parts = parts_of(source)
    width, height, _, _, channels, depth = j2k.SIZE.unpack_from(stream)
    header = box(b"ihdr", struct.pack(">2IH4B", height, width, channels, depth, 7, 0, 0))
    header += _colour_boxes(source)
    if parts.get("resolution"):
        header += box(b"res ", parts["resolution"])
    file.write(OPENING + box(b"jp2h", header) + parts.get("boxes", b""))
    for uuid, content in ((XMP, metadata.xmp), (EXIF, metadata.exif)):
        if content:
            file.write(box(b"uuid", uuid + content.removeprefix(EXIF_PREFIX)))
    file.write(box(b"jp2c", stream))
    return []
