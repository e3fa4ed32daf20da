import itertools
import zlib

import numpy as np

from naive.blocks import read_tile
from naive.fields import Fields
from naive.planes import read_planes

TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
AXES = ["YX", "YXC", "CYX", "NYX", "NYXC", "NCYX"]


def decode(data, model=None):
    """`model` holds the arrays of a model file."""
    assert data[:5] == b"\x89PCA\x01" and zlib.crc32(data[:-4]) == int.from_bytes(
        data[-4:], "little"
    )
    fields, parts = Fields(data[5:-4]), []
    assert fields.read(4) == b"HEAD"
    head = Fields(fields.sized())
    _, kind, axes, flags, frames, *frame = (head.number() for _ in range(8))
    dtype, nodata = np.dtype(TYPES[kind]), head.double() if flags & 4 else None
    sizes, own = [[frame[0]], [frame[1]]], None
    while tag := fields.read(4).decode():
        payload = Fields(fields.sized())
        if tag == "GRID":
            sizes = [[payload.number() for _ in range(payload.number())] for _ in range(2)]
        elif tag == "axes":
            own = {letter: payload.number() for letter in payload.sized().decode()}
        elif tag in CODERS:
            places = list(itertools.product(*sizes))
            shape = payload.number(), *places[len(parts) % len(places)], frame[2]
            parts.append((CODERS[tag](payload, shape, dtype, model), {}))
        elif tag == "mask" or not tag[0].islower():
            parts[-1][1][tag] = payload
    pieces = [finished(*part, nodata) for part in parts]
    for axis, count in ((2, len(sizes[1])), (1, len(sizes[0])), (0, len(parts))):
        join = np.ma.concatenate if any(map(np.ma.isMA, pieces)) else np.concatenate
        pieces = [join(pieces[n : n + count], axis) for n in range(0, len(pieces), count)]
    (array,) = pieces
    assert len(array) == frames
    lengths = own or {axis: array.shape["NYXC".index(axis)] for axis in AXES[axes]}
    stored = [axis for axis in lengths if axis in "NTZ"] + [a for a in "YXC" if a in lengths]
    array = array.reshape([lengths[axis] for axis in stored])
    return array.transpose([stored.index(axis) for axis in lengths])


def convert(values, dtype):
    if dtype.kind == "f":
        return values.clip(float(np.finfo(dtype).min), float(np.finfo(dtype).max)).astype(dtype)
    if dtype.kind == "b":
        return values > 0.5
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def tiles(fields, array):
    size = [fields.number() for _ in range(3)]
    for n, y, x in itertools.product(*map(range, [0, 0, 0], array.shape, size)):
        yield array[n : n + size[0], y : y + size[1], x : x + size[2]], fields.sized()


def read_basis(fields, k, h, w, c):
    offset, step, p = fields.double(), fields.double(), np.array(list(fields.read(k + 1)))
    planes = read_planes(fields.sized(), (k + 1, 1, c) if h == w == 1 else ((k + 1) * c, h, w))
    vectors = planes.reshape(k + 1, c, h, w).transpose(0, 2, 3, 1).reshape(k + 1, -1)
    return vectors << 28 - p[:, None], offset, step


def combine(scores, V, offset, step):
    return (V[0] + scores @ V[1:]) * (step * 2.0**-28) + offset


def blocks(fields, shape, dtype, model):
    k, values = fields.number(), np.empty(shape)
    assert fields.number() == 1
    basis = read_basis(fields, k, 1, 1, shape[3])
    for tile, stream in tiles(fields, values):
        planes = read_tile(stream, len(tile), k, *tile.shape[1:3])
        tile[:] = combine(planes.transpose(0, 2, 3, 1), *basis)
    return convert(values, dtype)


def windows(fields, shape, k, h, w, basis, one_row=False):
    frames, height, width, c = shape
    down, across = -(-height // h), -(-width // w)
    planes = (1, 1, k) if one_row and frames * down * across == 1 else (k, frames * down, across)
    scores = read_planes(fields.sized(), planes).reshape(k, frames * down * across)
    values = combine(scores.T, *basis).reshape(frames, down, across, h, w, c)
    return values.swapaxes(2, 3).reshape(frames, down * h, across * w, c)[:, :height, :width]


def top_k(fields, shape, dtype, model):
    k, h, w = (fields.number() for _ in range(3))
    return convert(windows(fields, shape, k, h, w, read_basis(fields, k, h, w, shape[3])), dtype)


def by_model(fields, shape, dtype, model):
    k, _, offset, step = fields.number(), fields.read(8), fields.double(), fields.double()
    V = np.vstack([(model["mean"] - offset) / step, model["components"][:k]]) * 2.0**28
    basis = np.rint(V.clip(-(2.0**60), 2.0**60)).astype(int), offset, step
    return convert(windows(fields, shape, k, *model["sample_shape"][:2], basis, True), dtype)


def read_keys(fields, shape, channels):
    low, high = fields.sized(), fields.sized()
    return read_planes(low, shape, channels) + (
        read_planes(high, shape, channels) << 32 if high else 0
    )


def exact(fields, shape, dtype, model=None):
    keys = np.empty(shape, int)
    for tile, data in tiles(fields, keys):
        (frames, h, w, c), inner = tile.shape, Fields(data)
        count = inner.number()
        levels = read_keys(inner, (1, 1, count), 1).cumsum() if count else None
        planes = read_keys(inner, (frames * c, h, w), c).reshape(frames, c, h, w)
        tile[:] = (levels[planes] if count else planes).transpose(0, 2, 3, 1)
    if dtype.kind == "f":
        bits = keys.astype(f"i{dtype.itemsize}")
        bits[bits < 0] ^= np.iinfo(bits.dtype).max
        return bits.view(dtype)
    return (keys + 2**31 * (dtype == "u4")).astype(dtype)


def finished(values, chunks, nodata):
    dtype = values.dtype
    if fields := chunks.get("CORR"):
        width = fields.double()
        values = convert(exact(fields, values.shape, np.dtype("i4")) * width + values, dtype)
    if nodata is not None and dtype.kind == "f":
        values[values == nodata] = np.nextafter(dtype.type(nodata), dtype.type(nodata == 0))
    elif nodata is not None:
        values[values == nodata] = nodata - 1 if nodata > 0 else nodata + 1
    if fields := chunks.get("KEPT"):
        marked = exact(fields, values.shape, np.dtype(bool))
        values[marked] = exact(fields, (1, 1, marked.sum(), 1), dtype).ravel()
    if fields := chunks.get("ALPH"):
        values = np.concatenate([values, exact(fields, (*values.shape[:3], 1), dtype)], axis=3)
    if fields := chunks.get("mask"):
        values = np.ma.array(values, mask=exact(fields, values.shape, np.dtype(bool)))
    return values


CODERS = {"BLKS": blocks, "TOPK": top_k, "MODL": by_model, "PIXL": exact}
