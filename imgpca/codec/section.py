"""One array of a file, and whether it is an ordinary picture or measured data."""

from collections.abc import Sequence
from typing import NamedTuple

from imgpca.codec.format.metadata import write_members
from imgpca.image.picture import Metadata
from imgpca.image.source import Member, Source
from imgpca.image.stack import Stack
from imgpca.io import tiff_tags
from imgpca.noise.model import NoiseModel
from imgpca.pca.decomposition import Decomposition
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.run import map_chunks, sample

# None is an array that came from no file. Any format that is not listed is an instrument's.
PICTURE_FORMATS = frozenset(
    (None, "NPY", "PNG", "JPEG", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG XL", "JPEG 2000", "J2K")
) | {"BMP", "GIF", "PPM"}
GLANCE_VALUES = 2**16


class Section(NamedTuple):
    """One array of a file, and what its coder is told besides the pixels."""

    source: Source
    fit: Decomposition | None = None  # of its windows in a textbook mode, if that is known
    noise: NoiseModel | None = None  # that it had before it was denoised
    fill: float | None = None  # a value that stays exact, as a Zarr array's fill value must
    is_measured: bool = False  # if the caller knows so, whatever it looks like

    @property
    def members(self) -> Sequence[Member]:
        """As the file is to list them. Images without names count as one."""
        members = self.source.members
        return members if members[0].name else self.source.with_().members

    @property
    def has_labels(self) -> bool:
        return any(member.metadata.labels for member in self.source.members)

    @property
    def is_picture(self) -> bool:
        """Whether it is 8-bit gray or colour, alone or as a set, with no sign of an instrument."""
        spec = self.source.spec
        if self.is_measured or spec.dtype != "uint8" or set(spec.axes) & set("TZ"):
            return False
        if spec.nodata is not None or spec.masked:
            return False
        has_inks = any(member.metadata.cmyk for member in self.source.members)
        if not (spec.nyxc[3] == 1 or spec.colour or has_inks):
            return False
        if any(map(_is_measured, self.source.members)):
            return False
        # A fourth channel that nobody called alpha may be a band.
        return not spec.may_be_alpha or sample(self.source, GLANCE_VALUES).has_opacity


def _is_measured(member: Member) -> bool:
    """Whether a file is an instrument's, is calibrated, or lies on a map."""
    metadata = member.metadata
    if metadata.format not in PICTURE_FORMATS or metadata.labels:
        return True
    if metadata.header or metadata.spacing or metadata.channel_names or metadata.sidecars:
        return True
    # A TIFF's pages are far more often a volume or a movie than a set of pictures.
    return metadata.format == "TIFF" and (member.frames > 1 or tiff_tags.are_scientific(metadata))


def members_payload(section: Section, chunks: Grid) -> bytes:
    """The payload of "srcs", which is empty if there is nothing to say."""
    source = section.source
    members = section.members
    if not (members[0].name or source.metadata.history) and source.metadata == Metadata():
        return b""
    is_premultiplied = source.spec.alpha and all(own.metadata.premultiplied for own in members)
    within_alpha = is_premultiplied and all(map_chunks(_is_within_alpha, chunks, source, share=0))
    return write_members(members, within_alpha)


def _is_within_alpha(chunk: GridChunk, stack: Stack) -> bool:
    return stack.alpha is not None and bool((stack.pixels <= stack.alpha).all())
