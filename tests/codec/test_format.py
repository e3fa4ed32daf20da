import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import pack, unpack
from naive.file import decode
from numpy.testing import assert_array_equal

import imgpca
from imgpca.codec.format.container import Chunk, sized, varint
from tools.make_golden import GOLDEN, digest

DIGESTS = json.loads((GOLDEN / "digests.json").read_text())
MODEL = imgpca.Model.load(GOLDEN / "model-1.npz")


def golden(name):
    return (GOLDEN / f"{name}.ipca").read_bytes()


def resealed(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


@pytest.mark.parametrize("name", DIGESTS)
def test_golden_files_open_as_the_specification_says(name):
    data = (GOLDEN / name).read_bytes()
    assert digest(imgpca.decompress(data, model=MODEL)) == DIGESTS[name]
    with np.load(GOLDEN / "model-1.npz") as model:
        assert digest(decode(data, model)) == DIGESTS[name]


def test_uncompiled_kernels_give_the_same_bits():
    names = ["adaptive-frames.ipca", "gaps-and-alpha.ipca", "pixel-colour-matching.ipca"]
    names += ["fast-floats.ipca", "noise-speckle.ipca", "perceptual-gray.ipca"]
    script = (
        "import sys, imgpca; from tools.make_golden import GOLDEN, digest\n"
        "for name in sys.argv[1:]: print(digest(imgpca.read(GOLDEN / name).pixels))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, *names],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert run.stdout.splitlines() == [DIGESTS[name] for name in names], run.stderr


def test_the_decoder_does_not_import_the_encoder():
    script = (
        "import sys, imgpca.codec.blocks.adaptive_decoder, imgpca.codec.top_k.decoder\n"
        "import imgpca.codec.format.decoder, imgpca.codec.format.side_chunks\n"
        "print([name for name in sys.modules if name.startswith('imgpca') and 'encoder' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("name", ["gaps-and-alpha", "indexed"])
def test_every_cut_and_flip_is_refused(name):
    data = golden(name)
    for position, byte in enumerate(data):
        flipped = data[:position] + bytes([byte ^ 1 << position % 8]) + data[position + 1 :]
        for case in (data[:position], flipped):
            with pytest.raises(imgpca.FormatError):
                imgpca.decompress(case)


@pytest.mark.parametrize("name", DIGESTS)
def test_damage_behind_a_good_checksum_is_refused_or_decoded(name, rng, monkeypatch):
    monkeypatch.setattr("imgpca.codec.format.index.matches", lambda *_: True)
    data, refused = (GOLDEN / name).read_bytes(), 0
    tail = data[-4:] if data[4] > 1 else None
    for trial in range(60):
        body = bytearray(data[:-4])
        start = rng.integers(5, min(len(body), 80) if trial % 2 else len(body))
        length = min(rng.choice([1, 1, 1, 4, 200]), len(body) - start)
        body[start : start + length] = rng.bytes(length) if trial % 5 else b"\xff" * length
        case = bytes(body) + tail if tail else resealed(body)
        try:
            pixels = imgpca.decompress(case, model=MODEL, max_pixels=10**5)
            sections = pixels if isinstance(pixels, list) else [pixels]
            assert imgpca.info(case).shape in [section.shape for section in sections]
        except imgpca.FormatError:
            refused += 1
    assert refused > 10


def test_what_a_later_version_may_add():
    data = golden("adaptive-fast")
    head, blocks = unpack(data)
    extended = pack([head, Chunk(b"note", b"safe to skip"), blocks])
    assert_array_equal(imgpca.decompress(extended), imgpca.decompress(data))
    other_tables = Chunk(blocks.tag, blocks.payload[:2] + b"\x02" + blocks.payload[3:])
    for newer in (
        pack([head, blocks, Chunk(b"NEXT", b"")]),
        pack([head, other_tables]),
        pack([Chunk(head.tag, b"\x63" + head.payload[1:]), blocks]),
        resealed(data[:4] + b"\x03" + data[5:-4]),
    ):
        with pytest.raises(imgpca.FormatError, match="newer version"):
            imgpca.decompress(newer)


@pytest.mark.parametrize(
    "side, tile, cause",
    [(10**6, 1, "over the limit"), (40000, 1, "ends early"), (40000, 40000, "tiles")],
)
def test_huge_claims_are_refused_before_they_are_allocated(side, tile, cause):
    head = Chunk(b"HEAD", varint(5, 11, 0, 0, 1, side, side, 1))
    pixels = Chunk(b"PIXL", varint(1, 1, tile, tile) + sized(b"\0\2\0\0\0"))
    with pytest.raises(imgpca.FormatError, match=cause):
        imgpca.decompress(pack([head, pixels]))


def test_parts_must_add_up():
    head, *parts = unpack(golden("parts"))
    for chunks in ([head, parts[0]], [head, *parts, parts[1]], [head, Chunk(b"KEPT", b""), *parts]):
        with pytest.raises(imgpca.FormatError, match="damaged"):
            imgpca.decompress(pack(chunks))
