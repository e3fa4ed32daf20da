"""Our own format. `codec` has its bytes; here it is one format among the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from imgpca.codec.decoder import open_packed
from imgpca.image.picture import Picture
from imgpca.image.source import Source
from imgpca.io.opening import Request
from imgpca.job_options import CompressOptions
from imgpca.locations import Location

CAPABILITIES = None  # it holds everything


def open_sections(location: Location, request: Request) -> list[Picture]:
    sources = [one.to_source(request.max_pixels) for one in open_packed(location, request.model)]
    return [_in_own_axes(source).to_picture() for source in sources]


def _in_own_axes(source: Source) -> Source:
    """The command stores a TIFF's frames as N, and its T and Z in the layout of its pages."""
    if source.metadata.tiff_layout is None or source.spec != source.spec.folded():
        return source
    from imgpca.io.formats.tiff.layout import Pages

    axes, shape = Pages(source.metadata.tiff_layout).own_axes_and_shape
    own = replace(source.spec, axes=axes, shape=shape)
    is_same = own != source.spec and own.folded() == source.spec
    return source.frames(0, own, source.metadata) if is_same else source


def write(file: BinaryIO, sources: Sequence[Source]) -> list[str]:
    """With the default target of `compress`."""
    from imgpca.codec.plan import Section, compress_sections

    compress_sections(file, list(map(Section.of, sources)), CompressOptions())
    return []
