"""The FAST and PALT streams."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from naive.fields import Fields, RangeDecoder, bits, clamp, half_octave
from naive.planes import read_planes


def read_fast(data, frames, height, width, channels):
    """Keys, as planes."""
    fields = Fields(data)
    lowest, span, count = fields.signed(), fields.number(), fields.number()
    levels = read_planes(fields.sized(), (1, 1, count)).cumsum() if count else None
    weights = [[fields.signed() for _ in range(10)] for _ in range(5)]
    shares = read_planes(fields.sized(), (1, 80, 132))[0]
    ends, words = shares.cumsum(axis=1).tolist(), np.frombuffer(fields.read(), "<u2").tolist()[::-1]
    state = words.pop() << 16 | words.pop()

    def refill(x):
        return x << 16 | words.pop() if x < 2**16 else x

    P, sizes = defaultdict(int), defaultdict(int)
    for y in range(frames * channels * height):
        plane = y // height
        w = weights[min(plane % channels + 1, 4) if plane else 0]
        q = y - height if plane else -1
        P[y, -2] = P[y, -1] = P[y - 1, 0]
        old = sizes.copy()
        for x in range(width):
            near = old[x - 2] + old[x + 2] + 2 * (old[x - 1] + old[x] + old[x + 1])
            context, slot = min(half_octave(near >> 2), 79), state % 4096
            token = bisect_left(ends[context], slot + 1)
            share = int(shares[context, token])
            state = refill(share * (state >> 12) + slot - (ends[context][token] - share))
            r, rest = (token, 0) if token < 16 else (4 + token % 4, token // 4 - 2)
            while n := min(rest, 16):
                r, rest, state = r << n | state % 2**n, rest - n, refill(state >> n)
            places = [(y, x - 1), (y, x - 2), (y - 1, x - 1), (y - 1, x), (y - 1, x + 1)]
            places += [(y - 2, x), (q, x), (q, x - 1), (q - 1, x)]
            guess = w[9] + sum(w[n] * P[at] for n, at in enumerate(places)) >> 12
            P[y, x] = (clamp(guess, 0, span) + (-(r + 1) // 2 if r % 2 else r // 2)) % 2**32
            sizes[x] = (5 * sizes[x] >> 3) + 2 * r
        P[y, width] = P[y, width - 1]
    assert state == 2**16 and not words
    values = np.array([P[at] for at in np.ndindex(frames * channels * height, width)])
    return (levels[values] if count else values) + lowest


def logistic():
    odds, upper = 2**32, []
    for _ in range(2560):
        upper.append(2**48 // (2**32 + odds))
        odds = odds * 255 >> 8
    return [2**16 - p for p in reversed(upper)] + upper


def mix(key, *values):
    for v in values:
        key = ((key ^ key >> 15) + v + 1) * 0x2F0B4C47 % 2**32
    return key


def read_places(stream, frames, height, width, count):
    coder, squash, P = RangeDecoder(stream), logistic(), defaultdict(int)
    counters, mixers = defaultdict(lambda: (2**15, 0)), defaultdict(lambda: [20000] * 8)

    def flag(keys, mixer, node):
        slots, w = [(j, mix(key, node) >> 14) for j, key in enumerate(keys)], mixers[mixer]
        logits = [bisect_left(squash, counters[at][0] // 16 * 16 + 8) - 2560 for at in slots]
        one = squash[clamp(sum(map(int.__mul__, w, logits)) >> 16, -2560, 2559) + 2560]
        bit = coder.split((coder.range >> 16) * (2**16 - one))
        for j, at in enumerate(slots):
            w[j] = clamp(w[j] + (logits[j] * ((bit << 16) - one) >> 15), -(2**22), 2**22)
            p, n = counters[at]
            counters[at] = p + ((65535 * bit - p) * (65536 // (n + 2)) >> 16), min(n + 1, 255)
        return bit

    places = np.zeros((frames, height, width), int)
    for frame, y, x in np.ndindex(frames, height, width):
        near = left, above, corner, ahead = (
            P[y, x - 1],
            P[y - 1, x],
            P[y - 1, x - 1],
            P[y - 1, x + 1],
        )
        far = (
            P[y, x - 2],
            P[y - 1, x - 2],
            P[y - 1, x + 2],
            *(P[y - 2, x + n] for n in range(-2, 3)),
        )
        lists = [left], [above], [ahead], [corner, far[0]], [left, above], near, near + far
        keys = [mix(0, *values) for values in (*lists, [left, P[y, x], P[y, x + 1]])]
        flat, value = int(len(set(near)) == 1), left
        if not flat or flag(keys, 0, 0):
            node = 1
            for place in reversed(range(bits(count - 1))):
                node = 2 * node + flag(keys, 2 * place + 1 + flat, node)
            value = node - 2 ** bits(count - 1)
        P[y, x] = places[frame, y, x] = value
    assert not coder.bytes
    return places
