"""The spacing that ImageJ, OME and the makers of microscopes state in a TIFF."""

import html
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from imgpca.image.picture import Spacing
from imgpca.io.formats.tiff.series import OME_PIXELS, PageRun
from imgpca.io.units import unit_of

Stated = dict[str, tuple[Any, Any]]  # a step and a unit for each axis
MICRONS_IN_A_METRE = 1e6
OME_STEPS = {"T": "TimeIncrement", **{axis: f"PhysicalSize{axis}" for axis in "ZYX"}}


def ome_unit(axis: str, spelling: str) -> str | None:
    """None for a unit that OME does not know, and with which its XML would be invalid."""
    if axis != "T" and spelling in ("pixel", "pixels"):
        return "pixel"
    unit = unit_of(axis, spelling)
    return unit.symbol if unit else None


def read_spacing(tiff: Any, run: PageRun) -> tuple[Spacing, ...]:
    if not (tiff.is_ome or tiff.is_imagej):
        stated: Stated = {}
        with suppress(KeyError, TypeError, ValueError):  # each version has other keys
            stated = _from_maker(tiff)
        is_main_image = run.first.shape == tiff.pages.first.shape
        return tuple(own for own in _valid(stated) if is_main_image and own.axis in run.axes)
    if run.image is None:
        return ()
    stated = _from_ome(tiff, run.image) if tiff.is_ome else _from_imagej(tiff, run.first)
    return tuple(_valid(stated))


def _valid(stated: Stated) -> Iterator[Spacing]:
    for axis, (step, unit) in stated.items():
        with suppress(TypeError, ValueError):
            if 0 < float(step) < math.inf:
                yield Spacing(axis, float(step), str(unit))


def _from_maker(tiff: Any) -> Stated:
    """As tifffile reads the tags of Zeiss, FEI, Olympus and MetaMorph."""
    if tiff.is_lsm:
        return _in_microns({axis: tiff.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"})
    if tiff.is_fei:
        scan = tiff.fei_metadata["Scan"]
        return _in_microns({"Y": scan["PixelHeight"], "X": scan["PixelWidth"]})
    if tiff.is_sis:
        values = tiff.sis_metadata
        return _in_microns({"Y": values["pixelsizey"], "X": values["pixelsizex"]})
    if tiff.is_sem:
        _, step, unit = tiff.sem_metadata["ap_image_pixel_size"]
        return dict.fromkeys("YX", (step, unit))
    if tiff.is_stk and tiff.stk_metadata["SpatialCalibration"]:
        values = tiff.stk_metadata
        return {axis: (values[f"{axis}Calibration"], values["CalibrationUnits"]) for axis in "YX"}
    return {}


def _in_microns(metres: dict[str, Any]) -> Stated:
    return {axis: (float(step) * MICRONS_IN_A_METRE, "µm") for axis, step in metres.items()}


def _from_ome(tiff: Any, image: int) -> Stated:
    element = "".join(OME_PIXELS.findall(tiff.ome_metadata)[image : image + 1])
    attributes = re.findall(r"(\w+)=([\"'])(.*?)\2", element)
    values = {name: html.unescape(text) for name, _, text in attributes}
    return {
        axis: (values.get(name), values.get(f"{name}Unit", "s" if axis == "T" else "µm"))
        for axis, name in OME_STEPS.items()
    }


def _from_imagej(tiff: Any, page: Any) -> Stated:
    values = tiff.imagej_metadata

    def unit(axis: str) -> str:
        default = "sec" if axis == "t" else values.get("unit", "pixel")
        text = str(values.get(f"{axis}unit", default))
        return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), text)

    stated = {"T": (values.get("finterval"), unit("t")), "Z": (values.get("spacing"), unit("z"))}
    if "unit" in values:
        across, down = (1 / value if value else None for value in page.resolution)
        stated |= {"Y": (down, unit("y")), "X": (across, unit("x"))}
    return stated
