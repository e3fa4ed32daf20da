"""Which DICOM files make one volume, and how its frames lie in space."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.io.formats.dicom.frames import Frame, header_of

AXIAL = (1, 0, 0, 0, 1, 0)  # the directions of a row and of a column
SAME_DIRECTION = 1e-3  # in their cosines
SAME_PLACE = 1e-3  # mm
OFF_THE_GRID = 0.1  # of a step; files round their positions
# What the slices of a volume have in common.
SHARED = (
    *("SeriesInstanceUID", "Rows", "Columns", "PixelSpacing", "SamplesPerPixel"),
    *("PhotometricInterpretation", "BitsAllocated", "PixelRepresentation"),
)


def slices_among(paths: Sequence[Path]) -> list[Path]:
    """Those with an image, if they are parallel slices of one series; otherwise none."""
    slices = []
    first = None
    for path in paths:
        header = header_of(path)
        if "Rows" not in header:
            continue
        first = first or header
        if not _is_slice_like(header, first):
            return []
        slices.append(path)
    return slices if len(slices) > 1 else []


def _is_slice_like(header: Any, first: Any) -> bool:
    has_place = header.get("SeriesInstanceUID") and header.get("ImagePositionPatient")
    if not has_place or int(header.get("NumberOfFrames") or 1) > 1:
        return False
    is_parallel = np.allclose(_orientation(header), _orientation(first), atol=SAME_DIRECTION)
    return is_parallel and all(header.get(key) == first.get(key) for key in SHARED)


def _orientation(stated: Any) -> Array:
    return np.array(stated.get("ImageOrientationPatient") or AXIAL, float)


class Volume(NamedTuple):
    """`numbers` has the frame for each T and Z. `step` is in mm, and None where there is no one."""

    numbers: Array
    step: float | None
    omitted: tuple[str, ...] = ()


def volume_of(frames: Sequence[Frame]) -> Volume:
    """Z rises along the slices' normal. Frames at one place are its times, echoes or the like."""
    heights = _heights_of(frames)
    if heights is None:
        return _as_stored(frames)
    by_height = np.argsort(heights, kind="stable")
    places = np.split(by_height, np.flatnonzero(np.diff(heights[by_height]) > SAME_PLACE) + 1)
    if len({len(place) for place in places}) > 1:
        lost = "positions of the frames, which form no grid"
        order = sorted(range(len(frames)), key=lambda number: _turn_of(frames[number]))
        return Volume(np.array([order]), None, (lost,))
    in_turn = [sorted(place, key=lambda number: _turn_of(frames[number])) for place in places]
    numbers = np.transpose(in_turn)
    if len(places) == 1:
        return Volume(numbers, None)
    levels = heights[numbers[0]]
    even, step = np.linspace(levels[0], levels[-1], len(levels), retstep=True)
    if np.abs(levels - even).max() > OFF_THE_GRID * step:
        return Volume(numbers, None, ("positions of the slices, which are unevenly spaced",))
    return Volume(numbers, round(float(step), 6))


def _as_stored(frames: Sequence[Frame]) -> Volume:
    numbers = np.arange(len(frames))
    if "FrameTime" in frames[0].header or "FrameTimeVector" in frames[0].header:
        return Volume(numbers[:, None], None)
    measures = frames[0].group("PixelMeasuresSequence")
    return Volume(numbers[None], measures.get("SpacingBetweenSlices"))


def _heights_of(frames: Sequence[Frame]) -> Array | None:
    """Where each frame lies along their normal; None unless all are placed, and parallel."""
    header = frames[0].header
    if len(frames) > 1 and np.size(header.get("GridFrameOffsetVector")) == len(frames):
        return np.array(header.GridFrameOffsetVector, float)  # as a dose has
    stated = [frame.group("PlanePositionSequence") for frame in frames]
    positions = [group.get("ImagePositionPatient") for group in stated]
    # One position at the top of a file with several frames is only that of the first.
    is_of_file = frames[-1].number > 0 and stated[-1] is frames[-1].header
    if is_of_file or not all(positions):
        return None
    orientations = [_orientation(frame.group("PlaneOrientationSequence")) for frame in frames]
    if not np.allclose(orientations, orientations[0], atol=SAME_DIRECTION):
        return None
    normal = np.cross(orientations[0][:3], orientations[0][3:])
    heights: Array = np.array(positions, float) @ normal
    return heights


def _turn_of(frame: Frame) -> tuple[int, ...]:
    """A key for the order in which frames were taken."""
    content = frame.group("FrameContentSequence")
    time = content.get("TemporalPositionIndex") or content.get("TemporalPositionIdentifier")
    return int(time or 0), int(frame.header.get("InstanceNumber") or 0), frame.number
