"""Between the pages of a TIFF and frames with channels."""

import math
from dataclasses import replace

import numpy as np

from imgpca.arrays import Array
from imgpca.image.picture import Metadata, TiffLayout
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.io import tiff_tags as tags
from imgpca.runtime.caching import cached_property

CHANNEL_AXES = "CS"
ALPHAS = ((1,), (2,))  # as extra samples: associated, and unassociated
MIN_IS_WHITE = 0  # a photometric interpretation


class Pages:
    """What follows from a layout. Every axis across pages that is no channel folds into N."""

    def __init__(self, layout: TiffLayout) -> None:
        self.layout = layout
        inner = len(layout.page_axes)
        outer_axes = layout.axes[:-inner]
        self._outer_shape = layout.shape[:-inner]
        self.page_shape = layout.shape[-inner:]
        lengths = dict(zip(layout.page_axes, self.page_shape, strict=True))
        self.count = math.prod(self._outer_shape)
        self.samples = lengths.get("S", 1)
        self._channel_places = [
            place for place, axis in enumerate(outer_axes) if axis in CHANNEL_AXES
        ]
        self.pages_in_a_frame = math.prod(layout.shape[place] for place in self._channel_places)
        frames = self.count // max(self.pages_in_a_frame, 1)
        channels = self.pages_in_a_frame * self.samples + layout.masked
        self.shape = frames, lengths["Y"], lengths["X"], channels  # with alpha

    @cached_property
    def numbers(self) -> Array:
        """For each frame, the pages that hold its channels."""
        order = np.array(self.layout.page_order or range(self.count)).reshape(self._outer_shape)
        moved = np.moveaxis(order, self._channel_places, range(-len(self._channel_places), 0))
        return moved.reshape(-1, self.pages_in_a_frame)

    @property
    def picture_axes(self) -> str:
        """The axes with T and Z as N.

        Channels lead where the file has them so by name; planar samples are only storage.
        """
        frames, _, _, channels = self.shape
        axes = self.layout.axes
        leading = "C" in axes.partition("Y")[0] and "S" not in axes
        inner = "YX" if channels == 1 else "CYX" if leading else "YXC"
        return "N" + inner if frames > 1 else inner

    @property
    def own_axes_and_shape(self) -> tuple[str, tuple[int, ...]]:
        """With T, Z and C where the file has them. Any other axis is N, if there is only one."""
        folded = self.picture_axes
        lengths = dict(zip("NYXC", self.shape, strict=True))
        outer = zip(self.layout.axes.partition("Y")[0], self.layout.shape, strict=False)
        leading = "CYX" in folded
        named = [
            (axis if axis in "TZC" else "N", length)
            for axis, length in outer
            if length > 1 and (axis not in CHANNEL_AXES or leading)
        ]
        axes = "".join(axis for axis, _ in named) + folded[folded.index("Y") :]
        if len(set(axes)) < len(axes) or ("C" in axes) != ("C" in folded):
            return folded, tuple(lengths[axis] for axis in folded)
        lengths |= {axis: length for axis, length in named if axis != "C"}
        return axes, tuple(lengths[axis] for axis in axes)

    @property
    def has_alpha(self) -> bool:
        is_declared = self.layout.extra_samples[-1:] in ALPHAS
        is_on_the_page = self.pages_in_a_frame == 1 and self.samples > 1
        return self.layout.masked or (is_declared and is_on_the_page)

    def to_samples(self, page: Array) -> Array:
        """A page, or a part of it, as YXS."""
        return np.moveaxis(page, 0, -1) if self.layout.page_axes == "SYX" else np.atleast_3d(page)

    def page_box(self, rows: slice, columns: slice) -> tuple[slice, ...]:
        runs = {"Y": rows, "X": columns, "S": slice(None)}
        return tuple(runs[axis] for axis in self.layout.page_axes)

    def flip(self, samples: Array, max_value: int | None, which: slice = slice(None)) -> Array:
        """The samples with min-is-white as min-is-black and signed a and b unsigned, or back."""
        if not self.layout.flipped:
            return samples
        white = 1 if samples.dtype == bool else max_value or np.iinfo(samples.dtype).max
        bits = np.zeros(self.samples, samples.dtype)
        if self.layout.photometric == MIN_IS_WHITE:
            bits[0] = white
        else:
            bits[1:3] = white // 2 + 1
        return samples ^ bits[which]


def for_part(metadata: Metadata, spec: Spec, has_all_frames: bool) -> Metadata:
    """For a crop or some frames, which unlike other new shapes are known to keep their spacing."""
    layout = metadata.tiff_layout
    dialect = tags.dialect_of(tags.first_values(metadata.tiff_tags).get(tags.DESCRIPTION, b""))
    if layout is None or dialect not in ("ImageJ", "OME"):
        return metadata
    if dialect == "ImageJ" and has_all_frames:  # whose description does not state the sides
        sides = {axis: spec.length(axis) for axis in "YX"}
        shape = tuple(map(sides.get, layout.axes, layout.shape))
        return replace(metadata, tiff_layout=replace(layout, shape=shape))
    return replace(
        metadata,
        tiff_tags=tuple(tag for tag in metadata.tiff_tags if tag.code != tags.DESCRIPTION),
        omitted=(*metadata.omitted, f"{dialect} metadata beside the spacing"),
    )


def in_own_axes(source: Source) -> Source:
    """Older `.ipca` files count a TIFF's frames as N, but their layout still has its T and Z."""
    if source.metadata.tiff_layout is None or source.spec != source.spec.folded():
        return source
    axes, shape = Pages(source.metadata.tiff_layout).own_axes_and_shape
    own = replace(source.spec, axes=axes, shape=shape)
    is_same = own != source.spec and own.folded() == source.spec
    return source.frames(0, own, source.metadata) if is_same else source
