"""A FITS image's cards, with its reference pixel moved, and any primary unit without data."""

import re
import warnings

from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from imgpca.image.picture import Header
from imgpca.image.spec import Box
from imgpca.io.formats.fits import UNIT

PRIMARY = f"{UNIT}0"
REFERENCE_PIXEL = re.compile(r"(?:CRPIX|LTV)(\d+)[A-Z]?")  # of world and of IRAF's coordinates
PLATE_CORNER = re.compile(r"CNPIX(\d+)")  # of the Digitized Sky Survey
# Sections of the old array, and the distortions whose tables lie in other units.
OUTDATED = re.compile(r"(DATA|TRIM|BIAS|CCD|DET)SEC|D2IM\w+|AXISCORR|(C[PQ](DIS|ERR)|D[PQ])\d.*")


def cropped_parts(header: Header, box: Box) -> dict[str, bytes]:
    parts = {name: part for name, part in header.parts.items() if not name.startswith(UNIT)}
    starts = {number: run.start for number, run in enumerate(reversed(box), 1)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        parts["cards"] = _moved(parts["cards"], starts)
        primary = header.parts.get(PRIMARY)
        if primary and not fits.Header.fromstring(primary).get("NAXIS"):
            parts[PRIMARY] = primary
    return parts


def _moved(text: bytes, starts: dict[int, int]) -> bytes:
    cards = fits.Header.fromstring(text.decode())
    for keyword in set(cards):
        if OUTDATED.fullmatch(keyword):
            cards.remove(keyword, ignore_missing=True, remove_all=True)
            continue
        for pattern, sign in ((REFERENCE_PIXEL, -1), (PLATE_CORNER, 1)):
            found = pattern.fullmatch(keyword)
            if found and isinstance(cards[keyword], int | float):
                cards[keyword] += sign * starts.get(int(found[1]), 0)
    for number, start in starts.items():
        has_coordinates = f"CDELT{number}" in cards or f"CD{number}_{number}" in cards
        if start and has_coordinates:
            cards.setdefault(f"CRPIX{number}", -start)  # it was 0 by default
    return str(cards.tostring()).encode()
