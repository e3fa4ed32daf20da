"""Complex data: take out the smooth phase, so that the real part holds nearly all the signal.

The noise of both parts is Gaussian, and has no floor. The phase differs between the volumes of a
diffusion scan, and would otherwise hide what they share (Moeller et al., "NORDIC", 2021).
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array, to_dtype
from imgpca.denoising.running import Denoised, denoise_source
from imgpca.errors import InputError
from imgpca.image.complex_values import mapped, part_type
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.noise.model import UNCLIPPED
from imgpca.notes import Option, Sentence
from imgpca.option_checks import refusal
from imgpca.options import DenoiseOptions
from imgpca.pipeline.run import sample

BLUR = 2  # pixels
APART = 3  # pixels, which share no noise even after zero-filling
MIN_COHERENCE = 0.1
FULL_TURN = 2 * np.pi


class Turned(NamedTuple):
    """The two parts of values that were turned back by `angles`."""

    real: Source
    imaginary: Source
    angles: Source

    @classmethod
    def of(cls, source: Source, options: DenoiseOptions, scratch: Path | None) -> Self:
        if not (options.states_noise or options.top_k):
            _require_smooth_phase(sample(source).pixels)
        dtype = part_type(source.spec.dtype)
        angles = mapped(smooth_phase, dtype, scratch, source)
        real = mapped(lambda *blocks: _turned_back(*blocks).real, dtype, scratch, source, angles)
        other = mapped(lambda *blocks: _turned_back(*blocks).imag, dtype, scratch, source, angles)
        return cls(real, other, angles)

    def finish(self, source: Source, real: Denoised, scratch: Path | None) -> Source:
        """The result for `source`. The imaginary part has the noise that the real one showed."""
        method = real.plan.method
        if method.is_idle and not (method.options.despike or method.options.destripe):
            return source
        options = method.options
        if method.follows_noise and not options.states_noise:
            options = replace(options, noise=replace(method.noise, clip=UNCLIPPED), noise_kind=None)
        imaginary = denoise_source(self.imaginary, options, scratch).result
        parts = source, real.result, imaginary, self.angles
        return mapped(_joined, source.spec.dtype, scratch, *parts)


def options_for_parts(options: DenoiseOptions, is_pair: bool) -> DenoiseOptions:
    """The magnitude of a pair takes its `dtype` at the end."""
    if options.add_noise is not None or (options.dtype and not is_pair):
        name = "dtype" if options.add_noise is None else "add_noise"
        raise refusal("{} does not work on complex values; leave it out", Option(name))
    # Neither part has a floor.
    kind = None if options.noise_kind == "rician" else options.noise_kind
    return replace(options, dtype=None, noise_kind=kind)


def smooth_phase(values: Array) -> Array:
    """For each of NYXC values, the phase of its neighbours.

    The value itself has no say, or its noise would be turned into the real part, as a floor.
    """
    from scipy.ndimage import gaussian_filter

    values = _without_gaps(values)
    # An echo that is off the centre of k-space gives a ramp, which may be too steep to blur.
    _, height, width, _ = values.shape
    down, across = (np.angle(_lagged_products(values, axis, 1)) for axis in (1, 2))
    rows, columns = np.indices((height, width), np.float32)[..., None]
    ramp = down * rows + across * columns
    level = values * np.exp(-1j * ramp)
    own_weight = float(gaussian_filter(np.ones((1, 1)), BLUR, mode="constant").item())
    around = gaussian_filter(level, (0, BLUR, BLUR, 0), mode="constant") - own_weight * level
    angles: Array = np.angle(around) + ramp
    return angles


def _lagged_products(values: Array, axis: int, step: int) -> Array:
    """For each plane, the sum of each value times the conjugate of the one `step` before it."""
    lines = np.moveaxis(values, axis, 1)
    sums: Array = (lines[:, step:] * lines[:, :-step].conj()).sum(axis=(1, 2), keepdims=True)
    return sums


def _without_gaps(values: Array) -> Array:
    """Scaled so that their products do not overflow."""
    filled = np.ma.filled(values, 0)
    filled = np.where(np.isfinite(filled), filled, 0)
    scaled: Array = filled / (np.abs(filled).max() or 1)
    return scaled


def _require_smooth_phase(values: Array) -> None:
    """Where the phase is random, the signal itself looks just like noise."""
    values = _without_gaps(values)
    shared = max(np.abs(_lagged_products(values, axis, APART)).sum() for axis in (1, 2))
    if shared < MIN_COHERENCE * np.sum(np.abs(values) ** 2):
        template = (
            "the phase is random, as in radar or k-space, so signal cannot be told from noise; "
            "denoise the magnitude, or give {}"
        )
        raise InputError(Sentence(template, Option("sigma")))


def _turned_back(values: Array, angles: Array) -> Array:
    turned: Array = values * np.exp(-1j * angles)
    return turned


def _joined(given: Array, real: Array, imaginary: Array, angles: Array) -> Array:
    values: Array = (real + 1j * imaginary) * np.exp(1j * angles)
    # Gaps and a mask's zeros stay as they were.
    stays = np.ma.filled(~np.isfinite(given) | (given == 0), True)
    values[stays] = given[stays]
    return values


def from_pair(magnitude: Source, phase: Source, scratch: Path | None) -> Source:
    """Complex values with NaN in the gaps of either.

    A phase beyond a full turn is in a scanner's units, such as -4096 to 4094. As in NORDIC, its
    range is then taken for one turn.
    """
    if phase.spec.nyxc != magnitude.spec.nyxc or magnitude.spec.is_complex or magnitude.spec.alpha:
        template = "{} needs a magnitude image of its own shape, {}; give the two files of one scan"
        raise InputError(Sentence(template, Option("phase"), phase.spec.shape))
    seen = sample(phase).filled
    span = float(seen.max()) - float(seen.min())
    radians = 1.0 if span < 1.05 * FULL_TURN else FULL_TURN / span
    dtype = np.result_type(magnitude.spec.dtype, np.complex64)

    def joined(sizes: Array, angles: Array) -> Array:
        first, second = Stack.of(sizes, magnitude.spec), Stack.of(angles, phase.spec)
        values: Array = first.filled * np.exp(1j * radians * second.filled)
        for gaps in (first.missing, second.missing):
            if gaps is not None:
                values[gaps] = np.nan
        return values

    return mapped(joined, dtype, scratch, magnitude, phase).with_(nodata=None, gaps=None)


def magnitude_like(given: Source, result: Source, dtype: DTypeLike, scratch: Path | None) -> Source:
    """The magnitude of a complex result, with the gaps of the `given` one."""

    def magnitude(old: Array, new: Array) -> Array:
        stack = Stack.of(old, given.spec)
        sizes = np.where(np.isfinite(new), np.abs(new), stack.filled)
        return stack.with_pixels(to_dtype(sizes, dtype)).to_block()

    return mapped(magnitude, dtype, scratch, given, result)
