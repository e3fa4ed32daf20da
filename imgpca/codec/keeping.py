"""Store a section as the files that it was read from, where they cannot be beaten."""

import math
import zlib
from collections.abc import Sequence
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np

from imgpca.codec.format.header import KEPT_FILES, header_chunks
from imgpca.codec.format.index import Draft, Span
from imgpca.codec.format.kept_files import FORMATS, open_kept, part_of
from imgpca.codec.outcome import Compressed, Written
from imgpca.codec.section import Section, members_payload
from imgpca.codec.under_noise.gauge import NoiseGauge
from imgpca.errors import FormatError
from imgpca.locations import Location, read_bytes
from imgpca.notes import Note
from imgpca.options import CompressOptions
from imgpca.pipeline.grid import Grid
from imgpca.pipeline.metrics import Comparison

KEPT_AS_IT_IS = Note(
    "source-kept",
    "compressing again would gain little, so the .ipca file holds the input file unchanged",
)
KEPT_WHOLE = Note(
    "source-kept", "the input file holds more than a picture, so the .ipca file holds it unchanged"
)


class Originals(NamedTuple):
    """The files that the sections were read from, and their `size` in bytes; 0 if it is unknown.

    Those that `may_be_kept` hold no secrets.
    """

    files: Sequence[Location] = ()
    size: int = 0
    may_be_kept: bool = True

    def are_no_larger_than(self, size: float) -> bool:
        return 0 < self.size <= size


def needs_own_files(sections: Sequence[Section], options: CompressOptions) -> bool:
    """Whether no loss is wanted of photos with more than is read of them, such as a gain map."""
    stated = [member.metadata for section in sections for member in section.source.members]
    is_lossless = options.max_error == 0 and options.mode == CompressOptions.mode
    are_photos = all(metadata.format in FORMATS for metadata in stated)
    return is_lossless and are_photos and any(metadata.omitted for metadata in stated)


def keep_files(
    sections: Sequence[Section], originals: Originals, parts: BinaryIO, reason: Note
) -> list[Written] | None:
    """The sections as their files are, if each of those decodes to just one frame."""
    counts = [section.source.spec.nyxc[0] for section in sections]
    if not originals.may_be_kept or len(originals.files) != sum(counts):
        return None
    files = iter(originals.files)
    written = []
    for section, count in zip(sections, counts, strict=True):
        kept = _keep_section(section, list(islice(files, count)), parts, reason)
        if kept is None:
            return None
        written.append(kept)
        section.source.release()
    return written


def _keep_section(
    section: Section, files: Sequence[Location], parts: BinaryIO, reason: Note
) -> Written | None:
    source = section.source
    spec = source.spec
    frames, height, width, _ = spec.nyxc
    is_in_set = frames > 1 or bool(section.members[0].name)
    grid = Grid.cut(spec.nyxc, (1, height, width))
    spans = []
    for chunk, location in zip(grid, files, strict=True):
        content = read_bytes(location)
        wanted = source.block(chunk.core)
        try:
            kept = open_kept(content, wanted.shape, spec.dtype)
        except FormatError:
            return None
        if not np.array_equal(kept.whole().to_block(), wanted):
            return None
        data = part_of(content).to_bytes()
        spans.append(Span(parts.tell(), parts.write(data), zlib.crc32(data)))
    members = members_payload(section, grid) if is_in_set else b""
    about = header_chunks(spec, KEPT_FILES, grid, rmse=0)
    draft = Draft(about, members, [1] * frames, spans, False, parts)
    result = Compressed(
        size=draft.size(indexed=is_in_set),
        mode=KEPT_FILES,
        spectrum=None,
        quality=Comparison(math.inf, ssim=1.0, rmse=0.0, mse=0.0, max_error=0.0, peak=255.0),
        mean_shift=0.0,
        gauge=NoiseGauge(np.zeros((2, 0)), None),
        decoded=None,
        remarks=[reason],
        minds_noise=False,
    )
    return Written(draft, result)
