"""JPEG XL through imagecodecs, which tells and takes nothing of the header (ISO/IEC 18181-1)."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from imgpca import limits
from imgpca.errors import InputError
from imgpca.image.picture import EXIF_PREFIX, Metadata, Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import EMBEDDED, PROFILE_SPACE, Capabilities, cannot_hold
from imgpca.io.exif import orientation_of, turned_source, with_orientation_reset
from imgpca.io.formats import jpegxl_profile, photos
from imgpca.io.formats.boxes import box, read_boxes
from imgpca.io.formats.heif import colour_space, colour_space_block
from imgpca.io.formats.jpegxl_profile import bits_in, bits_of
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes
from imgpca.notes import Note
from imgpca.runtime.threads import allowed_threads

CAPABILITIES = Capabilities(
    None, (*EMBEDDED, "max_value"), ("cICP",), white_in_bits=True, has_quality=True
)
OPENING = box(b"JXL ", b"\r\n\x87\n") + box(b"ftyp", b"jxl \0\0\0\0jxl ")
RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
# A number is one of four choices, each an offset and a count of bits.
SIDE = ((1, 9), (1, 13), (1, 18), (1, 30))
ENUM = ((0, 0), (1, 0), (2, 4), (18, 6))
PREVIEW_SIDES = ((1, 6), (65, 8), (321, 10), (1345, 12)), ((16, 0), (32, 0), (1, 5), (33, 9))
# Colour models, a white point, and kinds of extra channels.
RGB = 0
GRAY = 1
D65 = 1
ALPHA = 0
SPOT_COLOUR = 2
MOSAIC_COLOUR = 5
RELATIVE_INTENT = 1
# A colour space is the code points of its primaries and of its transfer function, as in cICP.
SRGB = bytes([1, 13])
PRIMARIES = {1: 1, 9: 9, 11: 12}  # JPEG XL's numbers, and their code points
TRANSFERS = (1, 8, 13, 16, 17, 18)
HEADER_BYTES = 2**16
CLOSING_BITS = 3  # of a plain header, between its colour space and any profile
EFFORTS = {"fast": 3, "normal": 7, "best": 9}


class _ImageHeader:
    """`space` is None for a profile or for colours that have no code points."""

    def __init__(self, stream: bytes) -> None:
        self._bits = int.from_bytes(stream[:HEADER_BYTES], "little")
        self.position = 16
        self.height, self.width = self._size()
        self.depth = 8
        self.lossy = True
        self.premultiplied = False
        self.has_profile = False
        self.extras: list[int] = []
        self.space: bytes | None = SRGB
        is_all_default = self._flag()
        if not is_all_default:
            self._read_metadata()

    def _take(self, count: int) -> int:
        value = (self._bits >> self.position) & ((1 << count) - 1)
        self.position += count
        return value

    def _flag(self) -> bool:
        return bool(self._take(1))

    def _number(self, *choices: tuple[int, int]) -> int:
        offset, count = choices[self._take(2)]
        return offset + self._take(count)

    def _size(self) -> tuple[int, int]:
        is_small = self._flag()

        def side() -> int:
            return 8 * self._take(5) + 8 if is_small else self._number(*SIDE)

        height = side()
        ratio = self._take(3)
        if ratio == 0:
            return height, side()
        across, down = RATIOS[ratio - 1]
        return height, height * across // down

    def _depth(self) -> int:
        is_float = self._flag()
        if not is_float:
            return self._number((8, 0), (10, 0), (12, 0), (1, 6))
        self._number((32, 0), (16, 0), (24, 0), (1, 6))
        self._take(4)  # the bits of the exponent
        return 32

    def _read_metadata(self) -> None:
        has_extra_fields = self._flag()
        if has_extra_fields:
            self._skip_extra_fields()
        self.depth = self._depth()
        self._flag()  # whether buffers of 16 bits suffice
        for _ in range(self._number((0, 0), (1, 0), (2, 4), (1, 12))):
            is_plain_alpha = self._flag()
            self.extras.append(ALPHA if is_plain_alpha else self._extra_channel())
        self.lossy = self._flag()
        self.space_start = self.position
        is_srgb = self._flag()
        self.space = SRGB if is_srgb else self._colour_space()

    def _skip_extra_fields(self) -> None:
        self._take(3)  # the orientation, which the decoder applies
        has_intrinsic_size = self._flag()
        if has_intrinsic_size:
            self._size()
        has_preview = self._flag()
        if has_preview:
            sides = PREVIEW_SIDES[self._take(1)]
            self._number(*sides)
            if self._take(3) == 0:  # no ratio, so the width follows
                self._number(*sides)
        is_animated = self._flag()
        if is_animated:
            raise InputError("animated JPEG XL is not read; save it as PNG or TIFF")

    def _extra_channel(self) -> int:
        kind = self._number(*ENUM)
        self._depth()
        self._number((0, 0), (3, 0), (4, 0), (1, 3))  # how much it is reduced
        name_bytes = self._number((0, 0), (0, 4), (16, 5), (48, 10))
        self._take(8 * name_bytes)
        if kind == ALPHA:
            self.premultiplied = self._flag()
        elif kind == SPOT_COLOUR:
            self._take(64)
        elif kind == MOSAIC_COLOUR:
            self._number((1, 0), (0, 2), (3, 4), (19, 8))
        return kind

    def _colour_space(self) -> bytes | None:
        self.has_profile = self._flag()
        model = self._number(*ENUM)
        if self.has_profile or model not in (RGB, GRAY) or self._number(*ENUM) != D65:
            return None
        primaries = PRIMARIES.get(self._number(*ENUM)) if model == RGB else 1
        if not primaries:
            return None
        has_gamma = self._flag()
        if has_gamma:
            return None
        transfer = self._number(*ENUM)
        if transfer not in TRANSFERS:
            return None
        self._number(*ENUM)  # the rendering intent
        return bytes([primaries, transfer])


def _contents(data: bytes) -> dict[bytes, bytes]:
    """The first box of each name, with the codestream put together as "jxlc"."""
    if not data.startswith(OPENING[:8]):
        return {b"jxlc": data}
    found: dict[bytes, bytes] = {}
    for name, content in read_boxes(data):
        if name == b"jxlp":
            found[b"jxlc"] = found.get(b"jxlc", b"") + content[4:]
        elif name == b"brob":
            found.setdefault(content[:4], bytes(imagecodecs.brotli_decode(content[4:])))
        else:
            found.setdefault(name, content)
    return found


def _count(header: _ImageHeader) -> int:
    return limits.count_pixels((1, header.height, header.width, 3 + len(header.extras)))


def count_pixels(path: Path) -> int:
    return _count(_ImageHeader(_contents(path.read_bytes())[b"jxlc"]))


def open_sections(location: Location, request: Request) -> list[Picture]:
    data = read_bytes(location)
    boxes = _contents(data)
    header = _ImageHeader(boxes[b"jxlc"])
    exif = boxes.get(b"Exif")
    limits.check_pixels(_count(header), request.max_pixels)
    if header.extras not in ([], [ALPHA]):
        raise InputError("JPEG XL with channels beside colour and alpha is not read; save a TIFF")
    if header.lossy and header.has_profile:  # libjxl would give linear light, clipped to sRGB
        raise InputError(
            "JPEG XL with both loss and an ICC profile is not read; convert it to PNG with djxl"
        )
    pixels = imagecodecs.jpegxl_decode(boxes[b"jxlc"], numthreads=allowed_threads())
    profile = None
    if header.space is None and b"jbrd" in boxes:
        profile = _profile_of_jpeg(data)
    elif header.has_profile:
        profile = jpegxl_profile.decoded(boxes[b"jxlc"], header.position + CLOSING_BITS)
    omitted = {"colour profile": header.space is None and not profile, "gain map": b"jhgm" in boxes}
    metadata = Metadata(
        format="JPEG XL",
        lossy=header.lossy or b"jbrd" in boxes,
        premultiplied=header.premultiplied,
        max_value=2**header.depth - 1 if header.depth < 8 * pixels.itemsize else None,
        exif=exif and EXIF_PREFIX + exif[4 + int.from_bytes(exif[:4]) :],
        icc_profile=profile,
        xmp=boxes.get(b"xml "),
        blocks=colour_space_block(*header.space) if header.space else (),
        omitted=tuple(name for name, has in omitted.items() if has),
    )
    return photos.as_sections(np.atleast_3d(pixels)[None], with_orientation_reset(metadata))


def _profile_of_jpeg(packed: bytes) -> bytes | None:
    """imagecodecs gives no profile, but it does give the JPEG that a file was packed from."""
    try:
        jpeg = imagecodecs.jpegxl_decode_jpeg(packed, numthreads=1)
    except imagecodecs.JpegxlError:  # as after its metadata was edited
        return None
    return JpegImageFile(io.BytesIO(jpeg)).info.get("icc_profile")


def obstacle(source: Source) -> str | None:
    frames, _, _, channels = source.spec.nyxc
    dtype = source.spec.dtype.name
    if dtype not in ("uint8", "uint16", "float16", "float32") or channels not in (1, 3):
        return f"{channels} {dtype} channel(s)"
    return "a stack of frames" if frames > 1 else None


def packed_jpeg(jpeg: bytes) -> bytes | None:
    """A file from which the JPEG comes back byte for byte; None for a kind that libjxl refuses."""
    try:
        packed = bytes(imagecodecs.jpegxl_encode_jpeg(jpeg))
        return packed if imagecodecs.jpegxl_decode_jpeg(packed, numthreads=1) == jpeg else None
    except imagecodecs.JpegxlError:
        return None


def write(
    file: BinaryIO, sources: Sequence[Source], quality: int | None = None, effort: str | None = None
) -> list[Note]:
    """With an `effort` the file is exact, and as small as that makes it."""
    (source,) = sources
    if orientation_of(source.metadata) != 1:  # viewers go by the codestream's own
        source = turned_source(source, with_orientation_reset(source.metadata))
    metadata = source.metadata
    pixels = source.whole().to_block()[0]
    if pixels.dtype.name == "float16" and np.isnan(pixels).any():  # libjxl makes it infinite
        raise InputError("JPEG XL cannot hold NaN in float16 values; write a TIFF")
    space = colour_space(metadata) or SRGB
    white = metadata.max_value
    is_plain = pixels.dtype == np.uint8 and space == SRGB and white is None
    level = 100
    if is_plain and (quality or metadata.lossy) and not effort:
        level = quality or photos.QUALITY
    encoded = imagecodecs.jpegxl_encode(
        np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")),
        level,
        lossless=level == 100,
        effort=EFFORTS[effort] if effort else None,
        bitspersample=white and white.bit_length(),
        numthreads=allowed_threads(),
    )
    boxes = _contents(bytes(encoded))
    notes: list[Note] = []
    stream = _label_colours(boxes[b"jxlc"], source, level == 100, notes)
    if quality not in (None, level):
        message = "only 8-bit sRGB is written as JPEG XL with loss, so the quality has no effect"
        notes.append(Note("quality-ignored", message))
    file.write(OPENING)
    if b"jxll" in boxes:
        file.write(box(b"jxll", boxes[b"jxll"]))
    if metadata.exif:
        file.write(box(b"Exif", bytes(4) + metadata.exif.removeprefix(EXIF_PREFIX)))
    if metadata.xmp:
        file.write(box(b"xml ", metadata.xmp))
    file.write(box(b"jxlc", stream))
    return notes


def _label_colours(stream: bytes, source: Source, is_exact: bool, notes: list[Note]) -> bytes:
    """The codestream with the source's colour space or profile. Coded with loss, it stays sRGB."""
    is_gray = source.spec.nyxc[3] == 1
    space = colour_space(source.metadata)
    profile = source.metadata.icc_profile
    if profile and is_exact and not space and _is_profile_for(profile, is_gray):
        colours = "01" + _enum_bits(GRAY if is_gray else RGB)  # not the default, but a profile
        return _relabelled(stream, colours, jpegxl_profile.encoded(profile))
    if profile:
        notes.append(cannot_hold("JPEG XL", "colour profile"))
    primaries, transfer = space or SRGB
    if primaries not in PRIMARIES.values() or transfer not in TRANSFERS:
        notes.append(
            Note("metadata-lost", "JPEG XL cannot hold this colour space, which is left out")
        )
        return stream
    return _relabelled(stream, _space_bits(primaries, transfer, is_gray)) if is_exact else stream


def _is_profile_for(profile: bytes, is_gray: bool) -> bool:
    has_tags = len(profile) > jpegxl_profile.HEADER_BYTES
    return has_tags and profile[PROFILE_SPACE] == (b"GRAY" if is_gray else b"RGB ")


def _space_bits(primaries: int, transfer: int, is_gray: bool) -> str:
    colours = "00"  # not the default, and no profile
    colours += _enum_bits(GRAY if is_gray else RGB)
    colours += _enum_bits(D65)
    if not is_gray:
        (number,) = (number for number, point in PRIMARIES.items() if point == primaries)
        colours += _enum_bits(number)
    colours += "0"  # no gamma
    colours += _enum_bits(transfer)
    return colours + _enum_bits(RELATIVE_INTENT)


def _relabelled(stream: bytes, colours: str, profile: str = "") -> bytes:
    """An exact codestream with other colours. The header is edited as a string of bits."""
    header = _ImageHeader(stream)
    end = header.position + CLOSING_BITS
    header_bytes = -(-end // 8)  # it is padded to whole bytes
    old = bits_in(stream[:header_bytes])
    new = old[: header.space_start] + colours + old[header.position : end] + profile
    return int(new[::-1], 2).to_bytes(-(-len(new) // 8), "little") + stream[header_bytes:]


def _enum_bits(value: int) -> str:
    """The inverse of reading a number with the choices of `ENUM`."""
    choice = max(choice for choice, (offset, _) in enumerate(ENUM) if offset <= value)
    offset, count = ENUM[choice]
    return bits_of(choice, 2) + bits_of(value - offset, count)
