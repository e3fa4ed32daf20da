"""Raw files of a simulated sensor, written by tifffile and not by the writer that is tested."""

import io
import struct

import numpy as np
import tifffile

RGGB = np.array([[0, 1], [1, 2]])
X_TRANS = np.array(
    [
        [int(one) for one in row]
        for row in ["110112", "112110", "201021", "112110", "110112", "021201"]
    ]
)
BLACK, WHITE, NEUTRAL = 512, 16383, np.array([0.5, 1, 0.625])
XYZ_TO_SRGB = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057]


def fractions(values):
    return [n for value in np.ravel(values) for n in (round(value * 10_000), 10_000)]


def light(photo, pattern=RGGB, top=3000):
    """What each photosite expects over black; without a pattern, all three colours."""
    linear = (photo / 255) ** 2.2 * NEUTRAL * top
    if pattern is None:
        return linear
    rows, columns = np.indices(photo.shape[:2])
    return linear[rows, columns, pattern[rows % len(pattern), columns % len(pattern)]]


def exposed(clean, gain=20, read=30, black=BLACK, white=WHITE):
    rng = np.random.default_rng(0)
    values = rng.poisson(clean / gain) * gain + rng.normal(black, read, clean.shape)
    return values.round().clip(0, white).astype(np.uint16)


def opcodes(*kinds_and_contents):
    parts = (
        struct.pack(">4I", kind, 0x01030000, 1, len(own)) + own for kind, own in kinds_and_contents
    )
    return len(kinds_and_contents).to_bytes(4) + b"".join(parts)


def write_raw(path, values, pattern=RGGB, tags=(), camera=None, mask=None, **options):
    """A DNG with a thumbnail first. With the make and model of a `camera`, its maker's file.

    `tags` are by code, as a type and values, or None to leave one out.
    """
    make, model = camera or ("Test", "Sensor")
    first = {271: ("s", make), 272: ("s", model), 274: ("H", [1]), 315: ("s", "A. Artist")}
    inner = {}
    if pattern is not None:
        inner = {33421: ("H", pattern.shape), 33422: ("B", pattern.ravel().tolist())}
    if not camera:
        samples = np.atleast_3d(values).shape[2]
        inner |= {50714: ("H", [BLACK] * samples), 50717: ("H", [WHITE] * samples)}
        first |= {50706: ("B", (1, 4, 0, 0)), 50708: ("s", "Test Sensor"), 50735: ("s", "No. 42")}
        if pattern is not None or samples == 3:
            matrix = NEUTRAL[:, None] * np.reshape(XYZ_TO_SRGB, (3, 3))
            first |= {50721: ("2i", fractions(matrix)), 50728: ("2I", fractions(NEUTRAL))}
            first[50778] = "H", [21]
    for code, value in dict(tags).items():
        (first if code in (*first, 50828) else inner)[code] = value

    def entries(directory):
        return [
            (code, own[0], len(own[1]) // len(str(own[0])), own[1], False)
            for code, own in directory.items()
            if own
        ]

    with tifffile.TiffWriter(path, byteorder=options.pop("byteorder", "<")) as tiff:
        thumbnail = np.zeros((16, 16, 3), np.uint8)
        tiff.write(
            thumbnail,
            subfiletype=1,
            subifds=1 + (mask is not None),
            extratags=entries(first),
            metadata=None,
        )
        options |= {"photometric": "rgb" if values.ndim == 3 else "minisblack", "metadata": None}
        tiff.write(values, subfiletype=0, extratags=entries(inner), **options)
        if mask is not None:
            tiff.write(mask, subfiletype=8, rowsperstrip=16, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:  # it writes no linear raw of one sample
        tiff.pages[0].pages[0].tags[262].overwrite(34892 if pattern is None else 32803)


def write_raf(path, values, exif):
    """A Fujifilm X-T1's uncompressed file, whose EXIF data is in its preview."""
    jpeg = b"\xff\xd8\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + b"\xff\xd9"
    height, width = values.shape
    records = {
        0x100: struct.pack(">2H", height, width),
        0x110: struct.pack(">2H", 6, 12),
        0x111: struct.pack(">2H", height - 12, width - 24),
        0x130: b"\x0c\x0c\0\0",
        0x131: bytes(X_TRANS.ravel()[::-1].tolist()),
        0x2FF0: struct.pack(">4H", 320, 640, 320, 512),
    }
    table = b"".join(struct.pack(">2H", code, len(own)) + own for code, own in records.items())
    table = len(records).to_bytes(4) + table
    longs = {0xF001: width, 0xF002: height, 0xF003: 14, 0xF007: 256, 0xF008: values.nbytes}
    inner = io.BytesIO()
    inner.write(b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0xF000, 13, 1, 26, 0))
    inner.write(struct.pack("<H", len(longs)))
    inner.writelines(struct.pack("<HHII", code, 4, 1, value) for code, value in longs.items())
    blocks = [jpeg, table, inner.getvalue().ljust(256, b"\0") + values.astype("<u2").tobytes()]
    starts = np.cumsum([148, *map(len, blocks)])
    places = b"".join(
        struct.pack(">2I", at, len(own)) for at, own in zip(starts, blocks, strict=False)
    )
    start = (b"FUJIFILMCCD-RAW 0201FF119503X-T1".ljust(84, b"\0") + places).ljust(148, b"\0")
    path.write_bytes(start + b"".join(blocks))
