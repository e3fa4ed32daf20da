"""What each format can hold. Pixels that do not fit are refused; lost metadata is noted."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imgpca.arrays import to_dtype
from imgpca.errors import InputError
from imgpca.image.picture import Metadata
from imgpca.image.stack import Stack
from imgpca.io import png
from imgpca.io.exif import can_be_rewritten, orientation_of, upright, with_only_orientation
from imgpca.io.section import Section
from imgpca.io.tiff.tags import contents_of, foreign_colour_space

DEFAULT_DURATION = 100.0
JPEG_SEGMENT_BYTES = 65_500
FIELD_NAMES = {
    "exif": "EXIF data",
    "xmp": "XMP data",
    "icc_profile": "colour profile",
    "dpi": "resolution",
    "durations": "timing of the frames",
}
BLOCK_NAMES = {
    "cICP": "colour space",
    "gAMA": "gamma",
    "cHRM": "primaries",
    "IPTC": "IPTC data",
    "comment": "comment",
    **dict.fromkeys(("tEXt", "zTXt", "iTXt"), "text"),
}


class Capacity(NamedTuple):
    modes: Collection[str] | None  # None: any array
    fields: Collection[str] = ()
    blocks: Collection[str] = ()
    max_side: int = 2**31 - 1


PLAIN = ("L", "RGB")
CLEAR = (*PLAIN, "RGBA")
DEEP = ("L;16", "LA;16", "RGB;16", "RGBA;16")
EMBEDDED = ("exif", "xmp", "icc_profile")
CAPACITIES = {
    "PNG": Capacity(("1", "LA", *CLEAR, *DEEP), (*EMBEDDED, "dpi", "durations"), png.BLOCKS),
    "JPEG": Capacity((*PLAIN, "CMYK"), (*EMBEDDED, "dpi"), ("comment", "IPTC"), 65_500),
    "WEBP": Capacity(CLEAR, (*EMBEDDED, "durations"), (), 16_383),
    "AVIF": Capacity((*CLEAR, *DEEP), (*EMBEDDED, "durations"), (), 32_768),
    "HEIF": Capacity(("LA", *CLEAR, *DEEP), (*EMBEDDED, "premultiplied"), ("cICP",), 32_768),
    "GIF": Capacity(CLEAR, ("durations",), ("comment",), 65_535),
    "BMP": Capacity(("1", *CLEAR), ("dpi",)),
    "PPM": Capacity(("1", *PLAIN, "L;16", "RGB;16"), ("max_value",)),
    "TIFF": Capacity(None, (*EMBEDDED, "dpi", "max_value", "premultiplied", "cmyk", "tiff_tags")),
    "NPY": Capacity(None),
}
DEEP_AVIF = Capacity(DEEP, (), ("cICP",))


def obstacle(sections: Sequence[Section], file_format: str) -> str | None:
    """What of the pixels the format cannot hold."""
    if len(sections) > 1 and file_format not in ("TIFF", "HEIF"):
        return f"{len(sections)} sections of different sizes or types"
    capacity = CAPACITIES[file_format]
    if capacity.modes is None:
        return None
    for stack, metadata in sections:
        frames, height, width, channels = stack.pixels.shape
        mode = _mode_in(capacity.modes, stack, metadata)
        if space := foreign_colour_space(metadata):
            return f"{space} colours"
        if mode is None:
            kind = "CMYK " if metadata.cmyk else ""
            alpha = " and alpha" * (stack.alpha is not None)
            return f"{channels} {kind}{stack.pixels.dtype.name} channel(s){alpha}"
        if mode in DEEP and file_format in ("AVIF", "HEIF") and metadata.coded_bits not in (10, 12):
            return "the 16 bits of uint16 channels"
        is_animation = file_format != "PNG" or len(metadata.durations) == frames
        if frames > 1 and not (
            "durations" in capacity.fields and is_animation and mode not in DEEP
        ):
            return f"a stack of {frames} {stack.pixels.dtype.name} frames"
        if max(height, width) > capacity.max_side:
            return f"a side of more than {capacity.max_side:,} pixels"
    return None


def require_fit(sections: Sequence[Section], file_format: str) -> None:
    if cause := obstacle(sections, file_format):
        raise InputError(f"{file_format} cannot hold {cause}; write a TIFF")


def _mode_in(modes: Collection[str], stack: Stack, metadata: Metadata) -> str | None:
    """The first of a format's modes that holds the pixels without loss."""
    dtype = stack.pixels.dtype.name
    base = {1: "L", 3: "RGB", 4: "CMYK" if metadata.cmyk else None}.get(stack.pixels.shape[3])
    if base is None or dtype not in ("bool", "uint8", "uint16"):
        return None
    depth = ";16" * (dtype == "uint16")
    if stack.alpha is not None:
        for mode in (f"{base}A{depth}", f"RGBA{depth}" * (base == "L")):
            if mode in modes:
                return mode
        if stack.alpha.min() < (1 if dtype == "bool" else np.iinfo(dtype).max):
            return None
    if (dtype, base) == ("bool", "L") and "1" in modes and len(stack.pixels) == 1:
        return "1"
    return base + depth if base + depth in modes else None


def fit(section: Section, file_format: str) -> tuple[Section, list[str]]:
    """The section as the format's writer takes it, and a note on each thing that it loses."""
    capacity = CAPACITIES[file_format]
    stack, metadata = section
    if file_format == "AVIF" and stack.pixels.dtype.name == "uint16":
        capacity, file_format = DEEP_AVIF, f"AVIF of {metadata.coded_bits} bits"
    notes = omission_notes(metadata)
    lost = _lost_fields(metadata, capacity, file_format, len(stack.pixels))
    names = [FIELD_NAMES[name] for name in lost]
    names += [
        BLOCK_NAMES.get(name, "") for name, _ in metadata.blocks if name not in capacity.blocks
    ]
    if "tiff_tags" not in capacity.fields:
        names += contents_of(metadata) + ["nodata value"] * (stack.nodata is not None)
    if file_format == "AVIF" and metadata.plays:
        names.append("number of plays")
    notes += [
        f"{file_format} cannot hold the {name}, which is left out"
        for name in dict.fromkeys(filter(None, names))
    ]

    if "exif" in lost and "exif" in capacity.fields:
        metadata = with_only_orientation(metadata)
        lost.remove("exif")
    elif "exif" not in capacity.fields and orientation_of(metadata) != 1:
        stack, metadata = upright(Section(stack, metadata))
    cleared: dict[str, Any] = {name: getattr(Metadata(), name) for name in lost}
    blocks = tuple(block for block in metadata.blocks if block[0] in capacity.blocks)
    metadata = replace(metadata, blocks=blocks, **cleared)
    metadata, white_notes = _with_sound_white(stack, metadata, capacity, file_format)
    metadata, timing_notes = _with_sound_timing(stack, metadata, capacity, file_format)
    if (
        metadata.premultiplied
        and stack.alpha is not None
        and "premultiplied" not in capacity.fields
    ):
        notes.append(f"{file_format} cannot hold premultiplied alpha, so the colours are divided")
        stack = _divided_by_alpha(stack)
    if capacity.modes is not None:
        stack = _in_mode(stack, str(_mode_in(capacity.modes, stack, metadata)))
    return Section(stack, metadata), notes + white_notes + timing_notes


def omission_notes(metadata: Metadata) -> list[str]:
    return [f"not carried over from the source: its {name}" for name in metadata.omitted]


def _lost_fields(
    metadata: Metadata, capacity: Capacity, file_format: str, frames: int
) -> list[str]:
    lost = {name for name in FIELD_NAMES if name not in capacity.fields}
    if file_format == "JPEG":
        lost |= {
            n for n in ("exif", "xmp") if len(getattr(metadata, n) or b"") > JPEG_SEGMENT_BYTES
        }
    if file_format in ("AVIF", "TIFF") and metadata.exif and not can_be_rewritten(metadata.exif):
        lost.add("exif")
    most_dpi = {"JPEG": 65_535, "TIFF": 4e9}.get(file_format, 5e7)
    if metadata.dpi and not all(0.5 < dpi <= most_dpi for dpi in metadata.dpi):
        lost |= set() if file_format == "TIFF" and metadata.tiff_tags else {"dpi"}
    if frames == 1:
        lost.discard("durations")
    return [name for name in FIELD_NAMES if name in lost and getattr(metadata, name)]


def _with_sound_white(
    stack: Stack, metadata: Metadata, capacity: Capacity, file_format: str
) -> tuple[Metadata, list[str]]:
    white, dtype = metadata.max_value, stack.pixels.dtype
    if white is None:
        return metadata, []
    # A TIFF states bits, and each format takes the dtype from the number.
    statable = "max_value" in capacity.fields and (file_format != "TIFF" or not white & white + 1)
    if statable and np.min_scalar_type(white).name == dtype.name and white > 1:
        if all(part is None or part.max() <= white for part in (stack.pixels, stack.alpha)):
            return metadata, []
        note = f"values pass the stated white of {white}, so all bits of {dtype.name} are written"
    else:
        note = f"{file_format} cannot say that white is {white}; the values stay and may look dark"
    return replace(metadata, max_value=None), [note] * (file_format != "NPY")


def _with_sound_timing(
    stack: Stack, metadata: Metadata, capacity: Capacity, file_format: str
) -> tuple[Metadata, list[str]]:
    frames = len(stack.pixels)
    if "durations" not in capacity.fields or (frames == 1 and file_format != "GIF"):
        return replace(metadata, durations=()), []
    if len(metadata.durations) == frames:
        rounded = file_format == "GIF" and any(duration % 10 for duration in metadata.durations)
        return metadata, ["GIF cannot hold times finer than 10 ms, so they are rounded"] * rounded
    if frames == 1:
        return replace(metadata, durations=()), []
    note = (
        f"{file_format} holds frames as an animation, so each is shown for {DEFAULT_DURATION:g} ms"
    )
    return replace(metadata, durations=(DEFAULT_DURATION,) * frames), [note]


def _divided_by_alpha(stack: Stack) -> Stack:
    assert stack.alpha is not None
    dtype = stack.pixels.dtype
    opacity = stack.alpha / (np.iinfo(dtype).max if dtype.kind in "iu" else 1)
    return replace(stack, pixels=to_dtype(stack.pixels / np.where(opacity, opacity, 1), dtype))


def _in_mode(stack: Stack, mode: str) -> Stack:
    pixels, alpha = stack.pixels, stack.alpha if "A" in mode else None
    if mode.startswith("RGB") and pixels.shape[3] == 1:
        pixels = pixels.repeat(3, axis=3)
    dtype, scale = pixels.dtype.newbyteorder("="), 1
    if dtype.kind == "b" and mode != "1":
        dtype, scale = np.dtype(np.uint8), 255
    pixels = pixels.astype(dtype, copy=False)
    alpha = None if alpha is None else alpha.astype(dtype, copy=False)
    if scale > 1:
        pixels, alpha = pixels * scale, None if alpha is None else alpha * scale
    return replace(stack, pixels=pixels, alpha=alpha)
