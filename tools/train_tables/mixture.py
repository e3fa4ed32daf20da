"""Fit the classes: each a linear intra predictor, and the PCA of its residual.

Blocks go to the class that codes them most cheaply, the classes are refitted, and so on. Some
blocks may choose among the first few classes only, so that those serve a quick search well.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from imgpca.arrays import Array
from imgpca.codec.blocks.costs import LAMBDA, Kit, matrices_of
from imgpca.codec.blocks.search import KNEE, block_residuals, class_costs
from imgpca.codec.blocks.tables import (
    BOUNDARY,
    CLASS_BITS,
    CTU,
    DCT_BITS,
    FIRST_CLASS,
    LEVELS,
    LOW,
    MIXTURE_BITS,
    SIDES,
)
from imgpca.codec.blocks.workspace import BLOCK, LEVEL, select_plane
from imgpca.runtime.kernels import Struct, new_struct
from imgpca.runtime.simd.integers import LANES
from imgpca.runtime.threads import ordered_map
from tools.train_tables.crops import SIDE, CodedCrop

PASSES = 6
MAX_BLOCKS = (200_000, 400_000, 200_000, 100_000, 30_000)
NEAR_LEVEL_SHARE = 0.3  # of the blocks that the encoder cut one level larger or smaller


def fit_mixture(
    coded: list[CodedCrop], tables: Struct, rng: np.random.Generator, first: bool
) -> None:
    def fit_level(task: tuple[int, np.random.Generator]) -> None:
        level, level_rng = task
        blocks, later = _collect(coded, tables, level, level_rng)
        classes = 1 << CLASS_BITS[level]
        offers = np.where(
            later,
            level_rng.choice([1, 4, 4, 16], len(blocks)),
            level_rng.choice([1, 4, classes], len(blocks), p=[0.03, 0.07, 0.9]),
        )
        analysis = matrices_of(Kit.of(tables).analysis, level)
        signalling = np.zeros(classes, np.float32)
        for number in range(PASSES):
            costs = class_costs(blocks, analysis)
            if first and not number:
                labels = _by_orientation(blocks, tables, level, level_rng)
            else:
                offered = np.arange(classes) < offers[:, None]
                labels = np.where(offered, costs + signalling, np.inf).argmin(1)
            signalling = -0.5 * LAMBDA * np.log2(np.bincount(labels, minlength=classes) + 10)
            analysis = _refit(blocks, labels, analysis, tables, level)

    list(ordered_map(fit_level, list(zip(range(LEVELS), rng.spawn(LEVELS), strict=True))))


def _collect(
    coded: list[CodedCrop], tables: Struct, level: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Boundaries and low DCT coefficients in all eight symmetries; a mask of later channels."""
    block = new_struct(BLOCK)
    grid = (SIDE // SIDES[level],) * 2
    found = []
    later = []
    for rotation in range(8):
        for sources, tile in coded:
            for plane in range(len(sources)):
                if plane % tile.shape[1] and rng.random() < 0.6:
                    continue
                decoded = _as_plane(_turned(tile.planes[plane, :, :SIDE], rotation))
                source = _as_plane(_turned(sources[plane, :, :SIDE], rotation))
                levels = _turned(tile.maps[plane, ..., LEVEL], rotation)
                select_plane(block, 0, tile.shape)
                block.level = level
                distance = np.abs(levels[:: 1 << level, :: 1 << level] - level)
                chosen = (distance == 0) | (distance == 1) & (rng.random(grid) < NEAR_LEVEL_SHARE)
                positions = np.argwhere(chosen).copy()
                inputs, _, _ = block_residuals(block, tables, decoded, source, positions, 1)
                found.append(inputs[:, 0])
                later.append(np.full(chosen.sum(), plane % tile.shape[1] > 0))
        if sum(map(len, found)) > MAX_BLOCKS[level]:
            break
    kept = rng.permutation(sum(map(len, found)))[: MAX_BLOCKS[level]]
    return np.concatenate(found)[kept], np.concatenate(later)[kept]


def _turned(square: Array, symmetry: int) -> Array:
    """One of the four rotations, and from 4 on their mirror images."""
    turned = np.rot90(square, symmetry)
    return turned if symmetry < 4 else turned[::-1]


def _as_plane(square: Array) -> Array:
    """As the one plane of a tile, with the padding that kernels need."""
    return np.pad(square, [(0, 0), (0, LANES)])[None].copy()


def _by_orientation(blocks: Array, tables: Struct, level: int, rng: np.random.Generator) -> Array:
    """Initial labels. Classes 1, 2-3, 4-7 and so on each divide all angles, ever more finely."""
    cosines = tables.cosines[level].reshape(CTU, CTU)[:, : SIDES[level]] / 2**DCT_BITS
    rows, columns = np.divmod(tables.scan[level, : LOW[level]], CTU)
    bases = cosines[rows, :, None] * cosines[columns, None, :]
    down, across = (part.reshape(len(bases), -1) for part in np.gradient(bases, axis=(1, 2)))
    low = blocks[:, BOUNDARY[level] :]
    cosine, sine, energy = (
        ((low @ form.astype(np.float32)) * low).sum(axis=1)
        for form in (
            across @ across.T - down @ down.T,
            2 * across @ down.T,
            across @ across.T + down @ down.T,
        )
    )
    clarity = np.hypot(cosine, sine) / (energy + 1) + 0.1 * rng.standard_normal(len(blocks))
    ranks = clarity.argsort().argsort() / len(blocks)
    tier = 1 << (ranks**0.7 * (CLASS_BITS[level] + 1)).astype(int) >> 1
    sectors = np.rint(np.arctan2(sine, cosine) / (2 * np.pi) * tier).astype(int)
    labels: Array = tier + sectors % np.maximum(tier, 1)
    return labels


def _refit(blocks: Array, labels: Array, analysis: Array, tables: Struct, level: int) -> Array:
    """Write the level's classes into `tables`, and return their analysis matrices."""
    boundary = BOUNDARY[level]
    low = LOW[level]
    groups = [blocks[labels == label] for label in range(len(analysis))]
    scatters = []
    for group, matrix in zip(groups, analysis, strict=True):
        # Bits grow with the logarithm of a block's energy, so normalise it.
        weighted = group / np.sqrt(KNEE + np.square(group @ matrix).mean(axis=1, keepdims=True))
        scatters.append((weighted.T @ weighted).astype(float))
    typical = sum(scatters) / len(blocks)
    refitted = np.empty_like(analysis)
    for label, (group, class_scatter) in enumerate(zip(groups, scatters, strict=True)):
        scatter = class_scatter + 0.5 * boundary * typical
        ridge = np.eye(boundary) * 0.01 * (len(group) + 100)
        top = scatter[:boundary]
        predictor = np.linalg.solve(top[:, :boundary] + ridge, top[:, boundary:])
        residual = np.vstack([-predictor, np.eye(low)])
        components = np.linalg.eigh(residual.T @ scatter @ residual)[1][:, ::-1]
        scores = np.vstack([group[:5000], blocks[:50]]) @ (residual @ components).astype(np.float32)
        sizes = np.log2(1 + np.square(scores)).mean(axis=0)
        order = np.argsort(-sizes, kind="stable")
        components = components[:, order]
        refitted[label] = residual @ components
        stored = np.rint(np.vstack([predictor, components.T]) * 2**MIXTURE_BITS)
        matrices_of(tables.mixture, level)[label] = stored.clip(-(2**15), 2**15 - 1)
        klass = FIRST_CLASS[level] + label
        tables.homes[klass, :low] = _homes(components.T, tables.scan[level, :low])
        tables.strengths[klass, :low] = np.rint(22 + 3 * np.log2(sizes[order] + 1e-3)).clip(1, 31)
    return refitted


def _homes(components: Array, cells: Array) -> Array:
    """A distinct DCT position for each component, as near as can be to where its energy is."""
    positions = np.column_stack(np.divmod(cells, CTU))
    nearness = 1 / (1 + np.square(positions[:, None] - positions).sum(axis=2))
    homes: Array = cells[linear_sum_assignment(np.square(components) @ nearness, maximize=True)[1]]
    return homes
