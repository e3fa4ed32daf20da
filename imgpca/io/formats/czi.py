"""ZEISS's CZI through its own pylibCZIrw. Each scene is a section, with its tiles put together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pylibCZIrw import czi

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Picture
from imgpca.io.opening import Request
from imgpca.io.planes import Place, plane_pictures
from imgpca.locations import Location

TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
TYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}


def open_sections(location: Location, request: Request) -> list[Picture]:
    if not isinstance(location, Path):
        raise InputError("CZI cannot be read from a buffer; give its path")
    with czi.open_czi(str(location)) as file:
        indices, kinds = _planes_in(file)
        scenes: dict[Any, Any] = dict(file.scenes_bounding_rectangle_no_pyramid)
        scenes = scenes or {None: file.total_bounding_rectangle_no_pyramid}
        xml = ElementTree.fromstring(file.raw_metadata or "<none/>")
    if len(kinds) > 1:
        raise InputError("the channels of the CZI file differ in type; export them one by one")
    kind = kinds.pop()
    if kind not in TYPES:
        raise InputError(f"CZI with pixels of type {kind} is not read; export it as TIFF")
    starts = {axis: min(used) for axis, used in indices.items()}
    sizes = {axis: max(used) - min(used) + 1 for axis, used in indices.items()}
    sizes["S"] = 3 if kind.startswith("Bgr") else 1
    steps = _steps_of(xml)
    channels = xml.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    names = [channel.get("Name", "") for channel in channels]
    if len(names) > sizes.get("C", 1):  # those of the whole experiment
        names = names[starts.get("C", 0) :][: sizes.get("C", 1)]
    pictures = []
    for scene, area in sorted(scenes.items()):
        scene_sizes = sizes | {"Y": area.h, "X": area.w}
        read = partial(_read, location, scene, area, starts, kind)
        pictures += plane_pictures(
            "CZI", scene_sizes, TYPES[kind], read, request.max_pixels, steps, names
        )
    return pictures


def _planes_in(file: Any) -> tuple[dict[str, set[int]], set[str]]:
    """The indices along each axis, and the pixel types.

    A part of an experiment keeps its indices, but the library's own bounds always start at 0.
    """
    indices = defaultdict(set)
    kinds = set()

    def note(_: int, block: Any) -> bool:
        for axis, index in block.coordinate.to_dict().items():
            indices[axis].add(index)
        kinds.add(block.pixelType.name)
        return True  # go on

    file.enumerate_subblocks(note)
    if not kinds:
        raise InputError("the CZI file holds no image; give one that does")
    return {axis: indices[axis] for axis in file.CZI_DIMS if axis in indices}, kinds


def _steps_of(xml: ElementTree.Element) -> list[tuple[str, float, str]]:
    steps = [
        (distance.get("Id", "?"), _number(distance, "Value") * 1e6, "µm")
        for distance in xml.iterfind("Metadata/Scaling/Items/Distance")
    ]
    return [*steps, ("T", _number(xml, ".//Dimensions/T/Positions/Interval/Increment"), "s")]


def _number(element: ElementTree.Element, path: str) -> float:
    return float(element.findtext(path) or 0)


def _read(
    path: Path, scene: int | None, area: Any, starts: Place, kind: str, places: Iterable[Place]
) -> Iterator[Array]:
    with czi.open_czi(str(path)) as file:
        for place in places:
            position = {axis: start + place.get(axis, 0) for axis, start in starts.items()}
            plane = file.read(area, position, scene, pixel_type=kind)
            yield plane[..., 0] if plane.shape[-1] == 1 else plane[..., ::-1]
