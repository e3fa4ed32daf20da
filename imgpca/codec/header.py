"""The HEAD chunk: what array the file holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpca.codec.container import Reader, damaged, float64, newer, varint

TAG = b"HEAD"

# Files store positions in these lists, so entries are only ever added at the end.
DTYPES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")
AXES = ("YX", "YXC", "CYX", "NYX", "NYXC", "NCYX")
MODES = ("patch", "rows", "image", "spectral", "adaptive", "pixel")

HAS_ALPHA, IS_COLOUR, HAS_NODATA = 1, 2, 4


@dataclass(frozen=True)
class Header:
    mode: str
    dtype: np.dtype[Any]
    axes: str
    shape: tuple[int, ...]  # NYXC, without alpha
    alpha: bool
    colour: bool
    nodata: float | None

    def to_bytes(self) -> bytes:
        has_nodata = self.nodata is not None
        flags = self.alpha * HAS_ALPHA | self.colour * IS_COLOUR | has_nodata * HAS_NODATA
        kinds = MODES.index(self.mode), DTYPES.index(self.dtype.str[1:]), AXES.index(self.axes)
        nodata = b"" if self.nodata is None else float64(self.nodata)
        return varint(*kinds, flags, *self.shape) + nodata

    @classmethod
    def from_bytes(cls, payload: bytes) -> "Header":
        reader = Reader(payload)
        mode, dtype, axes, flags, *shape = (reader.varint() for _ in range(8))
        for name, number, count in (
            ("mode", mode, len(MODES)),
            ("pixel type", dtype, len(DTYPES)),
            ("axis order", axes, len(AXES)),
            ("flags", flags, 2 * HAS_NODATA),
        ):
            if number >= count:
                raise newer(f"{name} {number}")
        alpha = bool(flags & HAS_ALPHA)
        lengths = {"N": shape[0], "C": shape[3] + alpha}
        fits_axes = all(axis in AXES[axes] or length == 1 for axis, length in lengths.items())
        if not (all(shape) and fits_axes):
            raise damaged("its header contradicts itself")
        return cls(
            mode=MODES[mode],
            dtype=np.dtype(DTYPES[dtype]),
            axes=AXES[axes],
            shape=tuple(shape),
            alpha=alpha,
            colour=bool(flags & IS_COLOUR),
            nodata=reader.float64() if flags & HAS_NODATA else None,
        )
