"""The units of a spacing, which each format spells in its own way."""

from typing import NamedTuple


class Unit(NamedTuple):
    """`symbol` is OME-XML's, `name` is OME-Zarr's, and `size` is in metres or seconds."""

    symbol: str
    name: str
    size: float
    other_spellings: str = ""


LENGTHS = (
    Unit("pm", "picometer", 1e-12),
    Unit("Å", "angstrom", 1e-10, "\N{ANGSTROM SIGN}"),
    Unit("nm", "nanometer", 1e-9),
    Unit("µm", "micrometer", 1e-6, "um micron microns \N{GREEK SMALL LETTER MU}m"),
    Unit("mm", "millimeter", 1e-3),
    Unit("cm", "centimeter", 1e-2),
    Unit("dm", "decimeter", 1e-1),
    Unit("m", "meter", 1),
    Unit("km", "kilometer", 1e3),
    Unit("in", "inch", 0.0254, "inches"),
    Unit("ft", "foot", 0.3048, "feet"),
)
TIMES = (
    Unit("fs", "femtosecond", 1e-15),
    Unit("ps", "picosecond", 1e-12),
    Unit("ns", "nanosecond", 1e-9),
    Unit("µs", "microsecond", 1e-6, "us usec \N{GREEK SMALL LETTER MU}s"),
    Unit("ms", "millisecond", 1e-3, "msec"),
    Unit("s", "second", 1, "sec"),
    Unit("min", "minute", 60),
    Unit("h", "hour", 3600, "hr"),
    Unit("d", "day", 86400),
)


def unit_of(axis: str, spelling: str) -> Unit | None:
    """None for one that is unknown, or that is no measure of this axis."""
    name = spelling.lower().removesuffix("s").replace("metre", "meter")
    for unit in TIMES if axis == "T" else LENGTHS:
        if name == unit.name or spelling in (unit.symbol, *unit.other_spellings.split()):
            return unit
    return None
