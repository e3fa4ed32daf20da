"""The distances between pixels, slices and frames, as ImageJ and OME state them."""

import html
import math
import re
from contextlib import suppress
from typing import Any

import tifffile

from imgpca.image.picture import Spacing, TiffLayout
from imgpca.io.formats.tiff.layout import Pages
from imgpca.io.formats.tiff.series import OME_PIXELS, PageRun

OME_STEPS = {"T": "TimeIncrement", **{axis: f"PhysicalSize{axis}" for axis in "ZYX"}}
# ImageJ's spellings of the units that OME has other names for.
OME_UNITS = {"um": "µm", "micron": "µm", "microns": "µm", "sec": "s", "msec": "ms", "inch": "in"}


def read_spacing(tiff: Any, run: PageRun) -> tuple[Spacing, ...]:
    if run.image is None or not (tiff.is_ome or tiff.is_imagej):
        return ()
    stated = (
        _from_ome(tiff.ome_metadata, run.image) if tiff.is_ome else _from_imagej(tiff, run.first)
    )
    found = []
    for axis, (step, unit) in stated.items():
        with suppress(TypeError, ValueError):
            if 0 < float(step) < math.inf:
                found.append(Spacing(axis, float(step), str(unit)))
    return tuple(found)


def _from_ome(description: str, image: int) -> dict[str, tuple[Any, Any]]:
    element = "".join(OME_PIXELS.findall(description)[image : image + 1])
    values = {
        name: html.unescape(text) for name, _, text in re.findall(r"(\w+)=([\"'])(.*?)\2", element)
    }
    return {
        axis: (values.get(name), values.get(f"{name}Unit", "s" if axis == "T" else "µm"))
        for axis, name in OME_STEPS.items()
    }


def _from_imagej(tiff: Any, page: Any) -> dict[str, tuple[Any, Any]]:
    values = tiff.imagej_metadata

    def unit(axis: str) -> str:
        text = str(values.get(f"{axis}unit", "sec" if axis == "t" else values.get("unit", "pixel")))
        return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), text)

    stated = {"T": (values.get("finterval"), unit("t")), "Z": (values.get("spacing"), unit("z"))}
    if "unit" in values:
        across, down = (1 / value if value else None for value in page.resolution)
        stated |= {"Y": (down, unit("y")), "X": (across, unit("x"))}
    return stated


def ome_description(layout: TiffLayout, spacing: tuple[Spacing, ...]) -> bytes | None:
    """OME-XML for a new stack in T or Z, which Fiji and napari read; None if OME cannot say it."""
    if not {*layout.axes} & {*"TZ"} or "I" in layout.axes or layout.page_axes == "SYX":
        return None
    facts: dict[str, Any] = {}
    for axis, step, unit in spacing:
        if axis in OME_STEPS:
            facts |= {OME_STEPS[axis]: step, f"{OME_STEPS[axis]}Unit": OME_UNITS.get(unit, unit)}
    pages, xml = Pages(layout), tifffile.OmeXml(Creator="imgpca")
    stored = pages.count, 1, 1, *pages.shape[1:3], pages.samples
    try:
        xml.addimage(layout.dtype, layout.shape, stored, axes=layout.axes, **facts)
    except (tifffile.OmeXmlError, ValueError):  # such as for a type that OME lacks
        return None
    return re.sub(r' UUID="[^"]*"', "", xml.tostring(declaration=True)).encode(
        "ascii", "xmlcharrefreplace"
    )
