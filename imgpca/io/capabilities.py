"""What a format can hold. Pixels that do not fit are refused; lost metadata is noted."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.mosaic import is_raw
from imgpca.image.picture import Header, Metadata
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.io.exif import can_be_rewritten, orientation_of, upright, with_only_orientation
from imgpca.io.history import with_history_in_xmp
from imgpca.io.registry import Format
from imgpca.io.tiff_tags import contents_of, foreign_colour_space
from imgpca.io.units import unit_of
from imgpca.notes import Note
from imgpca.pipeline.grid import Grid

DEFAULT_DURATION = 100.0  # milliseconds
PROFILE_SPACE = slice(16, 20)  # where an ICC profile names its colour space
PROFILE_SPACES = {b"GRAY", b"RGB ", b"CMYK"}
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
    **dict.fromkeys(("cLLI", "mDCV"), "light levels of HDR"),
    **dict.fromkeys(("sCAL", "oFFs", "pCAL", "pHYs"), "calibration"),
    "sBIT": "count of significant bits",
    "bKGD": "background colour",
    **dict.fromkeys(("chunk", "late chunk"), "private data of the PNG"),
    "IPTC": "IPTC data",
    "comment": "comment",
    **dict.fromkeys(("tEXt", "zTXt", "iTXt"), "text"),
}


PLAIN_MODES = ("L", "RGB")
MODES_WITH_ALPHA = (*PLAIN_MODES, "RGBA")
DEEP_MODES = ("L;16", "LA;16", "RGB;16", "RGBA;16")
EMBEDDED = ("exif", "xmp", "icc_profile")


class Capabilities(NamedTuple):
    """What a format's writer takes.

    `modes` are Pillow's, or None for any array. `fields` names the fields of `Metadata` that it
    holds, and `blocks` the kinds of `Metadata.blocks`. With "xmp" but not "history" among the
    fields, the history is written into the XMP.
    """

    modes: Collection[str] | None
    fields: Collection[str] = ()
    blocks: Collection[str] = ()
    max_side: int = 2**31 - 1
    max_dpi: float = 5e7
    max_embedded_bytes: float = math.inf  # of EXIF, and of XMP
    sections: bool = False  # several arrays in a file
    parses_exif: bool = False
    animates_stacks: bool = True  # also frames that come without their timing
    coded_bits: Collection[int] = ()  # if only these depths can be spread over 16 bits
    white_in_bits: bool = False  # its white is one less than a power of two
    is_viewed: bool = True  # so that values look dark without their white
    has_quality: bool = False
    holds_complex: bool = False
    deep: "Capabilities | None" = None  # in place of these, for 16-bit pixels


def needs_developing(source: Source, capabilities: Capabilities | None) -> bool:
    """Whether these are a camera's raw values, bound for a format that is made to be looked at."""
    if capabilities is None or not capabilities.is_viewed:
        return False
    return is_raw(source.metadata, source.spec.nyxc)


def obstacle(sources: Sequence[Source], format: Format) -> str | None:
    """What of the pixels the format cannot hold; None if they fit."""
    module = format.load()
    capabilities: Capabilities | None = module.CAPABILITIES
    if capabilities and len(sources) > 1 and not capabilities.sections:
        return f"{len(sources)} sections of different sizes or types"
    for source in sources:
        if source.spec.is_complex and capabilities and not capabilities.holds_complex:
            return "complex values"
        if needs_developing(source, capabilities):
            continue
        cause = None
        if capabilities and capabilities.modes is not None:
            cause = _picture_obstacle(source, capabilities, capabilities.modes)
        elif hasattr(module, "obstacle"):
            cause = module.obstacle(source)
        if cause:
            return cause
    return None


def _picture_obstacle(
    source: Source, capabilities: Capabilities, modes: Collection[str]
) -> str | None:
    """For a format that holds only these of Pillow's modes."""
    spec = source.spec
    metadata = source.metadata
    frames, height, width, channels = spec.nyxc
    colour_space = foreign_colour_space(metadata)
    if colour_space:
        return f"{colour_space} colours"
    mode = _lossless_mode(modes, source)
    if mode is None:
        inks = "CMYK " if metadata.cmyk else ""
        alpha = " and alpha" if spec.alpha else ""
        return f"{channels} {inks}{spec.dtype.name} channel(s){alpha}"
    depths = capabilities.coded_bits
    if mode in DEEP_MODES and depths and metadata.coded_bits not in depths:
        return "the 16 bits of uint16 channels"
    is_animation = capabilities.animates_stacks or len(metadata.durations) == frames
    holds_frames = "durations" in capabilities.fields and is_animation and mode not in DEEP_MODES
    if frames > 1 and not holds_frames:
        return f"a stack of {frames} {spec.dtype.name} frames"
    if max(height, width) > capabilities.max_side:
        return f"a side of more than {capabilities.max_side:,} pixels"
    return None


def require_fit(sources: Sequence[Source], format: Format) -> None:
    cause = obstacle(sources, format)
    if cause:
        raise InputError(f"{format.name} cannot hold {cause}; write a TIFF")
    capabilities = format.load().CAPABILITIES
    if capabilities and capabilities.modes is not None:
        for source in sources:  # such formats are written whole
            source.require_room()


def _lossless_mode(modes: Collection[str], source: Source) -> str | None:
    """The first of a format's modes that holds the pixels without loss."""
    dtype = source.spec.dtype.name
    frames, _, _, channels = source.spec.nyxc
    base = {1: "L", 3: "RGB", 4: "CMYK" if source.metadata.cmyk else None}.get(channels)
    if base is None or dtype not in ("bool", "uint8", "uint16"):
        return None
    bases = ("L", "RGB") if base == "L" else (base,)  # gray can be repeated in three channels
    depth = ";16" if dtype == "uint16" else ""

    def first_mode(ending: str) -> str | None:
        return next((name + ending for name in bases if name + ending in modes), None)

    if source.spec.alpha:
        with_alpha = first_mode("A" + depth)
        if with_alpha:
            return with_alpha
        opaque = 1 if dtype == "bool" else np.iinfo(dtype).max
        if source.whole().to_block()[..., -1].min() < opaque:
            return None
    if dtype == "bool" and base == "L" and frames == 1 and "1" in modes:
        return "1"
    return first_mode(depth)


def fit(source: Source, format: Format) -> tuple[Source, list[Note]]:
    """Convert `source` to what `format` supports, with a note on each thing that it loses."""
    capabilities = format.load().CAPABILITIES
    name = format.name
    if capabilities.deep and source.spec.dtype.name == "uint16":
        capabilities = capabilities.deep
        name = f"{name} of {source.metadata.coded_bits} bits"

    losses = _unsupported_metadata(source, capabilities, format.name)
    notes = [cannot_hold(name, loss) for loss in losses]
    is_mosaic = is_raw(source.metadata, source.spec.nyxc)  # which only the header tells
    source = _fit_header(source, format.name)
    source = _fit_fields(source, capabilities, is_mosaic)
    source = _fit_white(source, capabilities, name, notes)
    source = _fit_timing(source, capabilities, name, notes)
    source = _fit_history(source, capabilities, notes)
    source = _fit_alpha(source, capabilities, name, notes)
    if capabilities.modes is not None:
        source = _fit_mode(source, capabilities.modes, notes)
    return source, notes


def cannot_hold(format_name: str, what: str) -> Note:
    return Note("metadata-lost", "{} cannot hold the {}, which is left out", format_name, what)


def omission_notes(metadata: Metadata) -> list[Note]:
    """On what the source's file held, but its reader did not take."""
    template = "not carried over from the source: its {}"
    return [Note("not-carried-over", template, name) for name in metadata.omitted]


def _unsupported_metadata(
    source: Source, capabilities: Capabilities, format_name: str
) -> list[str]:
    """In a user's words."""
    metadata = source.metadata
    names = [FIELD_NAMES[field] for field in _lost_fields(source, capabilities)]
    for kind, _ in metadata.blocks:
        if kind not in capabilities.blocks and kind in BLOCK_NAMES:
            names.append(BLOCK_NAMES[kind])
    keeps_header = metadata.header and metadata.format == format_name
    if metadata.header and not keeps_header:
        names.append(f"{metadata.format} header, with any coordinates and other data")
    if not keeps_header:
        if "tiff_tags" not in capabilities.fields:
            names += contents_of(metadata, "spacing" in capabilities.fields)
        if "spacing" in capabilities.fields:
            unknown = [unit for axis, _, unit in metadata.spacing if not unit_of(axis, unit)]
            names += [f"spacing in {unit or 'no unit'}" for unit in unknown]
        if metadata.channel_names and "channel_names" not in capabilities.fields:
            names.append("names of the channels")
    if source.spec.nodata is not None and "nodata" not in capabilities.fields:
        names.append("nodata value")
    if metadata.plays and "durations" in capabilities.fields and "plays" not in capabilities.fields:
        names.append("number of plays")
    return names


def _fit_header(source: Source, format_name: str) -> Source:
    """Only its own format can write a header."""
    metadata = source.metadata
    if metadata.header is None:
        return source
    if metadata.format == format_name:
        return _in_axes_of(metadata.header, source)
    return source.with_(replace(metadata, header=None))


def _in_axes_of(header: Header, source: Source) -> Source:
    """Undo the order of axes that `read` gives, or that a set has."""
    if not header.axes or {*header.axes} - {*"NTZCYX"} or source.spec.axes == header.axes:
        return source
    header_spec = replace(source.spec, axes=header.axes, shape=header.shape)
    return (
        source.frames(0, header_spec, source.metadata)
        if header_spec.nyxc == source.spec.nyxc
        else source
    )


def _lost_fields(source: Source, capabilities: Capabilities) -> list[str]:
    """Those of `FIELD_NAMES` that the source has and the format cannot hold."""
    metadata = source.metadata
    lost = {name for name in FIELD_NAMES if name not in capabilities.fields}
    for name in ("exif", "xmp"):
        if len(getattr(metadata, name) or b"") > capabilities.max_embedded_bytes:
            lost.add(name)
    if capabilities.parses_exif and metadata.exif and not can_be_rewritten(metadata.exif):
        lost.add("exif")
    is_dpi_in_tags = "tiff_tags" in capabilities.fields and metadata.tiff_tags
    if not is_dpi_in_tags and not all(
        0.5 < dpi <= capabilities.max_dpi for dpi in metadata.dpi or ()
    ):
        lost.add("dpi")
    if source.spec.nyxc[0] == 1:
        lost.discard("durations")
    return [name for name in FIELD_NAMES if name in lost and getattr(metadata, name)]


def _fit_fields(source: Source, capabilities: Capabilities, is_mosaic: bool) -> Source:
    """Drop fields and blocks, but see to it that the picture is still shown the right way up.

    The planes of a mosaic are never turned, as they would no longer interleave.
    """
    lost = _lost_fields(source, capabilities)
    if "exif" in lost and "exif" in capabilities.fields:
        source = source.with_(with_only_orientation(source.metadata))
        lost.remove("exif")
    elif (
        "exif" not in capabilities.fields and orientation_of(source.metadata) != 1 and not is_mosaic
    ):
        source = upright(source)
    defaults = {field: getattr(Metadata(), field) for field in lost}
    blocks = tuple(block for block in source.metadata.blocks if block[0] in capabilities.blocks)
    return _with_fields(source, blocks=blocks, **defaults)


def _with_fields(source: Source, **fields: Any) -> Source:
    return source.with_(replace(source.metadata, **fields))


def _fit_white(source: Source, capabilities: Capabilities, name: str, notes: list[Note]) -> Source:
    """Keep a white such as 4095 only if the format can state it and no value passes it."""
    white = source.metadata.max_value
    dtype = source.spec.dtype.name
    if white is None:
        return source
    is_all_ones = white & (white + 1) == 0
    can_state = "max_value" in capabilities.fields and (
        is_all_ones or not capabilities.white_in_bits
    )
    implies_dtype = np.min_scalar_type(white).name == dtype and white > 1
    if can_state and implies_dtype:
        grid = Grid.bands(source.spec.nyxc, limits.CHUNK_VALUES)
        if all(source.block(chunk.core).max() <= white for chunk in grid):
            return source
        template = "values pass the stated white of {}, so all bits of {} are written"
        notes.append(Note("white-exceeded", template, white, dtype))
    elif capabilities.is_viewed:
        template = "{} cannot say that white is {}; the values stay and may look dark"
        notes.append(Note("white-lost", template, name, white))
    return _with_fields(source, max_value=None)


def _fit_timing(source: Source, capabilities: Capabilities, name: str, notes: list[Note]) -> Source:
    """With a duration for each frame, or with none."""
    frames = source.spec.nyxc[0]
    if "durations" in capabilities.fields and len(source.metadata.durations) == frames:
        return source
    if "durations" not in capabilities.fields or frames == 1:
        return _with_fields(source, durations=())
    template = "{} holds frames as an animation, so each is shown for {:g} ms"
    notes.append(Note("default-timing", template, name, DEFAULT_DURATION))
    return _with_fields(source, durations=(DEFAULT_DURATION,) * frames)


def _fit_history(source: Source, capabilities: Capabilities, notes: list[Note]) -> Source:
    """Move the history into the XMP, where the format has no other place for it."""
    if "history" in capabilities.fields or "xmp" not in capabilities.fields:
        return source
    metadata = with_history_in_xmp(source.metadata)
    if metadata and len(metadata.xmp or b"") <= capabilities.max_embedded_bytes:
        return source.with_(metadata)
    message = "the XMP data has no room for the history, which is left out"
    notes.append(Note("history-lost", message))
    return source


def _fit_alpha(source: Source, capabilities: Capabilities, name: str, notes: list[Note]) -> Source:
    is_premultiplied = source.metadata.premultiplied and source.spec.alpha
    if not is_premultiplied or "premultiplied" in capabilities.fields:
        return source
    template = "{} cannot hold premultiplied alpha, so the colours are divided"
    notes.append(Note("alpha-divided", template, name))
    return Source.holding(source.whole().divided_by_alpha(), source.metadata, source.spec)


def _fit_mode(source: Source, modes: Collection[str], notes: list[Note]) -> Source:
    """In one of Pillow's modes, and without a colour profile that is for another."""
    metadata = source.metadata
    stack = _in_mode(source.whole(), str(_lossless_mode(modes, source)))
    written_space = {1: b"GRAY", 3: b"RGB "}.get(stack.pixels.shape[3], b"CMYK")
    profile_space = (metadata.icc_profile or b"")[PROFILE_SPACE]
    if profile_space in PROFILE_SPACES and profile_space != written_space:
        message = "the colour profile is for other channels than those written, and is left out"
        notes.append(Note("profile-mismatch", message))
        metadata = replace(metadata, icc_profile=None)
    return Source.holding(stack, metadata)


def _in_mode(stack: Stack, mode: str) -> Stack:
    pixels = stack.pixels
    alpha = stack.alpha if "A" in mode else None
    if mode.startswith("RGB") and pixels.shape[3] == 1:
        pixels = pixels.repeat(3, axis=3)

    def converted(values: Array) -> Array:
        if values.dtype == bool and mode != "1":
            return values * np.uint8(255)
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    alpha = None if alpha is None else converted(alpha)
    return replace(stack, pixels=converted(pixels), alpha=alpha)
