import math
from collections import defaultdict
from functools import cache
from importlib import resources

import numpy as np

from naive.fields import RangeDecoder, bits, clamp, half_octave

LOW, DEPTH, FIRST = [16, 64, 128, 128, 64], [4, 5, 4, 3, 1], [0, 16, 48, 64, 72]
LEVEL, REF, ENERGY = range(3)
KNOTS = [0, 8, 16, 32, 64, 128, 256]
SCALES = [32, 38, 45, 54, 64, 76, 91, 108, 128, 152, 181, 215]


@cache
def table(name):
    with np.load(resources.files("imgpca") / "codec/blocks/tables-1.npz") as stored:
        return stored[name].astype(int)


@cache
def weights_at(w, level):
    weights = np.zeros((32, 64), int)
    for u, v in np.ndindex(32, 32):
        f = min(math.isqrt((2 * u + 1) ** 2 + (2 * v + 1) ** 2 << 2 * (4 - level)), 255)
        i = max(n for n in range(6) if KNOTS[n] <= f)
        weights[u, v] = w[i] + (w[i + 1] - w[i]) * (f - KNOTS[i]) // (KNOTS[i + 1] - KNOTS[i])
    return weights


def class_matrix(level, klass):
    sizes = [(6 * (4 << each) + 4 + LOW[each]) * LOW[each] for each in range(5)]
    start = sum(sizes[each] << DEPTH[each] for each in range(level)) + klass * sizes[level]
    return table("mixture")[start : start + sizes[level]].reshape(-1, LOW[level])


def rounded(v):
    return np.clip(v + 2**19 >> 20, -(2**30), 2**30)


def rows_of(features):
    return sum(table("embeddings")[32 * f + min(v, 31)] for f, v in features.items())


def predict_context(summed, o):
    value = np.clip(summed, 0, 2**20) @ table("readouts")[o] + table("biases")[o]
    return clamp(int(value) >> 16, 0, 79 if o else 95)


def log_energy(units):
    return 1 + half_octave(units[..., ENERGY].sum() // units[..., 0].size) if units.size else 0


def read_tile(stream, frames, k, height, width, weights=None, scales=None):
    coder = RangeDecoder(stream, {at: int(v) for at, v in np.ndenumerate(table("contexts"))})
    planes = []
    for frame, channel in np.ndindex(frames, k):
        before = [planes[-k]] if frame else planes[-1:] if channel > 1 else []
        refs = [planes[-channel], *before] if channel else before
        weighting = weights and (weights[channel], scales[frame])
        planes.append(Plane(coder, height, width, int(channel > 0), refs, weighting))
    assert not coder.bytes
    return np.array([plane.samples for plane in planes], int).reshape(frames, k, height, width)


class Plane:
    def __init__(self, coder, height, width, later, refs, weighting):
        self.weighting = weighting
        self.coder, self.later, self.refs = coder, later, refs
        self.samples = np.zeros((height, width), int)
        self.units = np.zeros((-(-height // 4), -(-width // 4), 3), int)
        self.class_bits, self.spectra = coder.bypass(3), coder.bypass(2)
        for y in range(0, height, 64):
            for x in range(0, width, 64):
                self.read_square(y, x, 4)

    def beside(self, y, x, field, edge):
        above = self.units[y // 4 - 1, x // 4, field] if y else edge
        return above, self.units[y // 4, x // 4 - 1, field] if x else edge

    def read_square(self, y, x, level):
        if y >= self.samples.shape[0] or x >= self.samples.shape[1]:
            return
        above, left = self.beside(y, x, LEVEL, level)
        column = 4 + 3 * clamp(above - level, -1, 1) + clamp(left - level, -1, 1)
        if self.refs:
            colocated = self.refs[0].units[y // 4, x // 4, LEVEL]
            column += 9 * (3 + clamp(colocated - level, -2, 0) + 3 * self.later)
        if level and self.coder.flag(level, column):
            for down, across in np.ndindex(2, 2):
                self.read_square(y + (down << level + 1), x + (across << level + 1), level - 1)
        else:
            self.read_block(y, x, level)

    def square(self, y, x, side):
        return np.pad(self.samples, (0, side), "edge")[y : y + side, x : x + side]

    def boundary(self, y, x, side):
        def bit(v):
            return (v | 64) & -(v | 64)

        (height, width), reach = self.samples.shape, 3 * side // 2
        last_x = min(x + (reach if bit(y) >= bit(x + side) else side), width) - 1
        last_y = min(y + (reach if bit(x) > bit(y + side) else side), height) - 1
        filler = self.samples[max(y - 1, 0), max(x - 1, 0)] if y or x else 0
        columns = np.clip(x - 2 + np.arange(reach + 2), 0, last_x)
        rows = np.minimum(y + np.arange(reach), last_y)
        lines = [self.samples[y - d, columns] if y else [filler] * (reach + 2) for d in (1, 2)]
        lines += [self.samples[rows, x - d] if x else [filler] * reach for d in (1, 2)]
        boundary = np.concatenate(lines)
        mean = (boundary.sum() + len(boundary) // 2) // len(boundary)
        return boundary - mean, mean

    def steps(self, y, x, level):
        """The weight of each DCT position, and the block's scale."""
        if not self.weighting:
            return np.full((32, 64), 16), 64
        knots, scales = self.weighting
        cells = scales[
            y // 16 : (y + (4 << level) + 15) // 16, x // 16 : (x + (4 << level) + 15) // 16
        ]
        return weights_at(tuple(knots), level), SCALES[cells.sum() // cells.size]

    def read_block(self, y, x, level):
        coder, later, side, low = self.coder, self.later, 4 << level, LOW[level]
        B, mean = self.boundary(y, x, side)
        activity, orientation = describe_boundary(B, 3 * side // 2)
        ref = delta = gain = G = 0
        if self.refs:
            above, left = self.beside(y, x, REF, 0)
            column = 2 * (3 * above + left + 9 * later)
            ref = coder.flag(5 + level, column)
            if ref and len(self.refs) == 2:
                ref += coder.flag(5 + level, column + 1)
        if ref:
            H, their_mean = self.refs[ref - 1].boundary(y, x, side)
            G = self.refs[ref - 1].square(y, x, side) - their_mean
            cross, power = (H >> 4) @ (B >> 4), (H >> 4) @ (H >> 4) + 4 * len(B)
            gain_step = 1 << clamp(9 - (bits(((G >> 6) ** 2).sum()) >> 1), 0, 5)
            delta = coder.number(10 + 2 * level + later, 8)
            delta *= -1 if delta and coder.bypass(1) else 1
            gain = clamp(((cross << 6) + power // 2) // power + delta * gain_step, -128, 128)
            B = B - (gain * H >> 6)
        count = min(self.class_bits, DEPTH[level])
        node = 1 << DEPTH[level] - count
        for _ in range(count):
            node = 2 * node + coder.flag(23 + 17 * (2 * level + later) + orientation, node)
        klass = node - 2 ** DEPTH[level]

        down, across = slice(y // 4, (y + side) // 4), slice(x // 4, (x + side) // 4)
        colocated = [log_energy(plane.units[down, across]) for plane in self.refs] + [0, 0]
        gain_feature = 4 + min(half_octave(abs(gain)), 13) + 14 * (delta != 0)
        features = [
            3 * (2 * level + later) + (2 if ref else min(len(self.refs), 1)),
            activity,
            log_energy(self.units[y // 4 - 1, across]) if y else 0,
            log_energy(self.units[down, x // 4 - 1]) if x else 0,
            *colocated[:2],
            gain_feature if ref else self.spectra,
        ]
        summed = table("embeddings")[480 + FIRST[level] + klass]
        summed = summed + rows_of(dict(enumerate(features)))
        C = table("cosines")[level].reshape(64, 64)[:, :side]
        value, t = np.zeros(min(side, 32) ** 2, int), 0
        if not coder.flag(20, predict_context(summed, 2)):
            W, scale = self.steps(y, x, level)
            S = [self.spectrum(j, y, x, C, W, scale) for j in range(self.spectra)]
            t = read_scores(coder, level, FIRST[level] + klass, summed, S, value)
            w = W.flat[table("homes")[FIRST[level] + klass, : len(value)]]
            value = np.sign(value) * np.minimum(abs(value) // 64 * scale * w >> 4, 2**29)
        self.units[down, across] = level, ref, min((t << 4 >> 2 * level) + (t > 0), 32767)

        rotated = np.concatenate([B, value[:low]]) @ class_matrix(level, klass)
        value[:low] = np.clip(rotated + 512 >> 10, -(2**30), 2**30)
        T = np.zeros((64, 64), int)
        T.flat[table("scan")[level, : len(value)]] = value
        samples = np.clip(rounded(C.T @ rounded(T @ C)) + (gain * G >> 6) + mean, -(2**24), 2**24)
        target = self.samples[y : y + side, x : x + side]
        target[:] = samples[: target.shape[0], : target.shape[1]]

    def spectrum(self, j, y, x, C, W, scale):
        side = C.shape[1]
        n = min(side, 16)
        if j:
            squares = [plane.square(y, x, side) for plane in self.refs[j - 1 : j]]
        else:
            squares = [self.square(y - side, x, side)] if y else []
            squares += [self.square(y, x - side, side)] if x else []
            squares = (2 * squares)[:2]
        A = np.zeros((n + 2, n + 2), int)
        for square in squares:
            T = rounded(rounded(C @ square) @ C.T)[:n, :n]
            T[0, 0] = max(abs(T[0, 1]), abs(T[1, 0]))
            if self.weighting:
                T = np.minimum(abs(T) * (4096 // W[:n, :n]) * (4096 // scale) >> 14, 2**26)
            A[1:-1, 1:-1] += abs(T) >> 4
        beside = A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:]
        return np.pad((4 if j else 2) * A[1:-1, 1:-1] + beside >> 2, (0, 32))


def describe_boundary(B, reach):
    along, inward = [], []
    for near, far in (B[: 2 * reach + 4].reshape(2, -1), B[2 * reach + 4 :].reshape(2, -1)):
        rising, falling = near[1:] - far[:-1], far[1:] - near[:-1]
        along.append(rising + falling >> 4)
        inward.append(rising - falling >> 4)
    across = int(along[0] @ along[0] + inward[1] @ inward[1])
    down = int(inward[0] @ inward[0] + along[1] @ along[1])
    energy, c = across + down, across - down
    s = 2 * int(along[0] @ inward[0] + along[1] @ inward[1])
    larger, smaller = max(abs(c), abs(s)), min(abs(c), abs(s))
    if 12 * smaller > 5 * larger:
        direction = 4 + 2 * (c < 0) + (s < 0)
    else:
        direction = (c < 0) if abs(c) > abs(s) else 2 + (s < 0)
    orientation = 1 + direction + 8 * (8 * larger + 3 * smaller > 5 * energy)
    return half_octave(energy // (8 * reach)) >> 1, 0 if energy < 32 * reach else orientation


def read_scores(coder, level, klass, block_sum, S, value):
    own = defaultdict(int)
    state = fast = slow = t = 0
    for i in range(len(value)):
        y, x = divmod(table("homes")[klass, i], 64)
        near, far = (own[y - d, x] + own[y + d, x] + own[y, x - d] + own[y, x + d] for d in (1, 2))
        far += own[y - 1, x - 1] + own[y - 1, x + 1] + own[y + 1, x - 1] + own[y + 1, x + 1]
        sizes = [near, far, fast >> 5, slow >> 3, *(spectrum[y, x] for spectrum in S)]
        features = [table("strengths")[klass, i], *map(half_octave, sizes)]
        summed = block_sum + table("embeddings")[554 + 32 * level + half_octave(i)]
        summed += rows_of(dict(enumerate(features, 7)))

        magnitude = coder.number(193 + 2 * predict_context(summed, 0) + (state & 1), 22)
        steps = max(2 * magnitude - (state & 1), 0)
        value[i], t = (-64 if magnitude and coder.bypass(1) else 64) * steps, t + magnitude
        own[y, x] = m = min(steps, 2**20)
        fast += (m << 8) - fast >> 2
        slow += (m << 8) - slow >> 4
        state = ([2, 7, 3, 4, 0, 6, 1, 5] if magnitude % 2 else [0, 5, 1, 6, 2, 4, 3, 7])[state]
        if magnitude and coder.flag(21 + (magnitude > 1), predict_context(summed, 1)):
            break
    return t
