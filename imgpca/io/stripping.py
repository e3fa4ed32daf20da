"""Drop who took a picture, where and when; keep what it needs to look and measure right."""

from dataclasses import replace

from imgpca.image.picture import Metadata
from imgpca.io.exif import upright, with_only_orientation
from imgpca.io.png import APPEARANCE_BLOCKS
from imgpca.io.section import Section
from imgpca.io.tiff.tags import is_personal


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
