"""One PCA of any number of images, which are seen one at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from imgpca.arrays import Array, Mask
from imgpca.errors import InputError, OptionError
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.models.fitting import available_components, fullest_samples, windows_for
from imgpca.options import JobOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.streaming import StreamedFit

MAX_SAMPLE_VALUES = 2**22


class Part(NamedTuple):
    """One image or stack of a series. `group` is its sub-folder, or a label like one."""

    stack: Stack
    name: str
    group: str = ""


class SeriesFit(NamedTuple):
    mode: str
    sample_shape: tuple[int, int, int]
    fit: Decomposition


def fit_series(parts: Iterable[Part], options: JobOptions, standardize: bool = False) -> SeriesFit:
    """Fit to the tiled windows of every part, leaving out those with gaps where others serve."""
    rest = iter(parts)
    leading = list(islice(rest, 2))
    if not leading:
        raise InputError("there are no images to fit; pass at least one")
    first_name, shape = leading[0].name, leading[0].stack.pixels.shape
    shape = (shape[0] + len(leading) - 1, *shape[1:])
    mode = textbook_mode(options.mode, shape)
    first = windows_for(mode, shape, JobOptions(patch_size=options.patch_size), overlap=False)
    _check_width(first, mode, options.k)
    streamed = StreamedFit(first.n_features, options.k, standardize, options.workers)
    for stack, name, _ in chain(_drained(leading), rest):
        windows = Windows.for_mode(mode, stack.pixels.shape, options.patch_size)
        if windows.sample_shape != first.sample_shape:
            remedy = "use mode 'patch'" if windows.shape[3] == shape[3] else "fit them apart"
            raise InputError(
                f"in mode '{mode}' {first_name} gives samples of {in_words(first.sample_shape)} "
                f"but {name} of {in_words(windows.sample_shape)}; make them equal, or {remedy}"
            )
        add_windows(streamed, stack.filled, stack.missing, windows)
    if streamed.count < 2:
        raise InputError(
            f"mode '{mode}' finds {streamed.count} valid sample(s), but a PCA needs two; give "
            "more or larger images"
        )
    fit = streamed.decompose()
    if not fit.total_variance:
        raise InputError("all samples are equal, so there are no components; give other images")
    return SeriesFit(mode, first.sample_shape, fit.top(available_components(fit)))


def in_words(sample_shape: tuple[int, int, int]) -> str:
    return "{1}x{0} with {2} channel(s)".format(*sample_shape)


def _drained(parts: list[Part]) -> Iterator[Part]:
    """Let go of each part as it is used, since it may be a large image."""
    while parts:
        yield parts.pop(0)


def _check_width(windows: Windows, mode: str, k: int | None) -> None:
    if windows.n_features > MAX_SAMPLE_VALUES:
        raise InputError(
            f"in mode '{mode}' a sample would hold {windows.n_features:,} values, over the limit "
            f"of {MAX_SAMPLE_VALUES:,}; use mode 'patch' or smaller images"
        )
    if k is not None and k > windows.n_features:
        raise OptionError(
            f"k={k} is out of range: in mode '{mode}' a sample has {windows.n_features} values; "
            "lower it"
        )


def add_windows(
    streamed: StreamedFit, pixels: Array, missing: Mask | None, windows: Windows
) -> None:
    chosen = None
    if missing is not None:
        chosen = fullest_samples(missing, windows)
        if chosen is None:
            return
    for block in windows.blocks():
        samples = windows.gather(pixels, block)
        streamed.add(samples if chosen is None else samples[chosen[block.samples]])
