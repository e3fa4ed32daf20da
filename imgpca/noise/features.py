"""What the noise network is shown: statistics of 16x16 blocks, free of the image's units."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct

from imgpca.arrays import Array, Mask

SIDE = 16
RING_EDGES = (0.5, 1.2, 2.5, 4, 6, 9, 12, 16)  # in DCT coefficients, around `FREQUENCIES`
RINGS = len(RING_EDGES)
SAMPLED_VALUES = 2**13
MAX_GAPS = 0.1  # the share of a block that may be filled in
TINY = np.float32(1e-12)  # of the squared range, which is below what float32 resolves
LOG_SCALE = 4.0
LOG_LIMIT = 16.0

# Where some features stand. The first are the log energies in the rings of luma and two chromas.
ENERGIES = 3 * RINGS
BRIGHTNESS = ENERGIES
COLOUR_FEATURES = 26

_DOWN, _ACROSS = np.divmod(np.arange(SIDE**2), SIDE)
_RADIUS = np.hypot(_DOWN, _ACROSS)
_COSINES = dct(np.eye(SIDE, dtype=np.float32), norm="ortho", axis=0)
RING_MASKS = np.digitize(_RADIUS, RING_EDGES) - 1 == np.arange(RINGS)[:, None]
RING_SIZES = RING_MASKS.sum(axis=1)


def _averages(masks: list[Mask] | Mask) -> Array:
    weights: Array = (masks / np.sum(masks, axis=1, keepdims=True)).T.astype(np.float32)
    return weights


_RING_MEANS = _averages(RING_MASKS)
_BANDS = [(_RADIUS > 2) & (_RADIUS < 7), (_RADIUS >= 7) & (_RADIUS < 16)]
_WEDGES = [
    _DOWN > 2 * _ACROSS,
    _ACROSS > 2 * _DOWN,
    (_DOWN <= 2 * _ACROSS) & (_ACROSS <= 2 * _DOWN),
]
_BAND_MEANS = _averages(_BANDS)
_WEDGE_MEANS = _averages([band & wedge for wedge in _WEDGES for band in _BANDS])
_CELL_MEANS = _averages(np.arange(16)[:, None] == _DOWN // 4 * 4 + _ACROSS // 4)


class Hints(NamedTuple):
    """What a file says that bears on its noise; 0 where it says nothing."""

    iso: float = 0.0
    jpeg_step: float = 0.0  # the mean of the quantisation table for luma

    def features(self) -> list[float]:
        return [
            bool(self.iso),
            math.log2((self.iso or 800) / 800) / 3,
            bool(self.jpeg_step),
            math.log2((self.jpeg_step or 10) / 10) / 2,
        ]


NO_HINTS = Hints()


class BlockFeatures(NamedTuple):
    """The arrays have the axes frame, row and column of blocks."""

    values: Array
    live: Mask  # neither constant nor missing
    units: Array  # for each frame, the log of the energy that counts as 1


def quantum(pixels: Array) -> float:
    """The least step between the values, which for continuous ones is next to nothing."""
    steps = np.diff(np.unique(pixels.flat[:: pixels.size // SAMPLED_VALUES | 1]).astype(float))
    return float(steps.min()) if steps.size else 0.0


def block_corners(length: int) -> Array:
    """Blocks lie on a JPEG's grid, but for a last one that ends with the frame."""
    corners: Array = np.minimum(np.arange(0, length, SIDE), length - SIDE)
    return corners


def cut_grid(planes: Array) -> Array:
    """(..., y, x) planes as (..., row, column, y, x) blocks."""
    rows, columns = map(block_corners, planes.shape[-2:])
    windows = sliding_window_view(planes, (SIDE, SIDE), axis=(-2, -1))
    return np.ascontiguousarray(windows[..., rows[:, None], columns, :, :])


def block_cosines(blocks: Array) -> Array:
    across = (blocks.reshape(-1, SIDE) @ _COSINES.T).reshape(-1, SIDE, SIDE)
    cosines: Array = (_COSINES @ across).reshape(*blocks.shape[:-2], -1)
    return cosines


def ring_energies(planes: Array) -> Array:
    """The mean squared DCT coefficient in each ring of each block."""
    return _mean_over(block_cosines(cut_grid(planes)) ** 2, _RING_MEANS)


def _mean_over(values: Array, weights: Array) -> Array:
    means: Array = values.reshape(-1, len(weights)) @ weights
    return means.reshape(*values.shape[:-1], -1)


def block_features(
    planes: Array,
    step: float,
    gaps: Mask | None = None,
    sums: Array | None = None,
    hints: Hints = NO_HINTS,
) -> BlockFeatures:
    """Of (channel, frame, y, x) planes of gray, or of luma and chroma, in steps of `step`.

    Where the planes are differences of two frames, `sums` has the luma of their sums.
    """
    scene = planes[0] if sums is None else sums
    span = np.float32(np.ptp(scene) or 1)
    blocks = cut_grid(planes / span)
    flat = blocks.reshape(*blocks.shape[:-2], -1)
    repeated = (flat[0, ..., 1:] == flat[0, ..., :-1]).mean(axis=-1, dtype=np.float32)
    live = repeated < 1
    if gaps is not None:
        shares = cut_grid(gaps).mean(axis=(-2, -1))
        live &= shares <= max(MAX_GAPS, shares.min())
    scene_blocks = blocks[0] if sums is None else cut_grid(sums / span)
    brightness, at_ends, reach = _place_in_range(scene_blocks)

    flat -= flat.mean(axis=-1, keepdims=True)
    cosines = block_cosines(blocks)
    squares = cosines**2
    energies = np.log(_mean_over(squares, _RING_MEANS) + TINY)
    middle = np.ma.array(energies[0, ..., 3:6].mean(axis=-1), mask=~live).reshape(len(live), -1)
    units = np.ma.median(middle, axis=1).filled(0).astype(np.float32)

    def relative(logs: Array) -> Array:
        scaled: Array = (logs - units[:, None, None, None]).clip(-LOG_LIMIT, LOG_LIMIT) / LOG_SCALE
        return scaled

    # Noise fills a ring, a block and all directions evenly, and detail does not.
    sparsity = 2 * np.log(_mean_over(np.abs(cosines), _RING_MEANS) + TINY**0.5) - energies
    wedges = np.log(_mean_over(squares[0], _WEDGE_MEANS) + TINY)
    down, across, diagonal = np.split(wedges, 3, axis=-1)
    cells = [_cell_statistics(values) for values in flat]
    steps = np.full(reach.shape, 2 * np.log(step / span + TINY))
    still_detail = np.zeros(RINGS + 1)
    if sums is not None:
        in_sums = np.log(_mean_over(block_cosines(scene_blocks) ** 2, _RING_MEANS) + TINY)
        still_detail = np.insert((in_sums - energies[0]).clip(-8, 8) / LOG_SCALE, 0, 1, axis=-1)
    shared = [
        np.stack([brightness, repeated, at_ends, live], axis=-1),
        2 * sparsity[0] + 1,
        np.abs(down - across) / 2,
        (diagonal - np.logaddexp(down, across)) / 2,
        relative(cells[0]),
        _slope_statistics(blocks[0], live),
        relative(2 * np.log(reach)) - 2,
        relative(steps).clip(-2, 1),
        still_detail,
        np.array(hints.features()),
    ]
    rings = [relative(plane) for plane in energies]
    if len(planes) == 3:
        coherence = _coherence(cosines, squares)
        chroma = [sparsity[1] + sparsity[2] + 1, relative(np.logaddexp(cells[1], cells[2]))]
        colours = [*coherence, *map(np.abs, coherence), *chroma, np.ones(1)]
    else:
        rings += [np.zeros(RINGS)] * 2
        colours = [np.zeros(COLOUR_FEATURES)]
    groups = [*rings, *shared, *colours]
    groups = [np.broadcast_to(group, (*live.shape, group.shape[-1])) for group in groups]
    values = np.concatenate(groups, axis=-1, dtype=np.float32)
    return BlockFeatures(values, live, units + 2 * np.log(span))


def _place_in_range(blocks: Array) -> tuple[Array, Array, Array]:
    """Each block's mean from 0 to 1, its share of pixels at either end, and its frame's range."""
    flat = blocks.reshape(*blocks.shape[:-2], -1)
    floor = flat.min(axis=(1, 2, 3), keepdims=True)
    ceiling = flat.max(axis=(1, 2, 3), keepdims=True)
    reach = ceiling - floor + TINY**0.5
    brightness = (flat.mean(axis=-1, keepdims=True) - floor) / reach
    at_ends = ((flat == floor) | (flat == ceiling)).mean(axis=-1, dtype=np.float32)
    return brightness[..., 0], at_ends, reach


def _coherence(cosines: Array, squares: Array) -> list[Array]:
    """The correlation of each two of three planes, in two bands of frequencies."""
    bands = _mean_over(squares, _BAND_MEANS) + TINY
    return [
        _mean_over(cosines[a] * cosines[b], _BAND_MEANS) / np.sqrt(bands[a] * bands[b])
        for a, b in ((0, 1), (0, 2), (1, 2))
    ]


def _cell_statistics(flat: Array) -> Array:
    """Five order statistics of the log variance in a block's sixteen cells."""
    variances = _mean_over(flat**2, _CELL_MEANS) - _mean_over(flat, _CELL_MEANS) ** 2
    logs: Array = np.log(np.sort(variances, axis=-1)[..., [0, 3, 8, 12, 15]].clip(0) + TINY)
    return logs


def _slope_statistics(blocks: Array, live: Mask) -> Array:
    """What the DCT's energies do not show: a slant, a JPEG's seams, and lopsided values."""

    def product(first: Array, second: Array) -> Array:
        sums: Array = np.einsum("...yx,...yx->...", first, second)
        return sums

    down = np.diff(blocks, axis=-2)
    across = np.diff(blocks, axis=-1)
    vertical = product(down, down)
    horizontal = product(across, across)
    energy = vertical + horizontal + TINY

    # The structure tensor as a vector at twice the angle, and how it agrees with the frame's.
    slant = product(down[..., 1:] + down[..., :-1], across[..., 1:, :] + across[..., :-1, :])
    direction = np.stack([vertical - horizontal, slant], axis=-1) / energy[..., None]
    shares = live / live.sum(axis=(1, 2), keepdims=True).clip(1)
    usual = (direction * shares[..., None]).sum(axis=(1, 2), keepdims=True)
    agreement = (direction * usual).sum(axis=-1) / (np.linalg.norm(usual, axis=-1) + 0.02)

    seam = slice(SIDE // 2 - 1, SIDE // 2)
    on_seams = product(down[..., seam, :], down[..., seam, :])
    on_seams += product(across[..., seam], across[..., seam])

    # Lit reliefs have glints or shadows, while noise strays as far up as down.
    bends = np.diff(down[..., 1:-1], axis=-2) + np.diff(across[..., 1:-1, :], axis=-1)
    bends /= np.sqrt(product(bends, bends) / bends[0, 0, 0].size + TINY)[..., None, None]
    powers = bends**2
    skewness = product(powers, bends) / bends[0, 0, 0].size
    kurtosis = product(powers, powers) / bends[0, 0, 0].size

    statistics = [
        2 * np.linalg.norm(direction, axis=-1),
        2 * agreement,
        np.log(on_seams / energy * (SIDE - 1) + 0.05),
        2 * np.tanh(skewness),
        np.log(kurtosis / 3 + 0.05),
    ]
    return np.stack(statistics, axis=-1)
