"""What each option may be, and which may not be combined. Nothing heavy is imported."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

from imgpca.errors import OptionError
from imgpca.notes import Option, Sentence

EFFORTS = ("fast", "normal", "best")
TUNES = ("psnr", "perceptual")
NOISE_KINDS = ("white", "poisson-gaussian", "speckle", "correlated", "rician")
DTYPES = ("float32", "float64", "uint8", "uint16", "uint32", "int8", "int16", "int32")
FRAME_AXES = "NTZ"  # frames of which nothing is known, time, depth
MAX_PATCH_SIZE = 64


class Range(NamedTuple):
    """The finite numbers that an option `accepts`, and those in words."""

    wanted: str
    accepts: Callable[[float], bool]


def _whole_numbers(least: int, most: float = math.inf) -> Range:
    end = "up" if most == math.inf else f"to {most}"
    return Range(
        f"a whole number from {least} {end}",
        lambda value: isinstance(value, Integral) and least <= value <= most,
    )


FROM_ZERO = Range("a number from 0 up", lambda value: value >= 0)
POSITIVE = Range("a number above 0", lambda value: value > 0)
FACTOR = Range("a factor from 0 to 100", lambda value: 0 <= value <= 100)
RANGES = {
    "add_noise": FROM_ZERO,
    "channel_axis": _whole_numbers(-6, 5),
    "chroma_strength": FACTOR,
    "grain": Range("a share from 0 to 1", lambda value: 0 <= value <= 1),
    "k": _whole_numbers(1),
    "keep_variance": Range("a share above 0 and up to 1, such as 0.95", lambda v: 0 < v <= 1),
    "max_bytes": _whole_numbers(1),
    "max_error": FROM_ZERO,
    "max_pixels": _whole_numbers(1),
    "noise_error": Range("a share above 0 and up to 10", lambda value: 0 < value <= 10),
    "patch_size": _whole_numbers(1, MAX_PATCH_SIZE),
    "peak": POSITIVE,
    "psnr": Range("decibels above 0 and up to 300", lambda value: 0 < value <= 300),
    "quality": _whole_numbers(1, 100),
    "ratio": POSITIVE,
    "seed": _whole_numbers(0),
    "sigma": FROM_ZERO,
    "strength": FACTOR,
    "workers": _whole_numbers(1),
}
CHOICES = {"dtype": DTYPES, "effort": EFFORTS, "noise_kind": NOISE_KINDS, "tune": TUNES}
OPTIONAL_CHOICES = ("dtype", "noise_kind")


def check_value(name: str, value: Any) -> None:
    """Any option that is in `RANGES` or `CHOICES`. None stands for one that was not given."""
    if name in CHOICES and (value is not None or name not in OPTIONAL_CHOICES):
        check_choice(name, value, CHOICES[name])
    if name in RANGES and value is not None:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and RANGES[name].accepts(value)):
            raise refusal("{} is out of range; give {}", Option(name, value), RANGES[name].wanted)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise refusal(
            "{} is not a valid choice; use one of {}", Option(name, value), ", ".join(choices)
        )


def check_at_most_one(options: object, *names: str) -> None:
    given = [name for name in names if getattr(options, name) is not None]
    if len(given) > 1:
        raise cannot_combine(*given)


def checked_axes(axes: str) -> str:
    """The axes with Y and X for H and W.

    >>> checked_axes("NCHW")
    'NCYX'
    """
    letters = str(axes).replace("H", "Y").replace("W", "X")
    if len(set(letters)) < len(letters) or not {*"YX"} <= {*letters} <= {*FRAME_AXES, *"CYX"}:
        raise refusal(
            "{} is not valid; give Y and X, and any of N, T, Z and C, each once and in the "
            "array's order",
            Option("axes", axes),
        )
    return letters


def cannot_combine(*names: str) -> OptionError:
    places = " and ".join("{}" for _ in names)
    return refusal(places + " cannot be combined; give one of them", *map(Option, names))


def refusal(template: str, *facts: Any) -> OptionError:
    return OptionError(Sentence(template, *facts))
