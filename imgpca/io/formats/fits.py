"""FITS through astropy. The units that are not worked on are copied byte for byte."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from imgpca.arrays import Array
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.source import DiskArray, Source
from imgpca.image.spec import Box
from imgpca.io import datasets, history
from imgpca.io.capabilities import Capabilities
from imgpca.io.opening import Request
from imgpca.locations import Location, reading
from imgpca.notes import Note

CAPABILITIES = Capabilities(None, ("nodata",), sections=True, is_viewed=False)
BLOCK_BYTES = 2880
HISTORY_WIDTH = 72
STORED_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
SHIFTED_TYPES = {(8, -128): "i1", (16, 2**15): "u2", (32, 2**31): "u4", (64, 2**63): "u8"}
SPECTRAL_AXES = "FREQ ENER WAVN VRAD WAVE VOPT ZOPT AWAV VELO BETA FELO STOK LAMB"
TIME_AXES = "TIME UTC TAI TT TDB MJD"
STATISTICS = {"DATAMIN": "min", "DATAMAX": "max", "DATAMEAN": "mean", "DATARMS": "std"}
CHECKSUMS = ("CHECKSUM", "DATASUM")
TILE_VALUES = 2**17
SCALING = ("BSCALE", "BZERO", "BLANK")
ERROR_UNITS = re.compile(r"(ERR|UNC|VAR|IVAR|INVVAR|SIGMA|RMS|NOISE|STAT\b|WHT|WEIGHT).*", re.I)
STALE_ERRORS = "imgpca: these uncertainties are of the values before denoising"
UNIT = "HDU "  # with its number, the part of a header that holds another unit of the file


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    with warnings.catch_warnings(), reading(location) as file:
        warnings.simplefilter("ignore", AstropyWarning)
        with fits.open(file, do_not_scale_image_data=True, memmap=False) as units:
            yield units


def open_sections(location: Location, request: Request) -> list[Picture]:
    with reading(location) as file:
        size = file.seek(0, io.SEEK_END)
    with _opened(location) as units:
        spans = [_span_of(units, number) for number in range(len(units))]
        _, end = spans[-1]
        datasets.require_bytes(size, end - BLOCK_BYTES + 1)  # some files lack the last padding
        chosen = _chosen_images(units, request.dataset)
        others = {
            f"{UNIT}{number}": span
            for number, span in enumerate(spans)
            if number not in chosen.values()
        }
        sizes = {name: end - start for name, (start, end) in others.items()}
        kept, omitted = datasets.carried(sizes)
        pictures: list[Picture] = []
        for name, number in chosen.items():
            unit = units[number]
            cards = unit.header.copy()
            texts = {
                datasets.DATASET: name,
                "cards": cards.tostring(),
                "number": str(number),
                "coding": _coding_of(unit),
            }
            # The first section carries the rest of the file.
            copied = {} if pictures else {other: others[other] for other in kept}
            axes = _axes_of(cards, unit.shape)
            header = Header(axes or "", unit.shape, partial(_parts, location, texts, copied))
            dtype, nodata = _physical_type(cards)
            read = partial(_read, _stored_reader(location, units, number, size), cards)
            array = datasets.RegionArray(unit.shape, dtype, read)
            lines = _history_of(cards)
            metadata = Metadata(format="FITS", header=header, history=lines, omitted=omitted)
            pictures.append(datasets.measurement(array, axes, metadata, nodata))
    return pictures


def _span_of(units: Any, number: int) -> tuple[int, int]:
    """Where a unit's header starts in the file, and where its data ends."""
    place = units.fileinfo(number)
    return place["hdrLoc"], place["datLoc"] + place["datSpan"]


def _coding_of(unit: Any) -> str:
    """The compression of its tiles; empty for plain values."""
    return getattr(unit, "compression_type", "")


def _chosen_images(units: Any, wanted: str | None) -> dict[str, int]:
    """The numbers of the units to work on, by their names. By default, any that are named SCI.

    One is `wanted` by its name or by its number.
    """
    images = {
        _name_of(units, number): number
        for number, unit in enumerate(units)
        if unit.is_image and datasets.is_image_shape(unit.shape, np.dtype(int))
    }
    science = {name: number for name, number in images.items() if units[number].name == "SCI"}
    if science and wanted is None:
        return science
    by_number = {name: number for name, number in images.items() if str(number) == wanted}
    if by_number:
        return by_number
    shapes = {name: units[number].shape for name, number in images.items()}
    return {name: images[name] for name in datasets.choose(shapes, wanted)}


def _stored_reader(
    location: Location, units: Any, number: int, file_size: int
) -> Callable[[Box], Array]:
    """A function that reads a box of a unit's values, before any scaling."""
    unit = units[number]
    stored = np.dtype(STORED_TYPES[unit.header["BITPIX"]])
    if _coding_of(unit):
        return partial(_read_tiles, location, number)
    offset = units.fileinfo(number)["datLoc"]
    datasets.require_bytes(file_size, offset + stored.itemsize * int(np.prod(unit.shape)))
    return DiskArray(location, unit.shape, stored, offset).__getitem__


def _name_of(units: Any, number: int) -> str:
    """Such as SCI, or SCI,2 among several of that name, or else its number."""
    unit = units[number]
    versions = [other.ver for other in units if other.name == unit.name]
    if not unit.name or versions.count(unit.ver) > 1:
        return str(number)
    return str(unit.name if len(versions) == 1 else f"{unit.name},{unit.ver}")


def _history_of(cards: Any) -> tuple[str, ...]:
    return history.from_cards(cards.get("HISTORY", ()))


def _axes_of(cards: Any, shape: tuple[int, ...]) -> str | None:
    def name(number: int) -> str:
        kind = str(cards.get(f"CTYPE{number}", "")).upper()[:4].strip("- ")
        if kind in SPECTRAL_AXES.split() and len(shape) > 2:
            return "c"
        return "t" if kind in TIME_AXES.split() and len(shape) > 2 else ""

    names = [name(number) for number in range(1, len(shape) + 1)]
    for letter in "xy":
        if "" in names:
            names[names.index("")] = letter
    return datasets.named_axes(names[::-1], shape)


def _physical_type(cards: Any) -> tuple[np.dtype[Any], float | None]:
    """As astropy gives it, but unscaled integers stay such, and their BLANK is nodata."""
    bits = cards["BITPIX"]
    scale, zero = _scale_and_zero(cards)
    exact_type = STORED_TYPES[bits] if zero == 0 else SHIFTED_TYPES.get((bits, zero))
    if scale != 1 or exact_type is None:
        return np.dtype(np.float32 if bits in (8, 16, -32) else np.float64), None
    blank = cards.get("BLANK") if bits > 0 else None
    nodata = float(blank + zero) if isinstance(blank, int) else None
    return np.dtype(exact_type).newbyteorder("="), nodata


def _scale_and_zero(cards: Any) -> tuple[Any, Any]:
    """A physical value is the stored one times the scale, plus the zero."""
    return cards.get("BSCALE", 1), cards.get("BZERO", 0)


def _read_tiles(location: Location, number: int, box: Box) -> Array:
    with _opened(location) as units:
        return np.asarray(units[number].section[box])


def _read(read_stored: Callable[[Box], Array], cards: Any, box: Box) -> Array:
    stored = read_stored(box)
    dtype, _ = _physical_type(cards)
    scale, zero = _scale_and_zero(cards)
    values: Array = stored.astype(dtype)
    if (scale, zero) == (1, 0):
        return values
    if dtype.kind != "f":
        values += np.array(int(zero)).astype(dtype)  # which wraps around
        return values
    values *= scale
    values += zero
    if stored.dtype.kind != "f" and "BLANK" in cards:
        values[stored == cards["BLANK"]] = np.nan
    return values


def _parts(
    location: Location, texts: dict[str, str], copied: dict[str, tuple[int, int]]
) -> dict[str, bytes]:
    parts = {name: text.encode() for name, text in texts.items()}
    with reading(location) as file:
        for name, (start, end) in sorted(copied.items()):
            file.seek(start)
            parts[name] = file.read(end - start).ljust(end - start, b"\0")
    return parts


def obstacle(source: Source) -> str | None:
    dtype = source.spec.dtype.name
    return f"{dtype} values" if dtype in ("bool", "float16") else None


def write(file: BinaryIO, sources: Sequence[Source], effort: str | None = None) -> list[Note]:
    """With an `effort`, all sources are stored in compressed tiles."""
    packs = effort is not None
    notes: list[Note] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        are_errors_stale = any(map(_is_newly_denoised, sources))
        for number, unit in enumerate(_units_in_order(sources, packs)):
            if isinstance(unit, bytes):
                file.write(_marked_if_errors(unit, notes) if are_errors_stale else unit)
            else:
                file.write(_encoded(unit, number == 0, packs, notes))
    return notes


def packed_units(sources: Sequence[Source]) -> list[str]:
    """The number of each source's unit, in a file that is written with an effort."""
    own = [
        source if source.metadata.format == "FITS" else source.with_(Metadata())
        for source in sources
    ]
    units = _units_in_order(own, packs=True)
    return [str(units.index(source)) for source in own]


def _is_newly_denoised(source: Source) -> bool:
    cards = fits.Header.fromstring(datasets.parts_of(source).get("cards", b"").decode())
    added = history.unrecorded([source.metadata.history], _history_of(cards))
    return any(line.startswith("denoised") for line in added)


def _marked_if_errors(unit: bytes, notes: list[Note]) -> bytes:
    """A unit of uncertainties says that they are of the values before denoising. Its data stays."""
    file = io.BytesIO(unit)
    cards = fits.Header.fromfile(file)
    name = str(cards.get("EXTNAME", "")).strip()
    if not ERROR_UNITS.fullmatch(name):
        return unit
    template = "the unit {} has the uncertainties from before denoising, and is marked so"
    notes.append(Note("stale-errors", template, name))
    cards.add_history(STALE_ERRORS)
    data = file.read()
    if "CHECKSUM" in cards:
        marked = fits.ImageHDU.fromstring(cards.tostring().encode() + data)
        marked.add_checksum()
        cards = marked.header
    return bytes(cards.tostring().encode() + data)


def _units_in_order(sources: Sequence[Source], packs: bool) -> list[bytes | Source]:
    """The sources among the copied units as their file had them, and a primary unit first.

    That cannot have tiles, so in a file that `packs` its images it is none of the sources.
    """
    units: dict[tuple[int, int], bytes | Source] = {}
    for place, source in enumerate(sources, 1):
        parts = datasets.parts_of(source)
        for name, content in parts.items():
            if name.startswith(UNIT):
                units[int(name.removeprefix(UNIT)), 0] = content
        units[int(parts.get("number", 0)), place] = source
    ordered = [units[key] for key in sorted(units)]
    first = ordered[0]
    first_number, _ = min(units)
    if isinstance(first, bytes):
        has_primary = first.startswith(b"SIMPLE")
    else:
        has_primary = first_number == 0 and not packs
    if not has_primary:
        ordered.insert(0, fits.PrimaryHDU().header.tostring().encode())
    return ordered


def _encoded(source: Source, is_primary: bool, packs: bool, notes: list[Note]) -> memoryview:
    parts = datasets.parts_of(source)
    if not parts:
        source = datasets.arranged(source, "".join(sorted(source.spec.axes, key="NTZCYX".index)))
    cards = fits.Header.fromstring(parts.get("cards", b"").decode())
    values = source.to_array()
    nodata = source.spec.nodata
    if nodata is not None and values.dtype.kind == "f":
        values = np.where(values == nodata, np.nan, values)
    _renew(cards, values if nodata is None else values[values != nodata], source.metadata.history)
    values, scaling = _as_stored(values, cards, datasets.OWN_TYPE in parts, notes)

    has_sums = any(key in cards for key in CHECKSUMS)
    for key in CHECKSUMS:  # astropy would keep them for tiles, as ZHECKSUM and ZDATASUM
        cards.remove(key, ignore_missing=True)
    unit = _new_unit(values, cards, is_primary, is_compressed=packs or bool(parts.get("coding")))
    unit.header.update(scaling)
    if nodata is not None and values.dtype.kind != "f" and not scaling:
        unit.header["BLANK"] = int(nodata) - int(unit.header.get("BZERO", 0))
    # astropy writes only whole files, so an extension gets a primary unit, which is cut off again.
    whole = fits.HDUList([unit] if is_primary else [fits.PrimaryHDU(), unit])
    buffer = io.BytesIO()
    whole.writeto(buffer, output_verify="ignore", checksum=has_sums)
    return buffer.getbuffer()[0 if is_primary else BLOCK_BYTES :]


def _as_stored(
    values: Array, cards: Any, keeps_type: bool, notes: list[Note]
) -> tuple[Array, dict[str, Any]]:
    """The values in the file's scaling, and its cards. If they do not fit it, those are removed."""
    scaling = {key: cards[key] for key in SCALING if key in cards}
    is_scaled = _scale_and_zero(cards) != (1, 0)
    is_physical = (
        is_scaled and values.dtype.kind == "f" and _physical_type(cards)[0] == values.dtype
    )
    if is_physical and not keeps_type:
        stored = _rescaled(values, cards)
        if stored is not None:
            return stored, scaling
        notes.append(datasets.UNSCALED)
    for key in SCALING:
        cards.remove(key, ignore_missing=True)
    return values, {}


def _new_unit(values: Array, cards: Any, is_primary: bool, is_compressed: bool) -> Any:
    if is_primary:
        unit = fits.PrimaryHDU(values, cards)
        if cards.get("EXTEND"):
            unit.header.set("EXTEND", True, after=f"NAXIS{values.ndim}")
        return unit
    if not is_compressed:
        return fits.ImageHDU(values, cards)
    *outer, height, width = values.shape
    rows = min(max(TILE_VALUES // width, 1), height)
    tile_shape = (*[1] * len(outer), rows, width)
    top = (height - rows) // 2
    coding = _best_coding(values[tuple(length // 2 for length in outer)][top : top + rows])
    return fits.CompImageHDU(
        values, cards, compression_type=coding, tile_shape=tile_shape, quantize_level=0
    )


def _best_coding(tile: Array) -> str:
    """Rice coding suits noisy counts, and gzip values of few levels."""

    def size_with(coding: str) -> int:
        unit = fits.CompImageHDU(
            tile, compression_type=coding, tile_shape=tile.shape, quantize_level=0
        )
        buffer = io.BytesIO()
        fits.HDUList([fits.PrimaryHDU(), unit]).writeto(buffer)
        return buffer.tell()

    codings = ["GZIP_2", "GZIP_1"]
    if tile.dtype.kind != "f" and tile.itemsize < 8:  # Rice coding would round floats
        codings.insert(0, "RICE_1")
    return min(codings, key=size_with)


def _renew(cards: Any, values: Array, lines: Sequence[str]) -> None:
    """Bring the statistics and the history in the cards up to date."""
    keys = [key for key in STATISTICS if key in cards]
    if keys:
        valid = values[np.isfinite(values)].astype(float)
        cards.update({key: float(getattr(valid, STATISTICS[key])()) for key in keys if valid.size})
    added = history.unrecorded([lines], _history_of(cards))
    for card in history.to_cards(added, HISTORY_WIDTH):
        cards.add_history(card)


def _rescaled(values: Array, cards: Any) -> Array | None:
    dtype = np.dtype(STORED_TYPES[cards["BITPIX"]])
    scale, zero = _scale_and_zero(cards)
    stored = datasets.to_stored(values, scale, zero, dtype)
    if stored is None or dtype.kind == "f":
        return stored
    blank = cards.get("BLANK")
    if blank is None:
        return stored if np.isfinite(values).all() else None
    stored[stored == blank] = blank + (-1 if blank > 0 else 1)
    stored[~np.isfinite(values)] = blank
    return stored
