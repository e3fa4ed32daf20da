"""How much is held in memory, and the limit that keeps a small file from asking for all of it."""

from collections.abc import Sequence

from imgpca.errors import ImgpcaError, InputError
from imgpca.notes import Option, Sentence

MAX_PIXELS = 2_000_000_000
CHANNELS_IN_A_PIXEL = 4

HELD_BYTES = 96 * 2**20  # a smaller image is read once and kept; a larger one streams
CHUNK_VALUES = 2**23  # in a chunk, and in the sample that a plan is made from
CHUNK_SIDE = 1152  # of what the denoiser holds as floats
WORK_BYTES = 48  # that the denoiser needs for each value of a chunk
PAIR_BYTES = 320 * 2**20  # up to which two chunks are denoised at once
CACHE_BYTES = 64 * 2**20  # of decoded strips, tiles or parts that the next chunk may need too
BATCH_VALUES = 2**20  # of the samples that are cut from a chunk at once
SMALL_FILE_PIXELS = 2**20  # up to about one tile, files go side by side on the threads

# A PCA of samples that arrive in batches.
PCA_BATCH_VALUES = 2**20  # of samples that wait to be added to a PCA's moments
PCA_EXACT_FEATURES = 4096  # whose scatter matrix takes 128 MiB; wider samples may be sketched
PCA_HELD_VALUES = 2**25  # of wide samples that wait to be added to a sketch
PCA_HELD_ROWS = 2048  # the most such samples

# The codec. These sizes shape a file's bytes, but a decoder reads any.
CODEC_CHUNK_FACTOR = 2  # times CHUNK_VALUES, so that a chunk has tiles for all cores
TILE_AREA = 2**20  # pixels in one frame of a tile
TILE_VALUES = 2**22  # in all frames and channels of a tile
SET_PART_VALUES = 2**16  # in a part of a set, all of which is decoded to get at one image
FAST_SET_PART_VALUES = 2**20  # the same for the fast lossless coder, whose tables take long to make
MIN_FAST_VALUES = 2**15  # below it, the fast lossless coder's tables cost more than they save
MAX_ZARR_PATCHES = 64  # in a Zarr chunk; more would make each read and write slow
DEFERRED_VALUES = 2**22  # up to this many, only the block coder's final attempt is range-coded
COPY_BYTES = 2**20  # of a file that is copied or checksummed in pieces

# Files.
CARRIED_BYTES = 2**30  # of the other data in a file, which goes along with its image
TIFF_TILE_SIDE = 512  # for a page that is too large to hold
TIFF_CODING_BYTES = 2**24  # of tiles that wait for tifffile's threads
TIFF_THREADED_BYTES = 2**20  # a smaller page is decoded before its threads have started
TIFF_CLASSIC_BYTES = 4_000_000_000  # beyond it, BigTIFF; tags and deflate's worst case need room


def count_pixels(shape_nyxc: Sequence[int]) -> int:
    """The pixels of all frames. More than four channels count once for every four."""
    frames, height, width, channels = map(int, shape_nyxc)
    return frames * height * width * -(-channels // CHANNELS_IN_A_PIXEL)


def check_pixels(count: int, max_pixels: int | None, error: type[ImgpcaError] = InputError) -> None:
    """Refuse to hold `count` pixels at once, if that is over the limit.

    >>> check_pixels(count_pixels((2, 10, 10, 5)), 399)
    Traceback (most recent call last):
    imgpca.errors.InputError: the file needs 400 pixels in memory, over the limit of 399; if you \
trust the file, raise the limit with max_pixels
    """
    if max_pixels is not None and count > max_pixels:
        template = (
            "the file needs {:,} pixels in memory, over the limit of {:,}; "
            "if you trust the file, raise "
            "the limit with {}"
        )
        raise error(Sentence(template, count, max_pixels, Option("max_pixels")))
