import io
import struct

UNTRAINED = 2**21 << 8


class Fields(io.BytesIO):
    def number(self):
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def signed(self):
        n = self.number()
        return -(n + 1) // 2 if n % 2 else n // 2

    def double(self):
        return struct.unpack("<d", self.read(8))[0]

    def sized(self):
        return self.read(self.number())


def bits(v):
    return int(v).bit_length()


def half_octave(v):
    r = max(bits(v) - 2, 0)
    return 2 * r + (int(v) >> r)


def clamp(v, a, b):
    return max(a, min(v, b))


class RangeDecoder:
    """Contexts are found by key in `contexts`, and are fresh where they are not there yet."""

    def __init__(self, stream, contexts=()):
        self.bytes, self.contexts = list(stream + bytes(3))[::-1], dict(contexts)
        self.low = int.from_bytes([self.bytes.pop() for _ in range(4)])
        self.range = 2**32 - 1

    def split(self, bound):
        bit = int(self.low >= bound)
        self.low, self.range = (self.low - bound, self.range - bound) if bit else (self.low, bound)
        while self.range < 2**24:
            self.range, self.low = self.range << 8, (self.low << 8 | self.bytes.pop()) % 2**32
        return bit

    def p(self, key):
        return self.contexts.get(key, UNTRAINED) >> 8

    def adapt(self, key, bit):
        p, n = divmod(self.contexts.get(key, UNTRAINED), 256)
        p += ((512 if bit else 2**22 - 512) - p) * (65536 // (n + 2)) >> 16
        self.contexts[key] = p << 8 | min(n + 1, 255)

    def flag(self, *key):
        bit = self.split((self.range >> 16) * (self.p(key) >> 6))
        self.adapt(key, bit)
        return bit

    def bypass(self, count):
        return sum(self.split(self.range >> 1) << place for place in reversed(range(count)))

    def number(self, row, max_bits):
        length = 0
        while length < max_bits and self.flag(row, length):
            length += 1
        if length < 2:
            return length
        return (2 + self.flag(row, 40 + length)) << (length - 2) | self.bypass(length - 2)
