import math
from collections import defaultdict

import numpy as np

from naive.fields import Fields, RangeDecoder, bits, clamp, half_octave

AROUND = [(0, -1), (-1, 0), (-1, 1), "*", (-1, -1), (0, -2), (-2, 0), (-1, 2), (-2, 1)]
AROUND += [(-1, -2), (-2, -1), (-2, 2), (-2, -2)]


def read_planes(data, shape, channels=1):
    fields = Fields(data)
    if math.prod(shape) <= 24:
        return np.array([fields.signed() for _ in range(math.prod(shape))], int).reshape(shape)
    lowest, (span, matching) = fields.signed(), divmod(fields.number(), 2)
    if not span:
        return np.full(shape, lowest)
    coder = RangeDecoder(fields.read())
    if span <= 7:
        values = few_levels(coder, shape, span, channels)
    else:
        values = list(Predictor(coder, lowest, span, matching, channels).values(*shape))
    assert not coder.bytes
    return np.reshape(values, shape) + lowest


def few_levels(coder, shape, span, channels):
    near, far = {1: (6, 12), 2: (4, 8), 3: (3, 6)}[bits(span)]
    done = {}
    for n, y, x in np.ndindex(shape):
        places = [(n - 1, y, x) if at == "*" else (n, y + at[0], x + at[1]) for at in AROUND]
        if channels == 1:
            del places[3]
        pattern = [done.get(place, 0) for place in places]
        value = 0
        while value < span:
            fine, coarse = ("fine", *pattern[:far], value), ("coarse", *pattern[:near], value)
            coder.contexts.setdefault(fine, coder.p(coarse) << 8 | 4)
            more = coder.flag(*fine)
            coder.adapt(coarse, more)
            if not more:
                break
            value += 1
        done[n, y, x] = value
    return list(done.values())


def mix(key, values):
    for v in values:
        key = ((key ^ key >> 15) + v + 1) * 0x2F0B4C47 % 2**32
    return key


def around(plane, y, x):
    return lambda down, across: plane.get((y + down, x + across), 0)


class Predictor:
    def __init__(self, coder, lowest, span, matching, channels):
        self.coder, self.lowest, self.span = coder, lowest, span
        self.matching, self.channels = matching, channels
        self.table = defaultdict(lambda: (0, 0, 0))

    def values(self, count, height, width):
        weight_sets = [[0, 16384, 16384, 8192] + [0] * 12 for _ in range(4)]
        P, Q, E = {}, {}, {}
        for plane in range(count):
            P, Q, R, E, F = {}, P, Q, {}, E
            weights = weight_sets[min(plane % self.channels, 3)] if self.coder.bypass(1) else None
            for y in range(height):
                P[y, -2] = P[y, -1] = P[y - 1, 0] if y else 0
                for x in range(width):
                    if not y:
                        P |= {(up, x + on): P[0, x - 1] for up in (-1, -2) for on in range(3)}
                    views = (around(each, y, x) for each in (P, Q, R, E, F))
                    P[y, x], E[y, x] = self.value(weights, *views)
                    yield P[y, x]
                P[y, width] = P[y, width + 1] = P[y, width - 1]
            P |= {(height, x): P[height - 1, x] for x in range(-2, width + 2)}

    def value(self, weights, P, Q, R, E, F):
        left, above, corner, ahead = P(0, -1), P(-1, 0), P(-1, -1), P(-1, 1)
        inputs = [above - left, above - corner, left - corner, ahead - above]
        inputs += [left - P(0, -2), above - P(-2, 0), ahead - P(-2, 1), P(-1, 2) - ahead]
        inputs += [Q(0, 0) - Q(*at) for at in [(0, -1), (-1, 0), (-1, -1), (-1, 1), (0, 1), (1, 0)]]
        inputs += [R(0, 0) - R(0, -1), R(0, 0) - R(-1, 0)]
        exact = -self.lowest << 16
        if weights:
            exact = (left + above << 15) + int(np.dot(weights, inputs))

        value = candidate = None
        keys, error = {}, 0
        if self.matching:
            start = mix(0, [Q(0, 0), R(0, 0)]) if self.channels > 1 else 0
            near = mix(start, [left, corner, above, ahead])
            far = mix(near, [P(0, -2), P(-1, -2), P(-1, 2), *(P(-2, x) for x in range(-2, 3))])
            keys = {"far": far, "near": near}
            (far, far_conf), (near, near_conf) = (self.slot(*item) for item in keys.items())
            if far_conf or near_conf:
                candidate = far if far_conf > 1 or not near_conf else near
                zeros = (E(0, -1) == 0) + 2 * (E(-1, 0) == 0) + 4 * (E(-1, 1) == 0)
                agree = far == near or not far_conf
                if self.coder.flag("match", zeros, agree, far_conf, near_conf):
                    value = candidate
        if value is None:
            value, error = self.residual(exact, candidate, E, F)
        self.update(keys, weights, inputs, exact, value)
        return value, error

    def slot(self, table, key):
        value, check, confidence = self.table[table, key >> 14]
        return value, confidence if check == key % 2**24 else 0

    def residual(self, exact, candidate, E, F):
        span = self.span
        rounded = clamp(exact + 2**15 >> 16, 0, span)
        far = E(-1, -1) + E(-1, 1) + E(0, -2) + E(-2, 0) + E(-1, 2) + F(1, 0) + F(0, 1)
        activity = min(half_octave(2 * (E(0, -1) + E(-1, 0) + F(0, 0)) + far), 71)
        fraction = exact - (rounded << 16)
        flip = -1 if rounded == span or (rounded > 0 and fraction < 0) else 1
        case = 2 if rounded in (0, span) else int(abs(fraction) >= 2**14)
        if candidate is not None:
            onward = 3 if flip * (candidate - rounded) > 0 else 6
            case = 9 if candidate == rounded else case + onward
        magnitude = self.coder.number(("sizes", activity, case), 32)
        if magnitude and self.coder.flag("signs", activity, case):
            magnitude = -magnitude
        value = clamp(rounded + flip * magnitude, 0, span)
        return value, min(abs(value - rounded) + self.matching, 2**32 - 1)

    def update(self, keys, weights, inputs, exact, value):
        for table, key in keys.items():
            known, confidence = self.slot(table, key)
            confidence = min(confidence + 1, 7) if known == value else 2 * confidence // 3
            kept = known if confidence else value
            self.table[table, key >> 14] = kept, key % 2**24, confidence or 1
        if weights:
            shift = max(bits(sum(map(abs, inputs))) - 12, 0)
            inputs = [each >> shift for each in inputs]
            error = clamp((value << 16) - exact >> shift, -(2**30), 2**30)
            gain = (error << 9) // (sum(each * each for each in inputs) + 64)
            for i, each in enumerate(inputs):
                weights[i] = clamp(weights[i] + (each * gain + 2**14 >> 15), -(2**18), 2**18)
