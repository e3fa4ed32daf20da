"""The CURV chunk: values that were coded in units of the error that each may have.

That error is the slope of a curve from coded values back to real ones. It changes linearly between
knots, so the curve is a quadratic spline; for photon noise that is exactly the square root of
Anscombe (1948), "The transformation of Poisson, binomial and negative-binomial data".
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.codec.format.container import CURVES, Chunk, Reader, damaged, float64, varint
from imgpca.codec.lossless.exact import decode_array, encode_array
from imgpca.runtime.kernels import lean_kernel

CELL_BITS = 5  # each square of this side has an offset that keeps its mean
OFFSET_UNIT = 2.0**-5  # in errors
MAX_KNOTS = 256


class Curves(NamedTuple):
    """A row for each channel. It has `counts` knots, the first at 0, and then repeats the last."""

    counts: Array
    starts: Floats  # the value at the first knot
    unit: float  # of the slopes
    knots: Floats  # float32, as are the slopes
    slopes: Floats

    @classmethod
    def of(cls, starts: Floats, unit: float, pairs: list[Floats]) -> Self:
        """`pairs` has each channel's knots and slopes, as two rows."""
        counts = np.array([pair.shape[1] for pair in pairs])
        length = counts.max() + 1
        padded = [np.pad(pair, ((0, 0), (0, length - pair.shape[1])), "edge") for pair in pairs]
        knots, slopes = np.array(padded, np.float32).swapaxes(0, 1)
        return cls(counts, starts, unit, knots, slopes)

    def of_channel(self, channel: int) -> "Curves":
        row = slice(channel, channel + 1)
        return Curves(
            self.counts[row], self.starts[row], self.unit, self.knots[row], self.slopes[row]
        )

    def pieces(self) -> Floats:
        """For each channel and knot: its place, and the value, slope and bend from it on."""
        knots = self.knots.astype(float)
        slopes = self.slopes.astype(float) * self.unit
        widths = np.diff(knots)
        rises = widths * (slopes[:, :-1] + slopes[:, 1:]) / 2
        values = np.cumsum(np.hstack([self.starts[:, None], rises[:, :-1]]), axis=1)
        bends = np.divide(np.diff(slopes), 2 * widths, out=np.zeros_like(widths), where=widths > 0)
        return np.stack([knots[:, :-1], values, slopes[:, :-1], bends], axis=2)

    def compress(self, pixels: Array) -> Floats:
        """As float32. Values beyond the ends of a curve come to lie on them."""
        coded = np.empty(pixels.shape, np.float32)
        pieces = self.pieces()
        for frame, target in zip(_as_rows(pixels), _as_rows(coded), strict=True):
            _compress(frame.astype(float, order="C"), pieces, self.counts, target)
        return coded

    def expand(self, coded: Array, offsets: Array, dtype: DTypeLike) -> tuple[Array, Floats]:
        """The pixels, and for each cell how fast their sum follows its offset."""
        values = np.empty(coded.shape)
        speeds = np.zeros(offsets.shape)
        coded = np.ascontiguousarray(coded)
        depth = cell_frames(coded.shape)
        _expand(coded, self.pieces(), self.counts, offsets, depth, values, speeds)
        return to_dtype(values, dtype), speeds

    def to_chunk(self, offsets: Array) -> Chunk:
        payload = float64(self.unit)
        for channel, count in enumerate(self.counts):
            pairs = np.column_stack([self.knots[channel], self.slopes[channel]])[:count]
            payload += varint(int(count)) + float64(self.starts[channel])
            payload += pairs.astype("<f4").tobytes()[4:]  # without the first knot, which is 0
        return Chunk(CURVES, payload + encode_array(offsets))


def _as_rows(pixels: Array) -> list[Array]:
    rows = pixels.reshape(-1, pixels.shape[3])
    return np.array_split(rows, rows.size // 2**18 + 1)


def cell_frames(shape: tuple[int, ...]) -> int:
    """Small frames share their cells, so that each has about as many pixels."""
    side = 1 << CELL_BITS
    return side**2 // (min(shape[1], side) * min(shape[2], side))


def offset_grid(shape: tuple[int, ...]) -> tuple[int, ...]:
    frames, height, width, channels = shape
    return (
        -(-frames // cell_frames(shape)),
        -(-height >> CELL_BITS),
        -(-width >> CELL_BITS),
        channels,
    )


def expand(reader: Reader, coded: Array, dtype: DTypeLike) -> Array:
    unit = reader.float64()
    starts = []
    pairs = []
    for _ in range(coded.shape[3]):
        count = reader.varint()
        if not 0 < count <= MAX_KNOTS:
            raise damaged("a curve is out of range")
        starts.append(reader.float64())
        stored = bytes(4) + reader.take(8 * count - 4)  # the first knot is 0
        pairs.append(np.frombuffer(stored, "<f4").reshape(-1, 2).T)
    curves = Curves.of(np.array(starts), unit, pairs)
    offsets = decode_array(reader, offset_grid(coded.shape), np.int8)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(curves.pieces()).all() and np.isfinite(coded).all()
        if not (is_finite and (np.diff(curves.knots) >= 0).all()):
            raise damaged("a curve is out of range")
        return curves.expand(coded, offsets, dtype)[0]


@lean_kernel
def _compress(values: Array, pieces: Array, counts: Array, coded: Array) -> None:
    for row in range(len(values)):
        for channel in range(len(pieces)):
            curve = pieces[channel]
            value = values[row, channel]
            piece = 0
            while piece + 1 < counts[channel] and value >= curve[piece + 1, 1]:
                piece += 1
            rise = max(value - curve[piece, 1], 0.0) / curve[piece, 2]
            root = math.sqrt(max(1 + 4 * curve[piece, 3] / curve[piece, 2] * rise, 0.0))
            last = curve[counts[channel] - 1, 0]
            coded[row, channel] = min(curve[piece, 0] + 2 * rise / (1 + root), last)


@lean_kernel
def _expand(
    coded: Array,
    pieces: Array,
    counts: Array,
    offsets: Array,
    depth: int,
    values: Array,
    speeds: Array,
) -> None:
    frames, height, width, channels = coded.shape
    for frame in range(frames):
        for y in range(height):
            shifts = offsets[frame // depth, y >> CELL_BITS]
            sums = speeds[frame // depth, y >> CELL_BITS]
            for x in range(width):
                for channel in range(channels):
                    curve = pieces[channel]
                    last = counts[channel] - 1
                    piece = 0
                    moved = (
                        coded[frame, y, x, channel] + shifts[x >> CELL_BITS, channel] * OFFSET_UNIT
                    )
                    place = min(max(moved, 0.0), curve[last, 0])
                    while piece < last and place >= curve[piece + 1, 0]:
                        piece += 1
                    along = place - curve[piece, 0]
                    slope = curve[piece, 2] + along * curve[piece, 3]
                    values[frame, y, x, channel] = curve[piece, 1] + along * slope
                    speed = slope + along * curve[piece, 3] if place == moved else 0.0
                    sums[x >> CELL_BITS, channel] += speed * OFFSET_UNIT
