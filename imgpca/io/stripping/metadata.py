"""An image with only its harmless metadata."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from imgpca.image.picture import Header, Metadata
from imgpca.image.source import Source
from imgpca.io.datasets import DATASET, OWN_TYPE
from imgpca.io.exif import APPEARANCE_BLOCKS, upright, with_only_orientation
from imgpca.io.history import with_history_from_xmp
from imgpca.io.registry import format_named
from imgpca.io.stripping.sidecars import harmless_sidecars
from imgpca.io.stripping.tiff import harmless_tags
from imgpca.io.tiff_tags import GDAL_METADATA, GEO

FIELDS = (
    *("format", "lossy", "jpeg_coding", "omitted"),
    *("cmyk", "premultiplied", "max_value", "coded_bits", "icc_profile"),
    *("dpi", "spacing", "durations", "plays", "tiff_layout"),
    *("channel_names", "labels", "gaps", "bad_bands"),
)
# The modules of `io.formats.harmless`. The header of any other format is dropped.
HEADER_MODULES = ("envi", "fits", "hdf5", "jpeg2000", "mrc", "nifti", "raw", "zarr")
PLACING_TAGS = {*GEO} - {GDAL_METADATA}  # which has the values' scale and offset
# Ours say only what was done to the values. Another program's may name a user or a path.
OWN_HISTORY = re.compile(r"[\w ]+ by imgpca( \d\S*)?[:,] ")


def stripped(source: Source) -> Source:
    """With the pixels turned upright, but for a TIFF's or a raw file's, to which its tags refer."""
    source = source.with_(stripped_metadata(source.metadata))
    has_tags = source.metadata.tiff_layout or source.metadata.format == "DNG"
    return source if has_tags else upright(source)


def stripped_metadata(metadata: Metadata) -> Metadata:
    """Of EXIF, only an orientation is left."""
    history = with_history_from_xmp(metadata).history
    harmless = Metadata(
        **{name: getattr(metadata, name) for name in FIELDS},
        exif=with_only_orientation(metadata).exif,
        blocks=tuple(_harmless_blocks(metadata)),
        tiff_tags=harmless_tags(metadata.tiff_tags),
        sidecars=harmless_sidecars(metadata.sidecars),
        history=tuple(filter(OWN_HISTORY.match, history)),
    )
    return with_harmless_header(replace(harmless, header=metadata.header))


def geometry_of(metadata: Metadata, history: str) -> Metadata:
    """For floats of another meaning on the same grid: its place, spacing and orientation."""
    harmless = stripped_metadata(metadata)
    header = harmless.header
    return Metadata(
        format=harmless.format if header else None,
        header=header and Header(header.axes, header.shape, header.parts | {OWN_TYPE: b""}),
        exif=harmless.exif,
        dpi=harmless.dpi,
        spacing=harmless.spacing,
        channel_names=harmless.channel_names,
        tiff_tags=tuple(tag for tag in harmless.tiff_tags if tag.code in PLACING_TAGS),
        history=(history,),
    )


def with_harmless_header(metadata: Metadata) -> Metadata:
    """Other data that goes with the rest of the header is named in `omitted`."""
    header = metadata.header
    format = format_named(metadata.format)
    if header is None or format is None or format.module not in HEADER_MODULES:
        return replace(metadata, header=None)
    format.load()  # which says what to install
    module = import_module(f"imgpca.io.formats.harmless.{format.module}")
    parts, dropped = module.harmless_parts(header)
    parts |= {name: header.parts[name] for name in (DATASET, OWN_TYPE) if name in header.parts}
    omitted = metadata.omitted
    if dropped:
        omitted += (f"other data ({len(dropped)} item(s), such as {dropped[0]}), now stripped",)
    return replace(metadata, header=Header(header.axes, header.shape, parts), omitted=omitted)


def _harmless_blocks(metadata: Metadata) -> Iterator[tuple[str, bytes]]:
    for name, content in metadata.blocks:
        if name == "pCAL":  # it opens with a title in free text
            yield name, b"calibration\0" + content.partition(b"\0")[2]
        elif name in APPEARANCE_BLOCKS:
            yield name, content
