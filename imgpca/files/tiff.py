"""TIFF, through tifffile."""

import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from imgpca.errors import InputError
from imgpca.picture import Metadata, Picture
from imgpca.vectorize.axes import from_nyxc
from imgpca.vectorize.stack import Stack

NODATA_TAG = 42113


def read_tiff(path: Path) -> Picture:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        series = [one for one in tiff.series if not one.keyframe.is_reduced]
        if len({(one.shape, one.dtype) for one in series}) > 1:
            raise InputError("its pages differ in size or type; save them as separate files")
        pixels = np.concatenate([_as_nyxc(one.asarray(), one.axes) for one in series])
        photometric = page.photometric
        if photometric == PHOTOMETRIC.PALETTE and not tiff.is_imagej:
            assert page.colormap is not None
            pixels, photometric = page.colormap.T[pixels[..., 0].astype(int)], PHOTOMETRIC.RGB
        elif photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
            pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
        nodata = page.tags.valueof(NODATA_TAG)
        axes = "N" * (len(pixels) > 1) + "YX" + "C" * (pixels.shape[3] > 1)
        return Picture(
            from_nyxc(pixels, axes),
            axes,
            alpha=bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED,
            nodata=None if nodata is None else float(nodata),
            colour=photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR),
            metadata=Metadata(
                format="TIFF",
                lossy=page.compression == COMPRESSION.JPEG,
                cmyk=photometric == PHOTOMETRIC.SEPARATED,
                icc_profile=page.iccprofile,
            ),
        )


def _as_nyxc(pixels: Any, axes: str) -> Any:
    channels = [index for index, axis in enumerate(axes) if axis in "CS"]
    moved = [axes.index("Y"), axes.index("X"), *channels]
    pixels = np.moveaxis(pixels, moved, range(-len(moved), 0))
    height, width, *depths = pixels.shape[-len(moved) :]
    return pixels.reshape(-1, height, width, math.prod(depths))


def write_tiff(file: BinaryIO, stack: Stack, metadata: Metadata) -> None:
    channels = stack.pixels.shape[3]
    photometric, shown = "minisblack", 1
    if stack.colour:
        photometric, shown = "rgb", 3
    elif metadata.cmyk and channels == 4:
        photometric, shown = "separated", 4
    extra = ["unspecified"] * (channels - shown) + ["unassalpha"] * (stack.alpha is not None)
    axes = "N" * (len(stack.pixels) > 1) + "YX" + "C" * (shown + len(extra) > 1)
    nodata = [] if stack.nodata is None else [(NODATA_TAG, "s", 0, f"{stack.nodata:.17g}", True)]
    tifffile.imwrite(
        file,
        stack.to_array(axes),
        photometric=photometric,
        planarconfig="contig" if "C" in axes else None,
        extrasamples=extra or None,
        compression="zlib",
        iccprofile=metadata.icc_profile,
        extratags=nodata,
        metadata={"axes": axes.replace("N", "I").replace("C", "S")},
    )
