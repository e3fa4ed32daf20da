"""Keep every value within an error: corrections, and exact values where those fall short."""

import math

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.codec.decoder import decode_part
from imgpca.codec.original import Original
from imgpca.codec.parts import Part
from imgpca.codec.side_chunks import corrected, count_widths, write_corrections
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import avoid_nodata
from imgpca.models.model import Model
from imgpca.pca.decomposition import Decomposition
from imgpca.pipeline.metrics import distances, strips

STEP_IN_WIDTHS, STEP_IN_NOISES = 0.7, 1.5


def base_step(source: Original, bound: float, fit: Decomposition) -> float:
    """Few values then need a correction. But a cube's noise costs less in the corrections."""
    step = max(STEP_IN_WIDTHS * correction_width(source, bound), 2 * source.resolution)
    if source.pixels.shape[3] <= MAX_COLOUR_CHANNELS:
        return step
    return max(step, STEP_IN_NOISES * math.sqrt(np.median(fit.variances)))


def correction_width(source: Original, bound: float) -> float:
    """For floats it leaves room for the rounding to their type."""
    if source.resolution:
        return 2 * math.floor(bound) + 1
    grain = float(np.finfo(source.pixels.dtype).eps) * max(source.highest, -source.lowest)
    return 2 * (bound - min(grain, bound / 4))


def with_corrections(
    base: Part, source: Original, bound: float, model: Model | None
) -> tuple[Part, Mask]:
    """`base` corrected, and where values are beyond the bound even so."""
    stack, width = source.stack, correction_width(source, bound)
    decoded = decode_part(base, stack.pixels.shape, stack.pixels.dtype, None, model).pixels
    part = base
    if width:
        part = base.with_side_chunks(write_corrections(source.pixels, decoded, width))
    beyond = np.empty(decoded.shape, bool)
    for strip in strips(decoded.shape):
        wanted, values = source.pixels[strip], decoded[strip]
        if width:
            values = corrected(values, count_widths(wanted, values, width), width)
        if stack.nodata is not None:
            avoid_nodata(values, stack.nodata)
        beyond[strip] = _differ(wanted, values, bound)
    return part, beyond


def _differ(wanted: Array, values: Array, bound: float) -> Mask:
    beyond: Mask = distances(wanted, values) > bound
    return beyond if bound else beyond | (np.signbit(wanted) != np.signbit(values))
