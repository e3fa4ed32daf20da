"""The flags that several commands share, each with its help."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from imgpca.errors import OptionError
from imgpca.option_checks import EFFORTS, NOISE_KINDS

# The headings of --help. The main one comes first, and fits on a screen.
MAIN = "Options"
METHOD = "Method"
MEASURING = "Measuring"
INPUT = "Input"
OUTPUT = "Output"
RUNNING = "Running"
HEADINGS = (MAIN, METHOD, MEASURING, INPUT, OUTPUT, RUNNING)


def flag(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


def k(text: str, metavar: str = "K", **settings: Any) -> Any:
    """It is taken as a list, since a second -k would silently replace the first."""
    return flag(MAIN, text, "-k", "--k", metavar=metavar, **settings)


def mode(modes: Sequence[str]) -> Any:
    return flag(METHOD, f"How images are cut into vectors for the PCA: {', '.join(modes)}.")


Inputs = Annotated[
    list[Path],
    Argument(metavar="INPUT...", help="Files or folders. A folder is searched to any depth."),
]
Out = Annotated[
    Path, flag(MAIN, "The folder for the results. With one input it may be a file.", "--out", "-o")
]
TablesOut = Annotated[Path, flag(MAIN, "The folder for the figures and tables.", "--out", "-o")]
K = Annotated[
    list[str] | None, k("Use the textbook method: keep only the top K components of one PCA.")
]
KeepVariance = Annotated[
    float | None,
    flag(
        METHOD,
        "Like -k, with the least K that holds this share of the variance, such as 0.95.",
        metavar="SHARE",
    ),
]
Sigma = Annotated[
    float | None,
    flag(
        METHOD,
        "The standard deviation of white noise, in the image's units.",
        show_default="estimated",
    ),
]
SigmaOrMap = Annotated[
    str | None,
    flag(
        METHOD,
        "The standard deviation of white noise, in the image's units. Give a number, or an image "
        "with a number for each pixel.",
        show_default="estimated",
    ),
]
Noise = Annotated[
    Path | None,
    flag(
        METHOD,
        "Take the noise from this image, or from a .json file of imgpca noise.",
        metavar="FILE",
    ),
]
NoiseKind = Annotated[
    str | None,
    flag(
        METHOD,
        f"The kind of noise, if you know it: {', '.join(NOISE_KINDS)}.",
        show_default="estimated",
    ),
]
Strength = Annotated[
    float,
    flag(MAIN, "Above 1 smooths more. Below 1 keeps more detail and noise.", metavar="FACTOR"),
]
ChromaStrength = Annotated[
    float | None,
    flag(
        METHOD,
        "The strength for colour noise alone.",
        metavar="FACTOR",
        show_default="the same as --strength",
    ),
]
Grain = Annotated[
    float, flag(METHOD, "Keep this share of a photo's fine grain, such as 0.3.", metavar="SHARE")
]
Effort = Annotated[str, flag(MAIN, f"More time gives a better result: {', '.join(EFFORTS)}.")]
AcrossFrames = Annotated[
    bool,
    flag(
        METHOD,
        "Denoise related frames of a stack together, or each alone.",
        "--across-frames/--no-across-frames",
        show_default="together",
    ),
]
Despike = Annotated[bool, flag(METHOD, "Replace hot pixels and cosmic rays.", "--despike")]
Destripe = Annotated[bool, flag(METHOD, "Remove row and column stripes.", "--destripe")]
PatchSize = Annotated[
    int, flag(METHOD, "The width and height of a patch in mode patch.", metavar="PIXELS")
]
Model = Annotated[
    Path | None, flag(METHOD, "Use a PCA that imgpca fit has stored.", metavar="FILE")
]
Workers = Annotated[
    int | None,
    flag(RUNNING, "The number of threads.", metavar="N", show_default="one for each core"),
]
Scheduler = Annotated[
    str | None,
    flag(RUNNING, "Send the work to the Dask cluster at this address.", metavar="ADDRESS"),
]
Reference = Annotated[
    Path | None,
    flag(MEASURING, "Measure the error against this clean file or folder.", metavar="PATH"),
]
Phase = Annotated[
    Path | None,
    flag(INPUT, "The phase file or folder that goes with an MRI magnitude.", metavar="PATH"),
]
AddNoise = Annotated[
    float | None,
    flag(MEASURING, "For an experiment, first add white noise to a clean input.", metavar="SIGMA"),
]
Seed = Annotated[int, flag(MEASURING, "The random seed for --add-noise.")]
Together = Annotated[
    bool, flag(INPUT, "Treat the images of a folder as one set, not one by one.", "--together")
]
Axes = Annotated[
    str | None,
    flag(
        INPUT,
        "The order of the axes, such as YXC or TZYX. N is images, T time, Z depth and C channels.",
        show_default="from the file or its shape",
    ),
]
Dataset = Annotated[
    str | None,
    flag(
        INPUT,
        "The image to read from an HDF5, Zarr or FITS file. A * matches any text.",
        metavar="NAME",
    ),
]
Alpha = Annotated[
    bool | None,
    flag(INPUT, "Whether the last channel is opacity.", show_default="as the file says"),
]
Nodata = Annotated[
    float | None, flag(INPUT, "The value that marks a missing pixel.", metavar="VALUE")
]
Peak = Annotated[
    float | None,
    flag(
        MEASURING,
        "The value that PSNR and SSIM take for full brightness.",
        metavar="VALUE",
        show_default="255 for 8 bits, else the largest value",
    ),
]
MaxPixels = Annotated[
    int, flag(RUNNING, "Refuse a file that needs more than N pixels in memory.", metavar="N")
]
StripMetadata = Annotated[
    bool,
    flag(
        OUTPUT,
        "Drop metadata such as EXIF, comments and a photo's GPS position. Colour profiles, "
        "calibration and map coordinates stay.",
        "--strip-metadata",
    ),
]
Format = Annotated[str | None, flag(OUTPUT, "Write this format, such as png or tif.")]
Quality = Annotated[
    int | None,
    flag(
        OUTPUT,
        "The quality of a lossy format such as JPEG, from 1 to 100.",
        show_default="as the input",
    ),
]
Figure = Annotated[
    bool, flag(MAIN, "Also draw each image before and after, into OUT-figures/.", "--figure")
]
Overwrite = Annotated[bool, flag(MAIN, "Replace outputs that exist.", "--overwrite")]
Report = Annotated[
    Path | None, flag(OUTPUT, "Also write a report: a .html, .csv or .json file.", metavar="FILE")
]
Json = Annotated[bool, flag(OUTPUT, "Print lines of JSON in place of the table.", "--json")]
Quiet = Annotated[bool, flag(OUTPUT, "Print errors only.", "--quiet", "-q")]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if not match:
        raise OptionError(f"--max-bytes {text} is not a size; write it like 9000, 200kB or 1.5MiB")
    power = " kmg".index(match[2] or " ")
    unit: int = (1024 if match[3] else 1000) ** power
    return round(float(match[1]) * unit)


def parse_region(text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r"\s*\d+(\s*,\s*\d+){3}\s*", text):
        raise OptionError(
            f"--region {text} is not a region; write x,y,width,height like 0,0,640,480"
        )
    return None if text is None else tuple(map(int, text.split(",")))


def parse_frames(text: str | None) -> tuple[int | slice, ...] | None:
    def run(word: str) -> int | slice:
        start, colon, stop = word.strip().partition(":")
        return slice(*(int(end) if end else None for end in (start, stop))) if colon else int(word)

    try:
        return None if text is None else tuple(map(run, text.split(",")))
    except ValueError as error:
        raise OptionError(
            f"--frames {text} is not a list of frames; write it like 7 or 0,10:20"
        ) from error


def parse_counts(given: list[str] | None) -> list[int] | None:
    """The values of -k, given one by one or with commas."""
    try:
        return [int(word) for text in given for word in text.split(",")] if given else None
    except ValueError as error:
        raise OptionError(
            f"-k {','.join(given or ())} is not a whole number; write it like 12"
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
        raise OptionError(
            f"--strength {text} is not a list of numbers; write it like 0.5,1,2"
        ) from error


def parse_number_or_path(text: str | None) -> tuple[float | None, Path | None]:
    if text is None:
        return None, None
    try:
        return float(text), None
    except ValueError:
        return None, Path(text)
