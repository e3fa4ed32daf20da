"""Leica's LIF through liffile. Each image, and each tile of a mosaic, is a section."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import liffile
import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Picture
from imgpca.io.opening import Request
from imgpca.io.planes import Place, plane_pictures
from imgpca.locations import Location, reading

WAVELENGTHS = ("λ", "Λ")  # of emission and of excitation


def open_sections(location: Location, request: Request) -> list[Picture]:
    pictures = []
    others = []
    with reading(location) as stream, liffile.LifFile(stream) as file:
        for number, image in enumerate(file.images):
            names = _axes_of(image)
            if names is None:
                others.append(image.name)
                continue
            is_spectrum = names.get("C", "C") != "C"
            pictures += plane_pictures(
                "LIF",
                {axis: image.sizes[name] for axis, name in names.items()},
                image.dtype,
                partial(_read, location, number, names),
                request.max_pixels,
                _steps_of(image, names),
                () if is_spectrum else _channel_names(image),
            )
    if not pictures:
        raise InputError(
            "the LIF file holds only lifetimes or single lines; export it from LAS X as TIFF"
        )
    if others:
        metadata = pictures[0].metadata
        omitted = (*metadata.omitted, f"lifetime data and single lines ({', '.join(others)})")
        pictures[0] = replace(pictures[0], metadata=replace(metadata, omitted=omitted))
    return pictures


def _axes_of(image: Any) -> dict[str, str] | None:
    """For each of our axes, the file's name of it. None if there are no planes to read."""
    stored = [name for name in image.sizes if name != "S"]
    if image.is_flim or len(stored) < 2 or stored[-1] != "X" or stored[-2] == "C":
        return None
    ours = {name: name for name in image.sizes}
    rows = stored[-2]  # Z in a scan from the side, and T in a line scan
    if "Y" in ours:
        ours["Y"] = rows
    ours[rows] = "Y"
    bands = [name for name in WAVELENGTHS if ours.get(name) == name]
    if bands and "S" not in ours:
        if "C" in ours:
            ours["C"] = "detector"  # each gives a cube of its own
        ours[bands[0]] = "C"
    return {axis: name for name, axis in ours.items()}


def _steps_of(image: Any, names: Mapping[str, str]) -> list[tuple[str, Any, str]]:
    steps = []
    for axis, name in names.items():
        step = np.diff(image.coords.get(name, ())[:2]).sum() if name in "TZYX" else 0
        if axis == name == "T":
            steps.append((axis, step, "s"))
        elif "T" not in (axis, name):
            steps.append((axis, step * 1e6, "µm"))
    return steps


def _channel_names(image: Any) -> list[str]:
    channels = image.xml_element.iterfind("Data/Image/ImageDescription/Channels/*")
    return [
        channel.get("NameOfMeasuredQuantity") or channel.get("LUTName", "") for channel in channels
    ]


def _read(
    location: Location, number: int, names: Mapping[str, str], places: Iterable[Place]
) -> Iterator[Array]:
    with reading(location) as stream, liffile.LifFile(stream) as file:
        image: Any = file.images[number]
        for place in places:
            yield image.frame(**{names[axis]: index for axis, index in place.items()})
