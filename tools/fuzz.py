"""Fuzz the decoder with atheris, starting from the golden files.

    mkdir corpus
    NUMBA_DISABLE_JIT=1 python -m tools.fuzz corpus -max_total_time=600
    NUMBA_BOUNDSCHECK=1 python -m tools.fuzz corpus -runs=100000

The first run sees the coverage of the uncompiled kernels. The second replays what it found, and
goes on, in the compiled ones. An input is a file without its checksum, which is added here.
"""

import os
import sys
import zlib
from pathlib import Path

import atheris

if not os.environ.get("NUMBA_DISABLE_JIT"):  # numba cannot compile instrumented code
    import imgpca.codec.basis
    import imgpca.codec.blocks.syntax

with atheris.instrument_imports(include=["imgpca"]):
    import imgpca
    import imgpca.codec.blocks.adaptive_decoder
    import imgpca.codec.decoder
    import imgpca.codec.side_chunks
    import imgpca.codec.top_k_decoder

GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
MODEL = imgpca.Model.load(GOLDEN / "model-1.npz")
MAX_PIXELS = 30_000


def decode(body: bytes) -> None:
    data = body + zlib.crc32(body).to_bytes(4, "little")
    try:
        pixels = imgpca.decompress(data, model=MODEL, max_pixels=MAX_PIXELS, workers=1)
    except imgpca.FormatError:
        return
    assert pixels.shape == imgpca.info(data).shape


def main() -> None:
    for path in GOLDEN.glob("*.ipca"):
        Path(sys.argv[1], path.stem).write_bytes(path.read_bytes()[:-4])
    atheris.Setup(sys.argv, decode)
    atheris.Fuzz()


main()
