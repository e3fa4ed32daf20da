"""From a DICOM frame's stored values to physical ones, such as Hounsfield units or grays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydicom.pixels.processing import apply_modality_lut

from imgpca.arrays import Array, Mask
from imgpca.errors import InputError
from imgpca.image.gaps import Gaps
from imgpca.io.formats.dicom.frames import Frame

INTEGERS = ("int16", "uint16", "int32")  # that a result may have, from the narrowest


class Scaling(NamedTuple):
    """`table` is a dataset with a modality LUT. `padding` is the stored value of a gap.

    So is every value from there to the `padding_limit`.
    """

    slope: float
    intercept: float
    table: Any
    padding: int | None
    padding_limit: int | None

    @property
    def is_identity(self) -> bool:
        return self.slope == 1 and self.intercept == 0 and self.table is None

    def is_padding(self, stored: Array) -> Mask:
        if self.padding is None or self.padding_limit is None:
            return np.zeros(stored.shape, bool)
        lowest, highest = sorted((self.padding, self.padding_limit))
        return (lowest <= stored) & (stored <= highest)

    def apply(self, stored: Array) -> Array:
        if self.table is not None:
            return np.asarray(apply_modality_lut(stored.astype(np.int64), self.table))
        return stored if self.is_identity else stored.astype(float) * self.slope + self.intercept


def scaling_of(frame: Frame, stored_type: np.dtype[Any]) -> Scaling:
    header = frame.header
    if header.get("SamplesPerPixel", 1) > 1 or header.PhotometricInterpretation == "PALETTE COLOR":
        return Scaling(1, 0, None, None, None)
    stated = frame.group("PixelValueTransformationSequence")
    slope = float(stated.get("RescaleSlope") or 1)
    intercept = float(stated.get("RescaleIntercept") or 0)
    table = stated if stated.get("ModalityLUTSequence") else None
    if header.get("DoseGridScaling"):
        slope = float(header.DoseGridScaling)
    padding = _as_stored(header.get("PixelPaddingValue"), stored_type)
    limit = _as_stored(header.get("PixelPaddingRangeLimit"), stored_type)
    scaling = Scaling(slope, intercept, table, padding, padding if limit is None else limit)
    return _with_real_world_values(scaling, frame) if scaling.is_identity else scaling


def _with_real_world_values(scaling: Scaling, frame: Frame) -> Scaling:
    """A parametric map has no rescaling, and states its units in this way."""
    mapping = frame.group("RealWorldValueMappingSequence")
    (mapping, *_) = mapping.get("RealWorldValueMappingSequence") or [mapping]
    if "RealWorldValueLUTData" in mapping:
        raise InputError(
            "a DICOM file with a table of real-world values is not read; convert it to NIfTI"
        )
    slope = float(mapping.get("RealWorldValueSlope") or 1)
    intercept = float(mapping.get("RealWorldValueIntercept") or 0)
    return scaling._replace(slope=slope, intercept=intercept)


def _as_stored(value: Any, stored_type: np.dtype[Any]) -> int | None:
    """Files often give the value around a scanner's field of view the wrong signedness."""
    return int(np.array(value).astype(stored_type)) if isinstance(value, int) else None


class Conversion:
    """One type and one nodata value for all frames, though each has a scaling of its own."""

    def __init__(self, frames: Sequence[Frame], stored_type: np.dtype[Any]) -> None:
        self._scalings = [scaling_of(frame, stored_type) for frame in frames]
        bits = max(frame.header.get("BitsStored") or 32 for frame in frames)
        self.dtype = _type_for(self._scalings, stored_type, bits)
        paddings = {_physical_padding(scaling) for scaling in self._scalings}
        self._has_nan_gaps = len(paddings) > 1  # as no one number marks them in every frame
        if self._has_nan_gaps:
            self.dtype = np.result_type(stored_type, np.float32)
        self.nodata: float | None = None
        self.gaps: Gaps | None = None
        padding = None if self._has_nan_gaps else paddings.pop()
        if padding:
            self.nodata, limit = np.array(padding).astype(self.dtype).astype(float).tolist()
            self.gaps = _gaps_up_to(limit, self.nodata)

    def physical(self, number: int, stored: Array) -> Array:
        """The values of the frame with this number."""
        scaling = self._scalings[number]
        exact = scaling.apply(stored)
        values = exact.astype(self.dtype, copy=False)
        if self.dtype.kind != "f" and not np.array_equal(values, exact):
            raise ValueError("its values have more bits than its header states")
        if self._has_nan_gaps:
            return np.where(scaling.is_padding(stored), np.nan, values)
        return values


def _physical_padding(scaling: Scaling) -> tuple[float, ...] | None:
    """The value and its limit."""
    if scaling.padding is None:
        return None
    return tuple(scaling.apply(np.array([scaling.padding, scaling.padding_limit])).tolist())


def _gaps_up_to(limit: float, padding: float) -> Gaps | None:
    """A range of padding lies at one end of the values."""
    if limit == padding:
        return None
    return Gaps((limit,), lowest=limit) if padding < limit else Gaps((limit,), highest=limit)


def _type_for(scalings: Sequence[Scaling], stored: np.dtype[Any], bits: int) -> np.dtype[Any]:
    """Whole numbers stay integers, which compress far better than floats."""
    if all(scaling.is_identity for scaling in scalings):
        return stored
    floats = np.result_type(stored, np.float32)
    terms = np.array([(scaling.slope, scaling.intercept) for scaling in scalings])
    if stored.kind == "f" or (terms % 1).any():
        return floats
    if all(scaling.table is not None for scaling in scalings):
        return np.dtype(np.uint16)  # a table's entries have up to 16 bits
    lowest = -(2 ** (bits - 1)) if stored.kind == "i" else 0
    highest = lowest + 2**bits - 1
    ends = np.array(
        [scaling.apply(np.array([lowest, highest, scaling.padding or 0])) for scaling in scalings]
    )
    for name in INTEGERS:
        if np.iinfo(name).min <= ends.min() and ends.max() <= np.iinfo(name).max:
            return np.dtype(name)
    return np.dtype(np.float64)
