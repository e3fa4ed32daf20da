"""Complex values as real ones. Only `denoise`, exact compression and some files take them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from imgpca import limits
from imgpca.arrays import Array
from imgpca.image.source import FrameArray, Sink, Source
from imgpca.image.spec import Region, Spec
from imgpca.image.stack import Stack


def part_type(dtype: DTypeLike) -> np.dtype:
    return np.empty(0, dtype).real.dtype.newbyteorder("=")


def to_pairs(block: Array) -> Array:
    """NYXC values with two channels for each: the real part, and then the imaginary one."""
    join = np.ma.stack if hasattr(block, "mask") else np.stack
    pairs: Array = join([block.real, block.imag], axis=-1)
    return pairs.reshape(*block.shape[:3], -1)


def from_pairs(pairs: Array) -> Array:
    # A view keeps the bits of an infinity or a NaN, which arithmetic would mix into both parts.
    values = np.ascontiguousarray(pairs).view(np.result_type(pairs.dtype, np.complex64))
    return np.ma.masked_array(values, pairs.mask[..., ::2]) if hasattr(pairs, "mask") else values


class _Pairs(FrameArray):
    reads_regions = True

    def __init__(self, source: Source) -> None:
        *frames, channels = source.spec.nyxc
        dtype = part_type(source.spec.dtype)
        super().__init__(Spec("NYXC", (*frames, 2 * channels), dtype, masked=source.spec.masked))
        self._source = source
        self.is_shared = getattr(source.array, "is_shared", False)

    def read(self, region: Region, channels: slice) -> Array:
        return to_pairs(self._source.block(region))[..., channels]


def as_pairs(source: Source) -> Source:
    """The same frames with `to_pairs`, and with the same members."""
    pairs = _Pairs(source)
    result = Source(pairs, pairs.spec, source.metadata, source.max_pixels)
    result.members = source.members
    return result


def mapped(
    function: Callable[..., Array], dtype: DTypeLike, scratch: Path | None, *sources: Source
) -> Source:
    """A source like the first, of what the function makes of the sources' NYXC frames."""
    like = sources[0]
    sink = Sink(like, scratch, dtype=np.dtype(dtype), colour=False)
    frames, height, width, channels = like.spec.nyxc
    count = max(limits.CHUNK_VALUES // (4 * height * width * channels), 1)
    for start in range(0, frames, count):
        run = slice(start, min(start + count, frames))
        region = Region.whole(like.spec.nyxc)._replace(frames=run)
        with np.errstate(invalid="ignore"):  # NaN and infinities are gaps
            block = function(*(source.block(region) for source in sources))
        sink.write(region, Stack.of(block, sink.spec))
    return sink


def magnitudes(source: Source) -> Source:
    """What a figure can show of complex values. Real ones stay as they are."""
    if not source.spec.is_complex:
        return source
    return mapped(np.abs, part_type(source.spec.dtype), None, source)
