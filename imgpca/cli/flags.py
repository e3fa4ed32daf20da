"""The flags that several commands share, each with its help."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from imgpca.errors import OptionError
from imgpca.options import AXES, ImageOptions

METHOD, INPUT, OUTPUT = "Method", "Input", "Output"


def flag(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


def mode(options: type[ImageOptions]) -> Any:
    return flag(METHOD, f"What one sample is: {', '.join(options.modes)}.")


Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Files, or folders to search to any depth.")
]
Out = Annotated[
    Path, flag(OUTPUT, "The output folder; for one input, a file if you like.", "--out", "-o")
]
K = Annotated[int | None, flag(METHOD, "Rebuild from the top k components.", "-k", "--k")]
KeepVariance = Annotated[
    float | None,
    flag(METHOD, "Rebuild from the fewest components with this share of the variance."),
]
PatchSize = Annotated[int, flag(METHOD, "The side of a patch in mode patch.")]
Model = Annotated[Path | None, flag(METHOD, "Use this stored PCA, from imgpca fit.")]
Workers = Annotated[int | None, flag(METHOD, "Threads to use.", show_default="one for each core")]
Scheduler = Annotated[
    str | None,
    flag(METHOD, "Send the files to the Dask cluster at this address.", metavar="ADDRESS"),
]
Together = Annotated[bool, flag(INPUT, "Take each folder as one set.", "--together")]
Axes = Annotated[str | None, flag(INPUT, f"What a file's axes are: {', '.join(AXES)}.")]
Alpha = Annotated[
    bool | None,
    flag(INPUT, "Whether the last channel is opacity.", show_default="as the file says"),
]
Nodata = Annotated[float | None, flag(INPUT, "The value that marks a missing pixel.")]
Peak = Annotated[
    float | None,
    flag(INPUT, "The peak of PSNR.", show_default="255 for 8 bits, else the largest value"),
]
MaxPixels = Annotated[int, flag(INPUT, "Refuse a file with more pixels, over all its frames.")]
StripMetadata = Annotated[
    bool,
    flag(OUTPUT, "Drop EXIF with its GPS position, XMP, IPTC and comments.", "--strip-metadata"),
]
Format = Annotated[str | None, flag(OUTPUT, "Write this format, such as png or tif.")]
Figure = Annotated[bool, flag(OUTPUT, "Draw before/after figures into OUT-figures.", "--figure")]
Overwrite = Annotated[bool, flag(OUTPUT, "Replace outputs that exist.", "--overwrite")]
Report = Annotated[Path | None, flag(OUTPUT, "Also write a .html, .csv or .json report.")]
Json = Annotated[bool, flag(OUTPUT, "Print one JSON object for each input.", "--json")]
Quiet = Annotated[bool, flag(OUTPUT, "Print errors only.", "--quiet", "-q")]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if not match:
        raise OptionError(f"max_bytes={text!r} is no size; write it like 9000, 200kB or 1.5MiB")
    power = " kmg".index(match[2] or " ")
    unit: int = (1024 if match[3] else 1000) ** power
    return round(float(match[1]) * unit)
