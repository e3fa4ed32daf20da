"""The kernels' state: a record of the current block, and maps of the blocks coded so far."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import (
    BLOCK_FEATURES,
    BOUNDARY,
    CTU,
    HIDDEN,
    LEVELS,
    LOW,
    MAX_FREQUENCIES,
    SCORE_FEATURES,
)
from imgpca.codec.blocks.weighting import Weighting
from imgpca.runtime.kernels import Struct, inlined, struct_type
from imgpca.runtime.simd.integers import LANES

NONE = -1
UNIT_BITS = 2
# A map has an entry for each plane and unit of 4x4 samples, about the block that covers it.
LEVEL, CLASS, REF, GAIN_DELTA, COUNT, ENERGY = range(6)
MAP_FIELDS = 6
MAX_SPECTRA = 3

# Squares are flat arrays of CTU columns. Spectra start at ORIGIN, so that those near an
# edge have zeros for neighbours.
ORIGIN = 3 * CTU
_SQUARE = (CTU * CTU,)
_SPECTRUM = (ORIGIN + (MAX_FREQUENCIES + 3) * CTU,)
_MAX_INPUTS = int(BOUNDARY.max() + LOW.max())

BLOCK = struct_type(
    [
        ("plane", "i8"),
        ("later_channel", "i8"),  # 1 for all but the first plane of a frame
        ("refs", "i8", (2,)),  # earlier planes that may predict this one, or NONE
        ("class_bits", "i8"),
        ("spectra_used", "i8"),  # how many of `spectra` the context model uses
        ("height", "i8"),
        ("width", "i8"),
        ("scale_plane", "i8"),  # 0 unless there is a weighting
        ("scale", "i8"),  # the block's quantiser step, in samples
        ("y", "i8"),
        ("x", "i8"),
        ("level", "i8"),
        ("klass", "i8"),
        ("ref", "i8"),  # 0 for none, or 1 + its index in `refs`
        ("gain_delta", "i8"),
        ("gain", "i8"),
        ("gain_step", "i8"),
        ("count", "i8"),  # of scores, up to the last that is not zero
        ("boundary_mean", "i8"),
        ("orientation", "i8"),
        ("activity", "i8"),
        ("first_score", "i8"),  # where the class starts in `homes` and `strengths`
        ("fast_mean", "i8"),
        ("slow_mean", "i8"),
        ("rows", "i8", (BLOCK_FEATURES + 1 + SCORE_FEATURES + 1,)),
        ("block_sums", "i4", (HIDDEN,)),
        ("hidden", "i4", (HIDDEN,)),
        ("scores", "i8", (MAX_FREQUENCIES**2,)),
        ("inputs", "i4", (_MAX_INPUTS,)),  # the boundary, then the dequantised scores
        ("ref_boundary", "i4", (_MAX_INPUTS,)),
        ("low", "i4", (int(LOW.max()),)),
        ("samples", "i4", _SQUARE),
        ("ref_samples", "i4", _SQUARE),
        ("scratch", "i4", _SQUARE),
        ("dct", "i4", _SQUARE),
        ("history", "i4", _SPECTRUM),  # the magnitudes coded so far, by DCT position
        ("raw_spectrum", "i4", _SPECTRUM),
        (
            "spectra",
            "i4",
            (MAX_SPECTRA, MAX_FREQUENCIES * CTU),
        ),  # of the neighbours, and of each ref
        ("weights", "i4", (LEVELS, MAX_FREQUENCIES * CTU)),  # of the step, by DCT position
        ("inverse_weights", "i4", (LEVELS, MAX_FREQUENCIES * CTU)),
    ]
)


def new_planes(count: int, height: int, width: int) -> Array:
    """Zeros, with padding on the right so that whole vectors can be loaded and stored."""
    return np.zeros((count, height, width + LANES), np.int32)


def new_tile(shape: tuple[int, ...], weighting: Weighting | None) -> tuple[Array, Array]:
    """The planes and the maps for a `shape` of frames, planes in each, height and width."""
    frames, channels, height, width = shape
    planes = new_planes(frames * (channels + (weighting is not None)), height, width)
    if weighting:
        weighting.lay_scales(planes)
    units = -(-height >> UNIT_BITS), -(-width >> UNIT_BITS)
    return planes, np.zeros((frames * channels, *units, MAP_FIELDS), np.int16)


def select_plane(
    block: Struct, plane: int, shape: tuple[int, ...], weighting: Weighting | None = None
) -> None:
    """Set the block's plane and its references: the frame's first plane, then this channel of the
    previous frame, or in the first frame the previous plane."""
    _, channels, block.height, block.width = shape
    channel = plane % channels
    if plane >= channels:
        earlier = plane - channels
    elif channel > 1:
        earlier = plane - 1
    else:
        earlier = NONE
    block.plane = plane
    block.later_channel = channel > 0
    block.refs[:] = (plane - channel, earlier) if channel else (earlier, NONE)
    if weighting:
        weighting.select(block, plane)


@inlined
def unit_position(index: int) -> tuple[int, int]:
    """The (y, x) offset within a CTU, in samples, of the unit with this index in Z order."""
    y = index >> 1 & 1 | index >> 2 & 2 | index >> 3 & 4 | index >> 4 & 8
    x = index & 1 | index >> 1 & 2 | index >> 2 & 4 | index >> 3 & 8
    return y << UNIT_BITS, x << UNIT_BITS
