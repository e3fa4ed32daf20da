"""Test decoded values in every band, frame and small area.

Each test gives an *excess* for every 8x8 cell of every plane: the RMS error over the one that is
allowed, in the worst area that the cell lies in or beside. A cell with more than 1 fails.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask, block_sums
from imgpca.codec.format.side_chunks import CELL, cell_grid
from imgpca.codec.format.tiles import cells_of
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.noise.model import NoiseModel, band_model
from imgpca.noise.roughness import quietest_variance, roughness, roughness_of_noise
from imgpca.pipeline.grid import Grid

AREA_SIDES = (1, 2, 4)  # in cells
BATCH_PIXELS = 2**20
STRIP_PIXELS = 2**21
PIECE_PIXELS = 2**16  # that are held as floats at once
PIECE_WIDTH = 1024
DIM_LEVEL = 16  # above it, rounding cannot move a mean by more than 3%
MEAN_AREA_SIDE = 8  # in cells
MAX_MEAN_SHIFT = 0.03  # of the mean
MAX_LOST_SHARE = 0.5  # of a plane's variance
NOISE_VARIANCE_MARGIN = 4  # times the roughness; a plane with less variance may be all noise


class Leeway(NamedTuple):
    """Over n values, an RMS error may be `factor * (1 + chance / sqrt(n))` times the target's."""

    factor: float
    chance: float

    def limit(self, counts: Floats) -> Floats:
        limit: Floats = self.factor * (1 + self.chance / np.sqrt(np.maximum(counts, 1)))
        return limit


# The RMS of n normal values strays by 0.7 / sqrt(n), and its ratio to a roughness by about twice
# that. Both get five standard deviations.
BY_MODEL = Leeway(1.1, 3.5)
BY_ROUGHNESS = Leeway(1.15, 8)
# A PSNR is that of the whole, and one quantiser step leaves more error where there is more detail.
IN_A_FRAME = Leeway(1.4, 8)
IN_A_BAND_OR_AREA = Leeway(4, 4)


class BandPiece(NamedTuple):
    """A little of a `Band`, as floats. Both arrays are 0 where a value is not `valid`."""

    frames: slice  # of the band
    values: Floats
    errors: Floats
    valid: Mask
    is_inner: Mask  # for rows and columns: whether a pixel's neighbours all lie in its cell

    def roughness_in_cells(self) -> tuple[Floats, Mask]:
        """Without what reaches over a cell's edge, where a noisy neighbour would hide its calm."""
        squares, is_known = roughness(self.values, self.valid)
        return squares, is_known & self.is_inner


class Band(NamedTuple):
    """A `region` of one channel that is tested by itself, `before` and `after` it was coded."""

    region: Region
    channel: int
    before: Array
    after: Array
    missing: Mask | None

    def cell_sums(self, terms_of: Callable[[BandPiece], Sequence[Array]]) -> Floats:
        """Of each term, along a new first axis. A pixel's terms may depend on its neighbours."""
        _, height, width = self.before.shape
        columns = min(width, PIECE_WIDTH)
        size = PIECE_PIXELS // (height * width), PIECE_PIXELS // columns, columns
        sums = None
        for chunk in Grid.cut(self.before.shape, size, CELL, halo=1):
            terms = terms_of(self._piece(chunk.padded))
            if sums is None:
                sums = np.empty((len(terms), *cell_grid(self.before.shape)))
            for term_sums, term in zip(sums, terms, strict=True):
                term_sums[cells_of(chunk.core, CELL)] = _cell_sums(term[chunk.inner])
        assert sums is not None
        return sums

    def frame_means(self) -> Floats:
        """Of the valid values before they were coded."""
        valid = np.broadcast_to(True, self.before.shape) if self.missing is None else ~self.missing
        totals = self.before.sum(axis=(1, 2), dtype=float, keepdims=True, where=valid)
        means: Floats = totals / np.maximum(_frame_sums(valid), 1)
        return means

    def _piece(self, region: Region) -> BandPiece:
        values = self.before[region].astype(float)
        errors: Floats = np.subtract(self.after[region], values, dtype=float)
        _, rows, columns = region
        ys, xs = np.ogrid[rows, columns]
        is_inner = ((ys + 1) % CELL > 1) & ((xs + 1) % CELL > 1)
        if self.missing is None:
            return BandPiece(region.frames, values, errors, np.ones(values.shape, bool), is_inner)
        missing = self.missing[region]
        values[missing] = 0
        errors[missing] = 0
        return BandPiece(region.frames, values, errors, ~missing, is_inner)


def excess_over_error(before: Stack, after: Array, mean_squared_error: float) -> Floats:
    """For a target that allows the same error everywhere.

    That would erase a plane in smaller units, so each keeps most of what it holds besides noise.
    """
    frame_sums = np.zeros((3, len(after), 1, 1))  # of squared errors, allowed ones and values

    def test(band: Band) -> Floats:
        means = band.frame_means()

        def terms(piece: BandPiece) -> list[Array]:
            deviations = np.where(piece.valid, piece.values - means[piece.frames], 0)
            rough, is_known = roughness(piece.values, piece.valid)
            rough[~is_known] = 0
            return [piece.errors != 0, piece.errors**2, piece.valid, deviations**2, rough, is_known]

        changes, squares, counts, scatter, rough, known_counts = band.cell_sums(terms)
        sums = np.array([squares, mean_squared_error * counts, counts])
        frame_sums[:, band.region.frames] += _frame_sums(sums)
        excess = _excess(sums, IN_A_BAND_OR_AREA)

        variance = _frame_sums(scatter) / np.maximum(_frame_sums(counts), 1)
        noise = _frame_sums(rough) / np.maximum(_frame_sums(known_counts), 1)
        allowed = NOISE_VARIANCE_MARGIN * noise + MAX_LOST_SHARE * variance
        plane_sums = _frame_sums(sums)
        plane_sums[1] = allowed * _frame_sums(counts)
        excess = np.maximum(excess, _ratios(plane_sums, BY_MODEL))
        return np.where(changes > 0, excess, 0)

    in_bands = _for_each_band(test, before, after)
    return np.maximum(in_bands, _ratios(frame_sums, IN_A_FRAME)[..., None])


def excess_over_noise(
    before: Stack, after: Array, noise: NoiseModel, share: float, is_estimate: bool
) -> Floats:
    """For a target that allows a `share` of the noise's sigma.

    An estimate holds only where the data bears it out: no area has more noise than roughness.
    """

    def test(band: Band) -> Floats:
        band_noise = band_model(noise, band.channel)

        def terms(piece: BandPiece) -> list[Array]:
            squares = (piece.errors / share) ** 2
            variances = quietest_variance(band_noise, piece.values[..., None])[..., 0]
            found = [piece.errors != 0, *_counted(squares, variances, piece.valid)]
            if is_estimate:
                found += _counted(squares, *piece.roughness_in_cells())
            return found

        (changes,), by_model, by_roughness = np.split(band.cell_sums(terms), [1, 4])
        excess = _excess(by_model, BY_MODEL)
        if is_estimate:
            by_roughness[1] /= roughness_of_noise(band_noise)
            excess = np.maximum(excess, _excess(by_roughness, BY_ROUGHNESS))
        return np.where(changes > 0, excess, 0)

    return _for_each_band(test, before, after)


def excess_of_dim_means(before: Stack, after: Array) -> Floats:
    """For 8-bit pictures. A dim area with its grain smoothed away rounds to another mean."""

    def terms(piece: BandPiece) -> list[Array]:
        is_dim = piece.valid & (_neighbourhood_sums(piece.values) < 9 * DIM_LEVEL)
        errors = piece.errors * is_dim
        return [is_dim, errors, errors**2, piece.values * is_dim]

    def test(band: Band) -> Floats:
        sums = band.cell_sums(terms)
        dim_counts = sums[0]
        shifts, squares, signal = _area_sums(sums[1:], MEAN_AREA_SIDE)
        chance = np.sqrt(squares)  # in a few pixels, chance alone moves a sum by this much
        has_moved = np.abs(shifts) > MAX_MEAN_SHIFT * signal + 3 * chance
        return np.where(has_moved & (dim_counts > 0), np.inf, 0)

    return _for_each_band(test, before, after)


def _for_each_band(test: Callable[[Band], Floats], before: Stack, after: Array) -> Floats:
    excess = np.zeros((*cell_grid(after.shape), after.shape[3]), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for band in _bands(before, after):
            excess[*cells_of(band.region, CELL), band.channel] = test(band)
    return excess


def _bands(before: Stack, after: Array) -> Iterator[Band]:
    """Small frames come together, and a large one in strips that are tested apart."""
    _, height, width, channels = after.shape
    size = BATCH_PIXELS // (height * width), STRIP_PIXELS // width, width
    for chunk in Grid.cut(after.shape, size, CELL * MEAN_AREA_SIDE):
        for channel in range(channels):
            index = (*chunk.core, channel)
            missing = None if before.missing is None else before.missing[index]
            yield Band(chunk.core, channel, before.pixels[index], after[index], missing)


def _counted(squares: Floats, variances: Floats, counted: Mask) -> list[Array]:
    """The terms of `_ratios`: squared errors, the variances that they may have, and a count."""
    return [np.where(counted, squares, 0), np.where(counted, variances, 0), counted]


def _excess(sums: Floats, leeway: Leeway) -> Floats:
    """The worst of the `_ratios` of cells' sums, in areas of each size and in each frame."""
    from scipy.ndimage import maximum_filter

    excess = _ratios(_frame_sums(sums), leeway)
    for side in AREA_SIDES:
        in_areas = _ratios(_area_sums(sums, side), leeway)
        # The edge of a quiet patch lies in the cells beside those that show it.
        reach = side // 2 * 2 + 3
        excess = np.maximum(excess, maximum_filter(in_areas, (1, reach, reach)))
    return excess


def _ratios(sums: Floats, leeway: Leeway) -> Floats:
    """The excess, from sums of squared errors, of the variances allowed, and of values."""
    squares, variances, counts = sums
    with np.errstate(divide="ignore"):
        ratios = np.divide(squares, variances, out=np.zeros(squares.shape), where=squares > 0)
    excess: Floats = np.sqrt(ratios) / leeway.limit(counts)
    return excess


def _frame_sums(values: Array) -> Floats:
    sums: Floats = values.sum(axis=(-2, -1), keepdims=True)
    return sums


def _neighbourhood_sums(values: Floats) -> Array:
    """Of 8-bit values, over the 3x3 pixels around each. Past the edge, its pixels repeat."""
    padded = np.pad(values.astype(np.int16), ((0, 0), (1, 1), (1, 1)), "edge")
    down = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    sums: Array = down[:, :, :-2] + down[:, :, 1:-1] + down[:, :, 2:]
    return sums


def _cell_sums(values: Array) -> Floats:
    return block_sums(values, (1, CELL, CELL))


def _area_sums(cells: Floats, side: int) -> Floats:
    """Over the square of cells around each. No running sum, which loses small terms to large."""
    from scipy.ndimage import correlate1d

    for axis in (-2, -1):
        cells = correlate1d(cells, np.ones(side), axis, mode="constant")
    return cells
