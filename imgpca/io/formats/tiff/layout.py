"""Choose the pages and the description of a TIFF: its source's if they still fit, or new ones."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from tifffile import EXTRASAMPLE, PHOTOMETRIC

from imgpca.image.picture import Metadata, TiffLayout, TiffTag
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.io import tiff_tags as tags
from imgpca.io.formats.tiff.metadata import ome_description
from imgpca.io.registry import format_named
from imgpca.io.sidecars import STATISTICS
from imgpca.io.tiff_pages import Pages
from imgpca.notes import Note

PLAIN_VALUES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
NO_OME = Note("spacing-lost", "OME-XML cannot describe these pages, so their spacing is left out")


def layout_of(metadata: Metadata) -> TiffLayout:
    return cast(TiffLayout, metadata.tiff_layout)


def in_file_axes(source: Source) -> Source:
    """Undo a reading of the axes that was only for the work, such as pages taken as bands."""
    if source.metadata.tiff_layout is None or {*source.spec.axes} & {*"TZ"}:
        return source
    pages = Pages(source.metadata.tiff_layout)
    shape = tuple(pages.shape["NYXC".index(axis)] for axis in pages.picture_axes)
    if _shape(source.spec) == pages.shape or source.spec.shape != shape:
        return source
    return source.with_(axes=pages.picture_axes, alpha=False, colour=False)


def _shape(spec: Spec) -> tuple[int, ...]:
    """As NYXC, with alpha among the channels."""
    return *spec.nyxc[:3], spec.length("C")


def lay_out(sources: Sequence[Source], file_pages: int, notes: list[Note]) -> list[Metadata]:
    """For each source, metadata with a layout and a description that hold for its pages."""
    sections = []
    laid_out_anew = []
    for source in sources:
        metadata = _renewed(source)
        if _keeps_layout(source.spec, metadata, file_pages, len(sources)):
            layout = layout_of(metadata)
            has_channels_on_pages = "C" in layout.axes[: -len(layout.page_axes)]
            if has_channels_on_pages and not dialect_of(metadata):
                metadata = _described(metadata)
        else:
            metadata = _with_new_layout(source.spec, metadata, notes)
            laid_out_anew.append(metadata)
        sections.append(metadata)

    is_calibrated = any(new.spacing or new.channel_names for new in laid_out_anew)
    wants_ome = is_calibrated or any(map(_needs_ome, laid_out_anew))
    if wants_ome and len(laid_out_anew) == len(sections):
        ome = ome_description(sections, notes)
        if ome:
            return [_described(sections[0], ome), *sections[1:]]
    if is_calibrated:
        notes.append(NO_OME)
    return [
        _described(metadata) if metadata in laid_out_anew else metadata for metadata in sections
    ]


def _needs_ome(metadata: Metadata) -> bool:
    format = format_named(metadata.format)
    is_converted = format is not None and not format.writable
    axes = layout_of(metadata).axes
    return is_converted or "T" in axes or "Z" in axes


def dialect_of(metadata: Metadata) -> str | None:
    return tags.dialect_of(tags.first_values(metadata.tiff_tags).get(tags.DESCRIPTION, b""))


def _renewed(source: Source) -> Metadata:
    """The source's metadata, brought up to date with its new values and their type."""
    metadata = replace(source.metadata, tiff_tags=tuple(_lasting_tags(source.metadata.tiff_tags)))
    layout = metadata.tiff_layout
    if layout and layout.photometric in PLAIN_VALUES and not dialect_of(metadata):
        # Nothing in such a layout depends on the type.
        return replace(metadata, tiff_layout=replace(layout, dtype=source.spec.dtype.name))
    return metadata


def _keeps_layout(spec: Spec, metadata: Metadata, file_pages: int, sections: int) -> bool:
    """Whether the source file's layout and description hold for these pixels in the new file."""
    layout = metadata.tiff_layout
    return (
        layout is not None
        and _fits(spec, Pages(layout))
        and not _loses_spacing(metadata)
        and layout.file_pages in (0, file_pages)
        and (sections == 1 or dialect_of(metadata) != "ImageJ")
    )


def _loses_spacing(metadata: Metadata) -> bool:
    """Whether it was read from tags that are not carried, so that new OME-XML has to state it."""
    is_in_ome_file = layout_of(metadata).file_pages > 0  # whose first section describes all
    is_stated = is_in_ome_file or tags.states_spacing(metadata.tiff_tags)
    return bool(metadata.spacing) and not is_stated


def _with_new_layout(spec: Spec, metadata: Metadata, notes: list[Note]) -> Metadata:
    """With a plain layout, and without the tags that relied on the old one."""
    old_layout = metadata.tiff_layout
    dialect = dialect_of(metadata)
    if old_layout and old_layout.overviews:
        notes.append(Note("metadata-lost", "the overviews do not fit the pixels, and are left out"))
    outdated = {tags.SUBFILE_TYPE, tags.COLOUR_MAP, *tags.IMAGEJ}
    if dialect:
        outdated.add(tags.DESCRIPTION)
    kept = tuple(tag for tag in metadata.tiff_tags if tag.page == 0 and tag.code not in outdated)
    metadata = replace(metadata, tiff_layout=_plain_layout(spec, metadata), tiff_tags=kept)
    if dialect not in ("ImageJ", "OME"):
        return metadata

    retyped = old_layout and replace(old_layout, dtype=spec.dtype.name)
    if retyped and retyped != old_layout and _fits(spec, Pages(retyped)):
        template = "of the {} calibration, only the spacing is kept for the new type"
        notes.append(Note("calibration-reduced", template, dialect))
        return metadata
    template = "the pixels no longer fit the {} calibration, which is left out"
    notes.append(Note("calibration-lost", template, dialect))
    return replace(metadata, spacing=())


def _lasting_tags(kept: Sequence[TiffTag]) -> Iterator[TiffTag]:
    """Without what is true only of the source: its statistics, and the name of its file."""
    for tag in kept:
        if tag.code == tags.GDAL_METADATA:
            yield tag._replace(value=STATISTICS.sub(b"", tag.value))
        elif tag.code == tags.DESCRIPTION and tags.dialect_of(tag.value) == "OME":
            yield tag._replace(value=tags.standing_alone(tag.value))
        else:
            yield tag


def _fits(spec: Spec, pages: Pages) -> bool:
    """Frames that are only counted fit any axes; named ones must be the file's."""
    axes, shape = pages.own_axes_and_shape
    if pages.shape != _shape(spec) or pages.layout.dtype != spec.dtype.name:
        return False
    if spec.frame_axes in ("", "N"):
        return True
    in_file = replace(spec, axes=axes, shape=shape)
    return spec.frame_axes == in_file.frame_axes and spec.frame_shape == in_file.frame_shape


def _described(metadata: Metadata, ome: bytes | None = None) -> Metadata:
    """With a description of the axes, where the pages do not tell them: OME's or tifffile's."""
    layout = layout_of(metadata)
    if layout.axes == layout.page_axes and not ome:
        return metadata
    text = ome or json.dumps({"shape": layout.shape, "axes": layout.axes}).encode()
    description = TiffTag(0, tags.DESCRIPTION, tags.ASCII, text)
    return replace(metadata, tiff_tags=(description, *metadata.tiff_tags))


def _plain_layout(spec: Spec, metadata: Metadata) -> TiffLayout:
    """The usual pages for pixels that bring no layout which fits them."""
    bands = spec.nyxc[3]
    photometric = PHOTOMETRIC.MINISBLACK
    colour_samples = 1
    channels_lead = "CYX" in spec.folded().axes
    is_hyperstack = channels_lead and {*spec.axes} & {*"TZ"} and not spec.alpha
    if spec.colour and not is_hyperstack:
        photometric = PHOTOMETRIC.RGB
        colour_samples = 3
    elif metadata.cmyk and bands >= 4:
        photometric = PHOTOMETRIC.SEPARATED
        colour_samples = 4
    alpha = EXTRASAMPLE.ASSOCALPHA if metadata.premultiplied else EXTRASAMPLE.UNASSALPHA
    extra_samples = (0,) * (bands - colour_samples)
    if spec.alpha:
        extra_samples += (int(alpha),)
    outer = spec.frame_axes
    if spec.length("C") == 1:
        inner = "YX"
        page_axes = "YX"
    elif not channels_lead:
        inner = "YXS"
        page_axes = "YXS"
    elif colour_samples > 1 or spec.alpha or metadata.format == "ENVI":
        # An ENVI cube is for GDAL, which takes no pages as bands.
        inner = "CYX"
        page_axes = "SYX"
    else:
        outer = "".join(axis for axis in spec.axes if axis not in "YX")
        inner = "YX"
        page_axes = "YX"
        extra_samples = ()
    axes = "".join(axis for axis in outer if spec.length(axis) > 1) + inner
    shape = tuple(spec.length(axis) for axis in axes.replace("S", "C"))
    axes = axes.replace("N", "I")
    return TiffLayout(axes, shape, spec.dtype.name, page_axes, int(photometric), extra_samples)
