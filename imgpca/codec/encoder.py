"""From pixels and a target to the bytes of a file."""

import math
from collections.abc import Sequence

import numpy as np

from imgpca.codec import container, exact, header, members, top_k_decoder
from imgpca.codec.header import Header
from imgpca.codec.members import Member
from imgpca.codec.rate import search_step
from imgpca.codec.top_k_decoder import Factors
from imgpca.codec.top_k_encoder import Quantiser, write_factors
from imgpca.errors import InputError, OptionError
from imgpca.metrics import mean_squared_error, psnr_of
from imgpca.models.fitting import Spectrum, describe, fit_top_k, fit_windows, rebuild, windows_for
from imgpca.options import CompressOptions
from imgpca.vectorize.stack import Stack

TOP_K_LOSS_DB = 0.095
PSNR_TOLERANCE_DB = 0.1
SIZE_TOLERANCE_DB = 0.25  # 3% of the bytes
DEFAULT_ERROR_SHARE = 0.01


def encode(
    stack: Stack, mode: str, options: CompressOptions, peak: float, sources: Sequence[Member]
) -> tuple[bytes, Spectrum]:
    if stack.pixels.size > header.MAX_VALUES:
        raise InputError(
            f"{stack.pixels.size} values are over the limit of {header.MAX_VALUES} for one file; "
            "compress the input in parts"
        )
    return _Encoding(stack, mode, options, peak, sources).run()


class _Encoding:
    def __init__(
        self,
        stack: Stack,
        mode: str,
        options: CompressOptions,
        peak: float,
        sources: Sequence[Member],
    ) -> None:
        self.stack, self.options, self.peak = stack, options, peak
        self.windows = windows_for(mode, stack.pixels.shape, options, overlap=False)
        self.k: int | None = None  # without a k, the step decides how many components pay
        if options.top_k:
            self.fit, self.k = fit_top_k(stack, self.windows, options)
        else:
            self.fit = fit_windows(stack.filled, stack.missing, self.windows, options.workers)
        self.quantiser = Quantiser(stack.filled, self.windows, self.fit, options.workers)
        head = Header(
            codec=header.TOP_K_CODEC,
            mode=mode,
            dtype=stack.pixels.dtype,
            axes=stack.axes,
            shape=stack.pixels.shape,
            alpha=stack.alpha is not None,
            colour=stack.colour,
            nodata=stack.nodata,
        )
        self.chunks = {header.TAG: head.to_bytes(), **exact.write_exact(stack)}
        if sources:
            self.chunks[members.TAG] = members.write_members(sources)

    def run(self) -> tuple[bytes, Spectrum]:
        factors = self._quantise(self._choose_step())
        return self._pack(factors), describe(self.fit, len(factors.scores), self.windows)

    def _choose_step(self) -> float:
        options, finest = self.options, self.quantiser.finest_step
        if options.max_bytes is not None:
            return self._step_for_size(options.max_bytes)
        if options.ratio is not None:
            return self._step_for_size(int(self.stack.nbytes / options.ratio))
        if self.k is not None:
            return self._step_for_error(self._top_k_error(self.k), 0.05) or finest
        if options.psnr is None:
            return self._step_for_error(self._default_error(), PSNR_TOLERANCE_DB) or finest
        step = self._step_for_error(self.peak**2 / 10 ** (options.psnr / 10), PSNR_TOLERANCE_DB)
        if step is None:
            best = math.floor(psnr_of(self._error(finest), self.peak))
            raise OptionError(f"psnr={options.psnr:g} cannot be reached; ask for at most {best}")
        return step

    def _top_k_error(self, k: int) -> float:
        """The error of the unquantised reconstruction, and the little that quantising may add."""
        stack = self.stack
        exact_pixels = rebuild(
            stack.filled,
            self.windows,
            self.fit,
            np.ones(k),
            stack.pixels.dtype,
            self.options.workers,
        )
        error = mean_squared_error(
            stack.pixels, stack.with_pixels(exact_pixels).pixels, stack.missing
        )
        return float(error * 10 ** (TOP_K_LOSS_DB / 10))

    def _default_error(self) -> float:
        """An RMS error of 1% of the range that the data uses, which a few hot pixels do not set."""
        values = self.stack.filled.flat[:: self.stack.pixels.size // 2**20 | 1].astype(float)
        used = float(np.ptp(np.quantile(values, [0.001, 0.999]))) or self.quantiser.spread
        return (DEFAULT_ERROR_SHARE * used) ** 2

    def _step_for_error(self, allowed: float, tolerance: float) -> float | None:
        def slack(step: float) -> float:
            error = self._error(step)
            if not error or not allowed:
                return -math.inf if error else math.inf
            return 10 * math.log10(allowed / error)

        guess = math.sqrt(12 * allowed) * (1 if self.k is None else 0.3) or 0.2
        steps = self.quantiser.finest_step, self.quantiser.coarsest_step
        return search_step(slack, guess, *steps, tolerance)

    def _step_for_size(self, allowed: int) -> float:
        def size(step: float) -> int:
            return len(self._pack(self._quantise(step)))

        coarsest, finest = self.quantiser.coarsest_step, self.quantiser.finest_step
        if self.stack.pixels.dtype.kind != "f":
            finest = max(finest, 0.1)  # whole numbers are exact by then
        step = search_step(
            lambda step: 20 * math.log10(max(allowed, 1) / size(step)),
            self.quantiser.spread / 16,
            coarsest,
            finest,
            SIZE_TOLERANCE_DB,
        )
        if step is None:
            least = size(coarsest)
            raise OptionError(
                f"{allowed} bytes cannot be reached; the smallest file takes {least} bytes, a "
                f"ratio of {math.floor(self.stack.nbytes / least * 100) / 100}"
            )
        return step

    def _quantise(self, step: float) -> Factors:
        k = self.quantiser.worthwhile_components(step) if self.k is None else self.k
        return self.quantiser.quantise(step, k)

    def _error(self, step: float) -> float:
        stack = self.stack
        pixels = self._quantise(step).to_pixels(stack.pixels.dtype, self.options.workers)
        return mean_squared_error(stack.pixels, stack.with_pixels(pixels).pixels, stack.missing)

    def _pack(self, factors: Factors) -> bytes:
        return container.pack({**self.chunks, top_k_decoder.TAG: write_factors(factors)})
