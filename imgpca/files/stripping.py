"""Drop who took a picture, where and when; keep what it needs to look and measure right."""

from dataclasses import replace

from imgpca.files.exif import upright, with_only_orientation
from imgpca.files.png import APPEARANCE_BLOCKS
from imgpca.files.section import Section
from imgpca.files.tiff.tags import is_personal
from imgpca.picture import Metadata


def stripped_metadata(metadata: Metadata) -> Metadata:
    """Of EXIF, only an orientation is left."""
    return replace(
        with_only_orientation(metadata),
        xmp=None,
        blocks=tuple(block for block in metadata.blocks if block[0] in APPEARANCE_BLOCKS),
        tiff_tags=tuple(tag for tag in metadata.tiff_tags if not is_personal(tag)),
    )


def stripped(section: Section) -> Section:
    """With the pixels turned upright, but for a TIFF's, to which its other tags refer."""
    section = Section(section.stack, stripped_metadata(section.metadata))
    return section if section.metadata.tiff_layout else upright(section)
