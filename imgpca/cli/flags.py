"""The flags that several commands share, each with its help."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from imgpca.errors import OptionError
from imgpca.option_checks import EFFORTS, NOISE_KINDS

# The panels of --help. The main one comes first, and fits on a screen.
MAIN = "Options"
METHOD = "Method"
MEASURING = "Measuring"
INPUT = "Input"
OUTPUT = "Output"
RUNNING = "Running"


def flag(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


def k(text: str, metavar: str = "<int>", **settings: Any) -> Any:
    """It is taken as a list, since a second -k would silently replace the first."""
    return flag(MAIN, text, "-k", "--k", metavar=metavar, **settings)


def mode(modes: Sequence[str]) -> Any:
    return flag(METHOD, f"What one sample is: {', '.join(modes)}.")


Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Files or folders.")]
Out = Annotated[Path, flag(MAIN, "The folder, or a file for one input.", "--out", "-o")]
TablesOut = Annotated[Path, flag(MAIN, "The folder for the figures and tables.", "--out", "-o")]
K = Annotated[list[str] | None, k("Rebuild from the top k components.")]
KeepVariance = Annotated[
    float | None,
    flag(METHOD, "Rebuild from the fewest components with this share of the variance."),
]
Sigma = Annotated[
    float | None, flag(METHOD, "White noise, in the image's units.", show_default="estimated")
]
SigmaOrMap = Annotated[
    str | None,
    flag(
        METHOD,
        "White noise in the image's units: a number, or an image with one for each pixel.",
        show_default="estimated",
    ),
]
Noise = Annotated[
    Path | None, flag(METHOD, "Use the noise of this image, or this .json model, for all.")
]
NoiseKind = Annotated[
    str | None,
    flag(METHOD, f"One of {', '.join(NOISE_KINDS)}, if you know.", show_default="estimated"),
]
Strength = Annotated[float, flag(MAIN, "More is smoother.")]
ChromaStrength = Annotated[
    float | None, flag(METHOD, "The strength for colour noise.", show_default="--strength")
]
Grain = Annotated[float, flag(METHOD, "The share of fine, colourless grain to keep.")]
Effort = Annotated[str, flag(MAIN, f"One of {', '.join(EFFORTS)}.")]
AcrossFrames = Annotated[
    bool, flag(METHOD, "Use related frames.", "--across-frames/--no-across-frames")
]
Despike = Annotated[bool, flag(METHOD, "Replace hot pixels and cosmic rays.", "--despike")]
Destripe = Annotated[bool, flag(METHOD, "Remove row and column stripes.", "--destripe")]
PatchSize = Annotated[int, flag(METHOD, "The side of a patch in mode patch.")]
Model = Annotated[Path | None, flag(METHOD, "Use this stored PCA, from imgpca fit.")]
Workers = Annotated[int | None, flag(RUNNING, "Threads to use.", show_default="one for each core")]
Scheduler = Annotated[
    str | None,
    flag(RUNNING, "Send the work to the Dask cluster at this address.", metavar="ADDRESS"),
]
Reference = Annotated[Path | None, flag(MEASURING, "The clean file or folder to measure against.")]
AddNoise = Annotated[
    float | None, flag(MEASURING, "Add white noise of this sigma to a clean input first.")
]
Seed = Annotated[int, flag(MEASURING, "The seed of --add-noise.")]
Together = Annotated[bool, flag(INPUT, "Take each folder as one set.", "--together")]
Axes = Annotated[
    str | None, flag(INPUT, "What a file's axes are, such as YXC or TZYX; N counts images.")
]
Dataset = Annotated[
    str | None, flag(INPUT, "Which images of an HDF5, Zarr or FITS file; * matches any name.")
]
Alpha = Annotated[
    bool | None,
    flag(INPUT, "Whether the last channel is opacity.", show_default="as the file says"),
]
Nodata = Annotated[float | None, flag(INPUT, "The value that marks a missing pixel.")]
Peak = Annotated[
    float | None,
    flag(MEASURING, "The peak of PSNR.", show_default="255 for 8 bits, else the largest value"),
]
MaxPixels = Annotated[int, flag(RUNNING, "Refuse a file that needs more pixels in memory at once.")]
StripMetadata = Annotated[
    bool,
    flag(OUTPUT, "Keep only what shows, measures or places the pixels.", "--strip-metadata"),
]
Format = Annotated[str | None, flag(OUTPUT, "Write this format, such as png or tif.")]
Quality = Annotated[
    int | None, flag(OUTPUT, "From 1 to 100, for formats with loss.", show_default="as the source")
]
Figure = Annotated[bool, flag(MAIN, "Draw before and after in OUT-figures.", "--figure")]
Overwrite = Annotated[bool, flag(MAIN, "Replace outputs that exist.", "--overwrite")]
Report = Annotated[Path | None, flag(OUTPUT, "Also write a .html, .csv or .json report.")]
Json = Annotated[bool, flag(OUTPUT, "Print each record as a line of JSON.", "--json")]
Quiet = Annotated[bool, flag(OUTPUT, "Print errors only.", "--quiet", "-q")]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if not match:
        raise OptionError(f"--max-bytes {text} is no size; write it like 9000, 200kB or 1.5MiB")
    power = " kmg".index(match[2] or " ")
    unit: int = (1024 if match[3] else 1000) ** power
    return round(float(match[1]) * unit)


def parse_region(text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r"\s*\d+(\s*,\s*\d+){3}\s*", text):
        raise OptionError(f"--region {text} is no region; write x,y,width,height like 0,0,640,480")
    return None if text is None else tuple(map(int, text.split(",")))


def parse_frames(text: str | None) -> tuple[int | slice, ...] | None:
    def run(word: str) -> int | slice:
        start, colon, stop = word.strip().partition(":")
        return slice(*(int(end) if end else None for end in (start, stop))) if colon else int(word)

    try:
        return None if text is None else tuple(map(run, text.split(",")))
    except ValueError as error:
        raise OptionError(f"--frames {text} are no frames; write them like 7 or 0,10:20") from error


def parse_counts(given: list[str] | None) -> list[int] | None:
    """The values of -k, given one by one or with commas."""
    try:
        return [int(word) for text in given for word in text.split(",")] if given else None
    except ValueError as error:
        raise OptionError(
            f"-k {','.join(given or ())} is no whole number; write it like 12"
        ) from error


def parse_count(given: list[str] | None) -> int | None:
    counts = parse_counts(given)
    if counts and len(counts) > 1:
        raise OptionError(
            f"-k {','.join(map(str, counts))} is more than one value; give one, or compare several "
            "with imgpca sweep"
        )
    return counts[0] if counts else None


def parse_strengths(text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError as error:
        raise OptionError(f"--strength {text} are no numbers; write them like 0.5,1,2") from error


def parse_number_or_path(text: str | None) -> tuple[float | None, Path | None]:
    if text is None:
        return None, None
    try:
        return float(text), None
    except ValueError:
        return None, Path(text)
