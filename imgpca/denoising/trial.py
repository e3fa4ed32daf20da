"""A part of an input that is small enough to denoise several times."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from imgpca import limits
from imgpca.denoising.evening import GivenLevels
from imgpca.denoising.running import Denoised, as_scan, denoise_source, in_time_order
from imgpca.image.source import Source
from imgpca.image.spec import Box, Spec
from imgpca.image.stack import Stack
from imgpca.options import DenoiseOptions, SigmaMap

MIN_SIDE = 96  # pixels, to which frames may be cut before any are left out
SHARE_OF_CHUNK = 4


class Trial(NamedTuple):
    """The middle of an input along each axis, with the options that suit it."""

    source: Source
    options: DenoiseOptions
    is_whole: bool

    @classmethod
    def of(cls, whole: Source, options: DenoiseOptions) -> Self:
        whole = as_scan(whole, options)
        spec = whole.spec
        box = _middle(spec, limits.CHUNK_VALUES // SHARE_OF_CHUNK)
        array = np.asanyarray(whole.array[box])
        if isinstance(options.sigma, SigmaMap):
            sigmas = GivenLevels.of(options.sigma, spec).factors * options.sigma.rms
            own: Any = np.broadcast_to(sigmas, spec.shape)[box]
            options = replace(options, sigma=own)
        source = Source(array, replace(spec, shape=array.shape), whole.metadata)
        return cls(in_time_order(source), options, array.shape == spec.shape)

    def denoise(self, stack: Stack | None = None, **changes: Any) -> Denoised:
        """The part, or other values in its place, with changes to the options."""
        source = self.source
        if stack is not None:
            source = Source(source.spec.unfold(stack.to_block()), source.spec, source.metadata)
        return denoise_source(source, replace(self.options, **changes))


def _middle(spec: Spec, values: int) -> Box:
    lengths = dict(zip(spec.axes, spec.shape, strict=True))
    while math.prod(lengths.values()) > values:
        sides = [axis for axis in "YX" if lengths[axis] > MIN_SIDE]
        frame_axes = [axis for axis in spec.frame_axes if lengths[axis] > 1]
        if not (sides or frame_axes):
            break
        longest = max(sides or frame_axes, key=lengths.__getitem__)
        lengths[longest] = lengths[longest] * 7 // 8
    # Even corners keep the phase of a Bayer mosaic, and multiples of 16 a JPEG's grid.
    starts = {axis: (spec.length(axis) - length) // 32 * 16 for axis, length in lengths.items()}
    return tuple(slice(starts[axis], starts[axis] + lengths[axis]) for axis in spec.axes)


def stack_of(source: Source) -> Stack:
    """A result or a map of a trial, with its frames in the trial's order."""
    return in_time_order(source).whole()
