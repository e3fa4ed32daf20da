import io
import itertools
import struct
import zlib
from functools import partial

import numpy as np
from PIL import Image

from naive.blocks import read_tile
from naive.fields import Fields
from naive.pixels import read_fast, read_places
from naive.planes import read_planes

TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
AXES = ["YX", "YXC", "CYX", "NYX", "NYXC", "NCYX"]


def chunks_of(data):
    """The chunks of a file of either version, as version 1 has them."""
    assert data[:4] == b"\x89PCA"
    if data[4] == 1:
        assert zlib.crc32(data[:-4]) == int.from_bytes(data[-4:], "little")
        return data[5:-4]
    length, checksum = struct.unpack("<2I", data[5:13])
    index, body, chunks = data[13 : 13 + length], Fields(data[13 + length :]), b""
    assert data[4] == 2 and zlib.crc32(index) == checksum

    def linked(link):
        content = body.read(link.number())
        assert zlib.crc32(content) == int.from_bytes(link.read(4), "little")
        return content

    fields, start = Fields(index), 0
    while tag := fields.read(4):
        payload = Fields(fields.sized())
        if tag == b"META":
            linked(payload)
        elif tag == b"PART":
            payload.number()
            while payload.tell() < len(payload.getvalue()):
                payload.number()
                chunks += linked(payload)
        else:
            chunks += index[start : fields.tell()]
        start = fields.tell()
    assert body.read() == index + data[5:13]
    return chunks


def decode(data, model=None):
    """The array, or a list with one for each section. `model` holds the arrays of a model file."""
    chunks = chunks_of(data)
    fields, starts = Fields(chunks), []
    while tag := fields.read(4):
        if tag == b"HEAD":
            starts.append(fields.tell() - 4)
        fields.sized()
    arrays = [decode_section(chunks[a:b], model) for a, b in itertools.pairwise([*starts, None])]
    return arrays if len(arrays) > 1 else arrays[0]


def decode_section(chunks, model):
    fields, parts = Fields(chunks), []
    assert fields.read(4) == b"HEAD"
    head = Fields(fields.sized())
    _, kind, axes, flags, frames, *frame = (head.number() for _ in range(8))
    dtype, nodata = np.dtype(TYPES[kind]), head.double() if flags & 4 else None
    stated = dtype
    if stated.kind == "c":
        dtype, frame[2] = np.dtype(f"f{stated.itemsize // 2}"), 2 * frame[2]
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
            parts.append((partial(CODERS[tag], payload, shape, model=model), {}))
        elif tag in ("mask", "span", "flat") or not tag[0].islower():
            parts[-1][1][tag] = payload
    pieces = [finished(*part, dtype, nodata) for part in parts]
    for axis, count in ((2, len(sizes[1])), (1, len(sizes[0])), (0, len(parts))):
        join = np.ma.concatenate if any(map(np.ma.isMA, pieces)) else np.concatenate
        pieces = [join(pieces[n : n + count], axis) for n in range(0, len(pieces), count)]
    (array,) = pieces
    assert len(array) == frames
    if stated.kind == "c":
        array = (array[..., ::2] + 1j * array[..., 1::2]).astype(stated)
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


def blocks(fields, shape, dtype, model, has_flags=False):
    k, values = fields.number(), np.empty(shape)
    assert fields.number() == 1
    flags = fields.number() if has_flags else 0
    weights = [list(fields.read(7)) for _ in range(k)] if flags == 2 else None
    basis = read_basis(fields, k, 1, 1, shape[3])
    for tile, stream in tiles(fields, values):
        frames, h, w = (
            (1, len(tile) * tile.shape[1], tile.shape[2]) if flags == 1 else tile.shape[:3]
        )
        inner = Fields(stream)
        scales = weights and read_planes(inner.sized(), (frames, -(-h // 16), -(-w // 16)))
        planes = read_tile(inner.read(), frames, k, h, w, weights, scales)
        tile[:] = combine(planes.transpose(0, 2, 3, 1), *basis).reshape(tile.shape)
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
    return from_keys(keys, dtype)


def fast(fields, shape, dtype, model):
    keys = np.empty(shape, int)
    for tile, data in tiles(fields, keys):
        frames, h, w, c = tile.shape
        tile[:] = read_fast(data, *tile.shape).reshape(frames, c, h, w).transpose(0, 2, 3, 1)
    return from_keys(keys, dtype)


def palette(fields, shape, dtype, model):
    colours = exact(fields, (1, 1, count := fields.number(), shape[3]), dtype)[0, 0]
    return colours[read_places(fields.read(), *shape[:3], count)]


def from_keys(keys, dtype):
    if dtype.kind == "f":
        bits = keys.astype(f"i{dtype.itemsize}")
        bits[bits < 0] ^= np.iinfo(bits.dtype).max
        return bits.view(dtype)
    return (keys + 2**31 * (dtype == "u4")).astype(dtype)


def curves(fields, coded):
    (frames, h, w, c), unit, values = coded.shape, fields.double(), np.empty(coded.shape)
    lists = []
    for _ in range(c):
        n, x = fields.number(), [fields.double()]
        numbers = [0.0, *struct.unpack(f"<{2 * n - 1}f", fields.read(8 * n - 4))]
        t, s = numbers[::2], [slope * unit for slope in numbers[1::2]]
        for i in range(n - 1):
            x.append(x[i] + (t[i + 1] - t[i]) * (s[i] + s[i + 1]) / 2)
        lists.append((t, s, x))
    depth = 1024 // (min(h, 32) * min(w, 32))
    offsets = exact(fields, (-(-frames // depth), -(-h // 32), -(-w // 32), c), np.dtype("i1"))
    for (n, row, column, channel), value in np.ndenumerate(coded):
        t, s, x = lists[channel]
        moved = float(value) + int(offsets[n // depth, row // 32, column // 32, channel]) / 32
        place = max(0.0, min(moved, t[-1]))
        i = max(j for j in range(len(t)) if t[j] <= place)
        bend = (s[i + 1] - s[i]) / (2 * (t[i + 1] - t[i])) if i + 1 < len(t) else 0
        values[n, row, column, channel] = x[i] + (place - t[i]) * (s[i] + (place - t[i]) * bend)
    return values


def opsin(fields, coded):
    planes = list(np.moveaxis(coded.astype(float), 3, 0))
    if len(planes) == 3:
        Y, X, B = planes
        planes = [Y + X / 16, Y - X / 16, Y + B]
    light = [r * r * r - 2**-8 for r in planes]
    if len(planes) == 3:
        rows = [(2824, -2526, -42), (-833, 1131, -42), (-937, 695, 498)]
        light = [a / 256 * light[0] + b / 256 * light[1] + c / 256 * light[2] for a, b, c in rows]
    root = np.sqrt(np.sqrt(np.maximum(np.stack(light, 3) + 2**-8, 0)))
    return (root * np.sqrt(root) - 0.125) * (fields.double() / 0.875)


def cells(fields, shape, channels):
    frames, h, w, _ = shape
    return exact(fields, (frames, -(-h // 8), -(-w // 8), channels), np.dtype(bool))


def finished(coder, chunks, dtype, nodata):
    values = coder(np.dtype("f4") if chunks.keys() & {"CURV", "OPSN"} else dtype)
    if fields := chunks.get("CORR"):
        width = fields.double()
        values = convert(exact(fields, values.shape, np.dtype("i4")) * width + values, values.dtype)
    if fields := chunks.get("CURV"):
        values = convert(curves(fields, values), dtype)
    if fields := chunks.get("OPSN"):
        values = convert(opsin(fields, values), dtype)
    if fields := chunks.get("LOWS"):
        marked, lows = (
            cells(fields, values.shape, values.shape[3]),
            exact(fields, values.shape, dtype),
        )
        for n, y, x, c in np.argwhere(marked):
            cell = np.s_[n, 8 * y : 8 * y + 8, 8 * x : 8 * x + 8, c]
            values[cell] = lows[cell]
    if fields := chunks.get("CELS"):
        marked = cells(fields, values.shape, values.shape[3])
        listed = exact(fields, (1, 8 * marked.sum(), 8, 1), dtype).reshape(-1, 8, 8)
        places = sorted((n, c, x, y) for n, y, x, c in np.argwhere(marked))
        for (n, c, x, y), square in zip(places, listed, strict=True):
            cell = values[n, 8 * y : 8 * y + 8, 8 * x : 8 * x + 8, c]
            cell[:] = square[: cell.shape[0], : cell.shape[1]]
    if fields := chunks.get("span"):
        lowest, highest = np.frombuffer(fields.read(), dtype.newbyteorder("<")).reshape(2, -1)
        values = np.where(values < lowest, lowest, np.where(values > highest, highest, values))
    if fields := chunks.get("flat"):
        marked = np.argwhere(cells(fields, values.shape, 1))
        colours = exact(fields, (1, 1, len(marked), values.shape[3]), dtype)[0, 0]
        for (n, y, x, _), colour in zip(marked, colours, strict=True):
            values[n, 8 * y : 8 * y + 8, 8 * x : 8 * x + 8] = colour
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


def kept_file(fields, shape, dtype, model):
    return np.asarray(Image.open(io.BytesIO(fields.read()))).reshape(shape)


CODERS = {"FILE": kept_file, "BLKS": blocks, "TOPK": top_k, "MODL": by_model, "PIXL": exact}
CODERS |= {"BLK2": partial(blocks, has_flags=True), "FAST": fast, "PALT": palette}
