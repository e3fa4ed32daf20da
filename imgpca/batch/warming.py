"""Fill the cache of kernels from several processes, since numba compiles on one thread.

An exercise is a small job, which needs some kernels with the types that every job gives them.
"""

import math
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import imgpca
from imgpca import limits
from imgpca.arrays import Array
from imgpca.errors import FormatError, ImgpcaError
from imgpca.runtime.kernel_cache import KernelCache, drop_other_versions, writable_folder
from imgpca.runtime.threads import available_cores, thread_budget

FIRST_OF_BLOCK_ENCODER = "imgpca.codec.blocks.search._fill_residuals"

Exercise = Callable[[], None]


def _noisy_waves(side: int = 96) -> Array:
    waves = 128 + 80 * np.sin(np.add.outer(np.arange(side) / 5, np.arange(side) / 9))
    pixels: Array = np.random.default_rng(0).normal(waves, 8).astype(np.uint8)
    return pixels


def _encode_blocks() -> None:
    for dtype in (np.uint8, np.uint16, np.float32):
        imgpca.compress(_noisy_waves().astype(dtype), psnr=30, mode="adaptive")
    imgpca.compress(_noisy_waves().astype(np.uint16), noise_error=0.5, sigma=8, mode="adaptive")


def _decode_blocks() -> None:
    """Of an empty stream, which needs no encoder."""
    from imgpca.codec.blocks.adaptive_decoder import decode_tile_planes
    from imgpca.codec.blocks.tables import built_in_tables

    with suppress(FormatError):
        decode_tile_planes(b"", (1, 1, 4, 4), built_in_tables(), None)


def _denoise_patches() -> None:
    imgpca.denoise_with_report(_noisy_waves(), sigma=8).to_record()


def _code_values() -> None:
    imgpca.compress(_noisy_waves(), max_error=0, mode="pixel")


def _code_few_values() -> None:
    imgpca.compress(_noisy_waves() > 128, max_error=0, mode="pixel")
    imgpca.compress(_noisy_waves() // 16, max_error=0, mode="pixel")


def _code_values_fast() -> None:
    imgpca.compress(
        _noisy_waves(math.isqrt(limits.MIN_FAST_VALUES) + 1), max_error=0, effort="fast"
    )


def _use_one_pca() -> None:
    imgpca.denoise(_noisy_waves(), mode="patch", sigma=8)


def _measure() -> None:
    imgpca.compare(_noisy_waves(), _noisy_waves()[::-1])


# The longest come first, and those whose kernels the block encoder needs at its end.
EXERCISES = (
    _encode_blocks,
    _code_values,
    _decode_blocks,
    _denoise_patches,
    _code_values_fast,
    _code_few_values,
    _use_one_pca,
    _measure,
)
# The decoder is last. The main process compiles it quickly, from the encoder's subroutines.
AFTER_BLOCK_ENCODER = (_code_values, _measure, _decode_blocks)


class WarmCache(NamedTuple):
    folder: Path
    dropped: int  # entries of other versions


def warm_up(workers: int | None) -> WarmCache:
    """Compile every kernel that the cache lacks, and drop what other versions left there."""
    folder = writable_folder()
    if folder is None:
        raise ImgpcaError(
            "there is no safe folder to keep the kernels in; set NUMBA_CACHE_DIR to one of your own"
        )
    dropped = drop_other_versions(folder, kept_days=0)
    count = min(workers or available_cores(), len(EXERCISES))
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        list(pool.map(_work_through, [[exercise] for exercise in EXERCISES]))
    except BrokenExecutor as error:
        raise ImgpcaError(
            "a process that compiles was ended, perhaps for lack of memory; try --workers 1"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)
    return WarmCache(folder, dropped)


@contextmanager
def compiling_ahead(workers: int | None) -> Iterator[None]:
    """While the enclosed work compiles the block encoder, another process compiles what follows."""
    started: list[BaseProcess] = []

    def watch(kernel: str) -> None:
        if kernel == FIRST_OF_BLOCK_ENCODER and not started and writable_folder():
            context = multiprocessing.get_context("spawn")
            process = context.Process(target=_work_ahead, daemon=True)
            with suppress(OSError):
                process.start()
                started.append(process)

    if min(workers or available_cores(), available_cores()) == 1:
        yield
        return
    KernelCache.watchers.append(watch)
    try:
        yield
    finally:
        KernelCache.watchers.remove(watch)
        for process in started:
            process.terminate()
            process.join()


def _work_ahead() -> None:
    with suppress(Exception):  # the work itself will meet the same fault, and report it
        _work_through(AFTER_BLOCK_ENCODER)


def _work_through(exercises: Sequence[Exercise]) -> None:
    """In a process of its own, which leaves all talking to its parent."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    KernelCache.notice_given = True
    with thread_budget(1):
        for exercise in exercises:
            exercise()
