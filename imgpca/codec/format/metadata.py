"""The "srcs" chunk: the files that went in, so that each can be given back as it came.

docs/format-metadata.md describes the bytes.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from imgpca.codec.format.container import Reader, damaged, float64, newer, sized, varint
from imgpca.image.gaps import Gaps
from imgpca.image.picture import Header, Metadata, Spacing, TiffLayout, TiffTag, valid_dpi
from imgpca.image.source import Member
from imgpca.image.spec import Spec

STORED = 0  # the methods by which the list is packed
DEFLATED = 1
END = 0  # in place of a field's number, after each member
# A stream may inflate to this much, so that the work of reading follows the size of the file.
FREE_BYTES = 2**20
MAX_INFLATION = 64
MAX_OVERVIEWS = 32

# The flags of a TIFF layout.
FLIPPED = 1
MASKED = 2
HAS_OVERVIEWS = 4
CLOUD_OPTIMISED = 8


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode_text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def _list_of(read_item: Callable[[Reader], Any]) -> Callable[[bytes], tuple[Any, ...]]:
    def read_items(value: bytes) -> tuple[Any, ...]:
        reader = Reader(value)
        items = []
        while not reader.finished:
            items.append(read_item(reader))
        return tuple(items)

    return read_items


def _decode_dpi(value: bytes) -> tuple[float, float] | None:
    reader = Reader(value)
    return valid_dpi(reader.float64(), reader.float64())


def _read_duration(reader: Reader) -> float:
    duration = reader.float64()
    if not 0 <= duration < math.inf:
        raise damaged("a frame has no sound duration")
    return duration


def _encode_blocks(blocks: Iterable[tuple[str, bytes]]) -> bytes:
    return b"".join(sized(_encode_text(name)) + sized(data) for name, data in blocks)


def _read_block(reader: Reader) -> tuple[str, bytes]:
    return _decode_text(reader.sized()), reader.sized()


def _encode_tags(tags: Iterable[TiffTag]) -> bytes:
    return b"".join(varint(tag.page, tag.code, tag.type) + sized(tag.value) for tag in tags)


def _read_tag(reader: Reader) -> TiffTag:
    return TiffTag(reader.varint(), reader.varint(), reader.varint(), reader.sized())


def _encode_spacing(spacing: Iterable[Spacing]) -> bytes:
    return b"".join(
        sized(_encode_text(axis)) + float64(step) + sized(_encode_text(unit))
        for axis, step, unit in spacing
    )


def _read_spacing(reader: Reader) -> Spacing:
    return Spacing(_decode_text(reader.sized()), reader.float64(), _decode_text(reader.sized()))


def _encode_gaps(gaps: Gaps) -> bytes:
    return float64(gaps.lowest, gaps.highest, *gaps.values)


def _decode_gaps(value: bytes) -> Gaps:
    numbers = _list_of(Reader.float64)(value)
    if len(numbers) < 2:
        raise damaged("its valid range has no ends")
    return Gaps(numbers[2:], lowest=numbers[0], highest=numbers[1])


def _encode_layout(layout: TiffLayout) -> bytes:
    texts = map(_encode_text, (layout.axes, layout.page_axes, layout.dtype))
    lists = layout.shape, layout.extra_samples, layout.page_order, layout.tile
    parts = [*texts, *(varint(*numbers) for numbers in lists)]
    flags = FLIPPED * layout.flipped | MASKED * layout.masked
    flags |= HAS_OVERVIEWS * bool(layout.overviews) | CLOUD_OPTIMISED * layout.cloud_optimised
    sides = [side for size in layout.overviews for side in size]
    encoded = b"".join(map(sized, parts)) + varint(layout.photometric, flags, layout.file_pages)
    return encoded + (sized(varint(*sides)) if sides else b"")


def _decode_layout(value: bytes) -> TiffLayout:
    reader = Reader(value)
    axes, page_axes, dtype = (_decode_text(reader.sized()) for _ in range(3))
    shape, extra_samples, order, tile = (_list_of(Reader.varint)(reader.sized()) for _ in range(4))
    photometric, flags, file_pages = reader.varints(3)
    sides = _list_of(Reader.varint)(reader.sized()) if flags & HAS_OVERVIEWS else ()
    if not (
        len(page_axes) <= len(axes) == len(shape) <= 32
        and page_axes in ("YX", "YXS", "SYX")
        and sorted(order) == list(range(len(order)))
        and len(order) in (0, math.prod(shape[: -len(page_axes)]))
        and len(tile) in (0, 2)
        and len(sides) in range(0, 2 * MAX_OVERVIEWS + 1, 2)
        and all(sides)
    ):
        raise damaged("its TIFF layout contradicts itself")
    return TiffLayout(
        axes=axes,
        shape=shape,
        dtype=dtype,
        page_axes=page_axes,
        photometric=photometric,
        extra_samples=extra_samples,
        page_order=order,
        tile=tile,
        flipped=bool(flags & FLIPPED),
        masked=bool(flags & MASKED),
        file_pages=file_pages,
        overviews=tuple(zip(sides[::2], sides[1::2], strict=True)),
        cloud_optimised=bool(flags & CLOUD_OPTIMISED),
    )


def _encode_header(header: Header) -> bytes:
    array = sized(_encode_text(header.axes)) + sized(varint(*header.shape))
    return array + sized(_encode_blocks(header.parts.items()))


def _decode_header(value: bytes) -> Header:
    reader = Reader(value)
    axes = _decode_text(reader.sized())
    shape = _list_of(Reader.varint)(reader.sized())
    if len(axes) not in (0, len(shape)):
        raise damaged("the axes of its header do not fit their shape")
    return Header(axes, shape, dict(_list_of(_read_block)(reader.sized())))


class _Coding(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


_TEXT = _Coding(_encode_text, _decode_text)
_NUMBER = _Coding(varint, lambda value: Reader(value).varint())
_FLAG = _Coding(varint, lambda value: bool(Reader(value).varint()))
_BYTES = _Coding(bytes, bytes)
_BLOCKS = _Coding(_encode_blocks, _list_of(_read_block))
_TEXTS = _Coding(
    lambda texts: b"".join(sized(_encode_text(text)) for text in texts),
    _list_of(lambda reader: _decode_text(reader.sized())),
)

# Files store these numbers, so none is ever changed or used again.
FIELDS = {
    1: ("name", _TEXT),
    2: ("frames", _NUMBER),
    3: ("format", _TEXT),
    4: ("lossy", _FLAG),
    5: ("cmyk", _FLAG),
    6: ("premultiplied", _FLAG),
    7: ("max_value", _NUMBER),
    8: ("coded_bits", _NUMBER),
    9: ("exif", _BYTES),
    10: ("xmp", _BYTES),
    11: ("icc_profile", _BYTES),
    12: ("dpi", _Coding(lambda dpi: float64(*dpi), _decode_dpi)),
    13: ("durations", _Coding(lambda times: float64(*times), _list_of(_read_duration))),
    14: ("plays", _NUMBER),
    15: ("blocks", _BLOCKS),
    16: ("tiff_layout", _Coding(_encode_layout, _decode_layout)),
    17: ("tiff_tags", _Coding(_encode_tags, _list_of(_read_tag))),
    18: ("spacing", _Coding(_encode_spacing, _list_of(_read_spacing))),
    19: ("channel_names", _TEXTS),
    20: ("labels", _FLAG),
    21: ("bad_bands", _Coding(lambda bands: varint(*bands), _list_of(Reader.varint))),
    22: ("header", _Coding(_encode_header, _decode_header)),
    23: ("sidecars", _BLOCKS),
    24: ("history", _TEXTS),
    25: ("within_alpha", _FLAG),
    26: ("gaps", _Coding(_encode_gaps, _decode_gaps)),
}
OWN_DEFAULTS = {"name": "", "frames": 1, "within_alpha": False}
DEFAULTS: dict[str, Any] = OWN_DEFAULTS | vars(Metadata())


def write_members(members: Sequence[Member], within_alpha: bool = False) -> bytes:
    """Each member lists only the fields in which it differs from the one before.

    `within_alpha` says that no premultiplied colour passes its alpha, so no decoded one may.
    """
    parts = []
    previous = DEFAULTS
    for member in members:
        member_fields = {"name": member.name, "frames": member.frames, "within_alpha": within_alpha}
        values = member_fields | vars(member.metadata)
        for number, (field, coding) in FIELDS.items():
            value = values[field]
            if value != previous[field]:
                encoded = b"" if value == DEFAULTS[field] else coding.encode(value)
                parts += [varint(number), sized(encoded)]
        parts.append(varint(END))
        previous = values
    body = b"".join(parts)
    # Padding keeps a list that deflates very well within what a reader will inflate.
    least_bytes = -((FREE_BYTES - len(body)) // MAX_INFLATION)
    deflated = zlib.compress(body, 9, -zlib.MAX_WBITS).ljust(least_bytes, b"\0")
    return min(varint(STORED) + body, varint(DEFLATED) + deflated, key=len)


def read_members(payload: bytes, spec: Spec) -> tuple[list[Member], bool]:
    """The members of an array, and whether its colours are within their alpha."""
    reader = Reader(_body(payload))
    listed: dict[str, tuple[int, Metadata]] = {}
    values = dict(DEFAULTS)
    frames_left = spec.nyxc[0]
    about = Metadata()
    while not reader.finished:
        changes = _read_changes(reader)
        values |= changes
        if values["name"] in listed:
            raise damaged("two of its files have one name")
        frames_left -= values["frames"]
        if frames_left < 0 or not values["frames"]:
            break
        if changes.keys() - OWN_DEFAULTS.keys():  # in a data set, mostly the name alone changes
            about = Metadata(**{name: values[name] for name in values.keys() - OWN_DEFAULTS.keys()})
        listed[values["name"]] = values["frames"], about
    if frames_left or not reader.finished:
        raise damaged("its files do not add up to its frames")
    specs = member_specs(spec, [frames for frames, _ in listed.values()])
    members = [
        Member(name, member_spec, metadata)
        for (name, (_, metadata)), member_spec in zip(listed.items(), specs, strict=True)
    ]
    return members, values["within_alpha"]


def _read_changes(reader: Reader) -> dict[str, Any]:
    """The fields of one member. Those of a later version are skipped."""
    changes = {}
    for number in iter(reader.varint, END):
        encoded = reader.sized()
        if number in FIELDS:
            field, coding = FIELDS[number]
            changes[field] = coding.decode(encoded) if encoded else DEFAULTS[field]
    return changes


def member_specs(spec: Spec, counts: Sequence[int]) -> list[Spec]:
    """For members with these counts of frames. Those stacked along N get its other axes."""
    if len(counts) == 1:
        return [spec]
    if spec.axes[0] == "N" and len(counts) == spec.shape[0] and len(set(counts)) == 1:
        return [replace(spec, axes=spec.axes[1:], shape=spec.shape[1:])] * len(counts)
    by_count = {count: spec.with_frames(count if count > 1 else None) for count in set(counts)}
    return [by_count[count] for count in counts]


def _body(payload: bytes) -> bytes:
    method = Reader(payload).take(1)[0]
    stream = payload[1:]
    if method == STORED:
        return stream
    if method != DEFLATED:
        raise newer(f"method {method} for its list of files")
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    most_bytes = FREE_BYTES + MAX_INFLATION * len(stream)
    try:
        body = inflater.decompress(stream, most_bytes + 1)
    except zlib.error as error:
        raise damaged("its list of files does not inflate") from error
    if not inflater.eof or len(body) > most_bytes:
        raise damaged("its list of files has the wrong length")
    return body
