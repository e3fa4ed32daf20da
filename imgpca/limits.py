"""The most pixels that a file may hold, so that a small file cannot ask for all the memory."""

from collections.abc import Iterable, Sequence

from imgpca.errors import ImgpcaError, InputError

MAX_PIXELS = 2_000_000_000
CHANNELS_IN_A_PIXEL = 4


def count_pixels(shape_nyxc: Sequence[int]) -> int:
    """The pixels of all frames. More than four channels count once for every four."""
    frames, height, width, channels = map(int, shape_nyxc)
    return frames * height * width * -(-channels // CHANNELS_IN_A_PIXEL)


def check_pixels(
    shape_nyxc: Sequence[int], max_pixels: int, error: type[ImgpcaError] = InputError
) -> None:
    """Refuse a shape, as a header states it, that is over the limit.

    >>> check_pixels((2, 10, 10, 5), 399)
    Traceback (most recent call last):
    imgpca.errors.InputError: the file holds 400 pixels, over the limit of 399; if it is sound, \
raise the limit with --max-pixels (max_pixels in Python)
    """
    if (count := count_pixels(shape_nyxc)) > max_pixels:
        raise error(
            f"the file holds {count:,} pixels, over the limit of {max_pixels:,}; if it is sound, "
            "raise the limit with --max-pixels (max_pixels in Python)"
        )


def check_total_pixels(shapes_nyxc: Iterable[Sequence[int]], max_pixels: int) -> None:
    """Refuse a file whose sections together are over the limit."""
    check_pixels((sum(map(count_pixels, shapes_nyxc)), 1, 1, 1), max_pixels)
