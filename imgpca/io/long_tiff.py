"""Read and write a TIFF stack that is too long to hold."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from imgpca.image.picture import Metadata
from imgpca.image.reel import Reel, is_long
from imgpca.image.spec import ORDER, resolve_axes
from imgpca.image.stack import Stack, as_stack
from imgpca.io.capabilities import fit
from imgpca.io.formats import READ_FAILURE, explained, format_of_content
from imgpca.io.section import Section
from imgpca.options import ImageOptions
from imgpca.runtime.atomic import atomic_file

if TYPE_CHECKING:
    from imgpca.io.tiff.reader import TiffSection


class LongTiff(NamedTuple):
    reel: Reel
    metadata: Metadata


@contextmanager
def open_long_tiff(path: Path, options: ImageOptions) -> Iterator[LongTiff | None]:
    """None unless the file is one long stack, and the options take its frames as frames."""
    with ExitStack() as opened:
        long = None
        if format_of_content(path) == "TIFF":
            from imgpca.io.tiff.reader import open_tiff

            with explained(*READ_FAILURE):
                section, *others = opened.enter_context(open_tiff(path, options.max_pixels))
                if not others and is_long(section.shape):
                    long = _as_reel(section, options)
        yield long


def _as_reel(section: "TiffSection", options: ImageOptions) -> LongTiff | None:
    axes = section.axes
    shape = tuple(section.shape[ORDER.index(axis)] for axis in axes)
    if resolve_axes(shape, axes, options) != axes:
        return None
    as_frames = ImageOptions(alpha=options.alpha, nodata=options.nodata)

    def read(numbers: Sequence[int]) -> Stack:
        with explained(*READ_FAILURE):
            return replace(as_stack(section.chosen_frames(numbers), as_frames), axes=axes)

    return LongTiff(Reel((section.shape[0], *read([0]).pixels.shape[1:]), read), section.metadata)


def save_runs(path: Path, frames: int, runs: Iterable[Stack], metadata: Metadata) -> list[str]:
    """As `save`, for a TIFF. Values are kept to its white."""
    from imgpca.io.tiff.writer import FrameRuns, write_tiff

    rest = (run.clipped(metadata.max_value) for run in runs)
    first = next(rest)
    fitted, notes = fit(Section(first, metadata), "TIFF")
    nbytes = first.nbytes // len(first.pixels) * frames
    with (
        explained("the TIFF file cannot be written", "choose another format"),
        atomic_file(path) as file,
    ):
        notes += write_tiff(
            file, [FrameRuns(frames, nbytes, chain([first], rest), fitted.metadata)]
        )
    return list(dict.fromkeys(notes))
