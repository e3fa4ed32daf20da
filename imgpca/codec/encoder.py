"""From a coder's attempt to a chunk's finished parts, which are decoded, tested and mended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask, block_sums, either
from imgpca.codec.coders import Coders, looks_drawn
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.format.container import CELLS, KEPT, LOWS, Chunk, Part, joined
from imgpca.codec.format.decoder import decode_values
from imgpca.codec.format.header import LOSS_BYTES
from imgpca.codec.format.side_chunks import (
    CELL,
    finished,
    with_exact_cells,
    write_alpha_and_mask,
    write_kept,
)
from imgpca.codec.format.tiles import cells_of
from imgpca.codec.lossless.pixel_encoder import PIXEL, PixelCoder
from imgpca.codec.rate import Attempt
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.models.fitting import Spectrum
from imgpca.noise.codes import find_codes
from imgpca.pipeline.metrics import check_magnitude
from imgpca.runtime.caching import cached_property
from imgpca.runtime.threads import ordered_map

MAX_FLAT_SHARE = 0.1  # of the bytes that are allowed
REFINEMENTS = np.geomspace(1.1, 64, 48)  # the factors by which an error may be made smaller
REFINEMENT_MARGIN = 1.3
MAX_ROUNDS = 4  # of coding finer
WORTHWHILE_SIZE = 0.93  # of the mended parts, that a finer coding must promise to reach
LOSSLESS_GLANCE_VALUES = 2**15
GLANCE_SIDE = 40
# A glance overrates the lossless size, since the coder has no time to learn.
GLANCE_FACTOR = 1.5
GLANCE_BITS = 0.5  # for each value


class Encoded(NamedTuple):
    """A chunk's parts, and the `pixels` that they decode to."""

    mode: str
    parts: Sequence[Part]
    pixels: Array
    spectrum: Spectrum | None
    has_codes: bool = False

    @property
    def size(self) -> int:
        return sum(len(part.to_bytes()) for part in self.parts)


@dataclass(frozen=True, eq=False)
class ChunkEncoder:
    """Encodes one chunk, which is written in the parts that its `cuts` give.

    The `stack`'s gaps and codes are stored as they are, beside what the coder makes of the rest.
    """

    stack: Stack
    cuts: tuple[Region, ...]
    coders: Coders

    def with_codes(self, is_picture: bool = False) -> "ChunkEncoder":
        """The encoder that keeps the codes which `find_codes` finds."""
        stack = with_codes(self.stack, is_picture)
        return self if stack is self.stack else replace(self, stack=stack)

    def lossy_input(self, spot_weight: float = 0.0) -> EncoderInput:
        """The stack for lossy coding, which keeps its range and its flat areas."""
        source = EncoderInput(
            self.stack, self.cuts, clamps=True, restore_flat_areas=True, spot_weight=spot_weight
        )
        check_magnitude(source.magnitude)
        return source

    @cached_property
    def exact(self) -> Encoded:
        stack = self.stack if self.stack.codes is None else replace(self.stack, codes=None)
        source = EncoderInput(stack, self.cuts)
        return self.finish(source, self.coders.exactly(source))

    def within_size(self, room: int) -> Encoded:
        """What is stored exactly gets its bytes first, and flat areas too if they take few."""
        source = self.lossy_input()
        room -= sum(len(joined(chunks)) for chunks in (*self._alpha_and_mask, *self._gaps))
        flat_cells = [source.flat.within(cut) for cut in self.cuts] if source.flat else []
        flat_size = len(joined(cells.to_chunk() for cells in flat_cells if cells.marked.any()))
        if flat_size > MAX_FLAT_SHARE * room:
            source = replace(source, restore_flat_areas=False)
        else:
            room -= flat_size
        if source.bounds:
            room -= len(joined([source.bounds.to_chunk()])) * len(self.cuts)
        return self.finish(source, self.coders.within_size(source, room))

    def passing_test(
        self,
        source: EncoderInput,
        attempt: Callable[[float], Attempt | None],
        test: Callable[[Array], Floats],
    ) -> Encoded:
        """An attempt that passes a test of `local_errors` in every cell.

        The cells that fail are stored exactly. Where that costs more, all is coded finer first:
        `attempt` takes the factor by which its RMS error is to be smaller than the target's, and
        gives None if only exact values will do.
        """
        best: Encoded | None = None
        refinement = 1.0
        for _ in range(MAX_ROUNDS):
            tried = attempt(refinement)
            if tried is None:
                return _smaller(best, self.exact)
            encoded = self.finish(source, tried)
            excess = test(encoded.pixels)
            failing = ~(excess <= 1)  # NaN fails too
            if not failing.any():
                return _smaller(best, encoded)
            failed_size = encoded.size
            encoded = self._mended(source, encoded, failing)
            factor, estimated_size = _best_refinement(excess, failed_size, encoded)
            best = _smaller(best, encoded)
            if estimated_size > WORTHWHILE_SIZE * best.size:
                break
            refinement *= factor
        assert best is not None
        return best

    def or_exact(self, lossy: Encoded, room: int = 0) -> Encoded:
        """The exact parts instead, if they are no larger or fit the `room`."""
        room = max(room, lossy.size + LOSS_BYTES)
        is_worth_trying = self.coders.is_auto and self._lossless_may_fit(lossy, room)
        if is_worth_trying and self.exact.size <= room:
            return self.exact._replace(has_codes=lossy.has_codes)
        return lossy

    def finish(self, source: EncoderInput, attempt: Attempt) -> Encoded:
        """Add to each part what is exact, and its bounds and flat areas if they change anything."""
        dtype = source.pixels.dtype
        channels = source.pixels.shape[3]
        parts = attempt.parts
        alpha_and_mask = self._alpha_and_mask
        has_kept_values = any(KEPT in part.side_chunks for part in parts)
        lacks_gaps = source.stack.missing is not None and not has_kept_values
        gaps = self._gaps if lacks_gaps else [[]] * len(parts)
        pixels = np.empty(source.pixels.shape, dtype.newbyteorder("="))

        def finish_part(number: int) -> Part:
            region = self.cuts[number]
            part = parts[number].with_side_chunks(*alpha_and_mask[number], *gaps[number])
            shape = *region.shape, channels
            values = decode_values(part, shape, dtype, self.coders.options.model)
            part = part.with_side_chunks(*_bounds_and_flat_areas(source, region, values))
            pixels[region] = finished(values, source.stack.nodata, part.side_chunks).pixels
            return part

        finished_parts = list(ordered_map(finish_part, range(len(parts))))
        has_codes = source.stack.codes is not None
        encoded = Encoded(attempt.mode, finished_parts, pixels, attempt.spectrum, has_codes)
        vanished = _vanished_cells(source.stack, pixels)
        return encoded if vanished is None else self._mended(source, encoded, vanished)

    def _mended(self, source: EncoderInput, encoded: Encoded, cells: Mask) -> Encoded:
        """With these cells exact. It takes over the `encoded` pixels, and changes them in place."""

        def mend_part(number: int) -> Part:
            region = self.cuts[number]
            part = encoded.parts[number]
            own_cells = cells[cells_of(region, CELL)]
            if own_cells.any():
                part = with_exact_cells(part, source.pixels[region], own_cells)
                # Finishing again changes no other value, so the coder's chunk need not be decoded.
                finished(encoded.pixels[region], source.stack.nodata, part.side_chunks)
            return part

        return encoded._replace(parts=list(ordered_map(mend_part, range(len(self.cuts)))))

    @cached_property
    def _alpha_and_mask(self) -> list[list[Chunk]]:
        return list(ordered_map(lambda cut: write_alpha_and_mask(self.stack.crop(cut)), self.cuts))

    @cached_property
    def _gaps(self) -> list[list[Chunk]]:
        def write(cut: Region) -> list[Chunk]:
            crop = self.stack.crop(cut)
            return [] if crop.missing is None else [write_kept(crop.pixels, crop.missing)]

        return list(ordered_map(write, self.cuts))

    def _lossless_may_fit(self, lossy: Encoded, room: int) -> bool:
        """Lossless coding is the slower, so a small sample first tells whether it has a chance."""
        source = EncoderInput(self.stack)
        side_chunks = [part.side_chunks for part in lossy.parts]
        tags = KEPT, LOWS, CELLS
        verbatim = sum(len(chunks.get(tag, b"")) for chunks in side_chunks for tag in tags)
        if lossy.mode == PIXEL or verbatim > lossy.size / 4 or looks_drawn(source):
            return True
        crops = source.sample(LOSSLESS_GLANCE_VALUES).pixels
        glance = EncoderInput(Stack(crops[:, :GLANCE_SIDE, :GLANCE_SIDE]))
        glance_bits = 8 * PixelCoder(glance, "normal").lossless().size / glance.pixels.size
        most_bits = GLANCE_FACTOR * 8 * room / source.pixels.size + GLANCE_BITS
        return glance_bits < most_bits


def with_codes(stack: Stack, is_picture: bool = False) -> Stack:
    codes = find_codes(stack, is_picture)
    return stack if codes is None else replace(stack, codes=either(codes, stack.codes))


def _vanished_cells(stack: Stack, decoded: Array) -> Mask | None:
    """The cells in which a value has come to lie among those that the file declares missing."""
    if stack.gaps is None:
        return None
    vanished = stack.gaps.find(decoded) & ~stack.gaps.find(stack.pixels)
    if not vanished.any():
        return None
    return block_sums(vanished, (1, CELL, CELL)) > 0


def _smaller(best: Encoded | None, other: Encoded) -> Encoded:
    return other if best is None or other.size < best.size else best


def _bounds_and_flat_areas(source: EncoderInput, region: Region, values: Array) -> list[Chunk]:
    """The chunks for those of the two that would change these decoded values."""
    trial = values.copy() if source.clamps else values
    chunks = []
    if source.bounds and source.bounds.clamp(trial):
        chunks.append(source.bounds.to_chunk())
    if source.flat:
        flat_cells = source.flat.within(region)
        if flat_cells.paint(trial):
            chunks.append(flat_cells.to_chunk())
    return chunks


def _best_refinement(excess: Floats, failed_size: int, mended: Encoded) -> tuple[float, float]:
    """The factor on the error that promises the fewest bytes, and that size.

    Half the error takes one more bit for each value, or at low rates twice the bytes.
    """
    failing = np.sort(excess[excess > 1])
    # The tests leave leeway for chance, so a finer coding is to do more than just pass.
    passing = np.searchsorted(failing, REFINEMENTS / REFINEMENT_MARGIN)
    still_failing = 1 - passing / max(len(failing), 1)
    more_bytes = mended.pixels.size * np.log2(REFINEMENTS) / 8
    finer_sizes = np.minimum(failed_size * REFINEMENTS, failed_size + more_bytes)
    sizes = finer_sizes + still_failing * (mended.size - failed_size)
    best = sizes.argmin()
    return float(REFINEMENTS[best]), float(sizes[best])
