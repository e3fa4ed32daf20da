"""An ENVI header, with its place on the map moved."""

import math
import re

from imgpca.image.picture import Header
from imgpca.image.spec import Box
from imgpca.io.formats.envi import FIELD, key_of, text_of

OUTDATED = ("geo points", "rpc info")  # which count in the old array's pixels
ROTATION = re.compile(r"rotation\s*=\s*([^,\s}]+)", re.IGNORECASE)
# Among the items of "map info".
MAP_PLACE = slice(3, 5)
PIXEL_SIZE = slice(5, 7)


def cropped_parts(header: Header, box: Box) -> dict[str, bytes]:
    runs = dict(zip(header.axes, box, strict=True))
    left = runs["X"].start
    top = runs["Y"].start

    def moved(field: re.Match[str]) -> str:
        key = key_of(field[1])
        if key == "map info":
            return f"{field[1]} = {_moved_map(field[2], left, top)}"
        if key in ("x start", "y start"):
            return f"{field[1]} = {float(field[2]) + (left if key == 'x start' else top):.15g}"
        return "" if key in OUTDATED else field[0]

    text = FIELD.sub(moved, text_of(header.parts["text"]))
    return {"text": text.encode("latin-1"), "name": header.parts["name"]}


def _moved_map(stated: str, left: int, top: int) -> str:
    """The reference pixel keeps its number, and gets another place. The grid turns as in GDAL."""
    items = stated.strip("{} ").split(",")
    east, north = map(float, items[MAP_PLACE])
    across, down = map(float, items[PIXEL_SIZE])
    rotation = ROTATION.search(stated)
    degrees = float(rotation[1]) if rotation else 0
    if abs(degrees) == 180:  # which stands for rows that run northwards
        degrees = 0
        down = -down
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    east += across * (cosine * left + sine * top)
    north += down * (sine * left - cosine * top)
    items[MAP_PLACE] = f" {east!r}", f" {north!r}"
    return "{" + ",".join(items) + "}"
