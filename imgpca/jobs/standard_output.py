"""What `compress` does for a TIFF, FITS or JPEG XL file, whose own lossless coder stores it."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from imgpca import __version__, limits
from imgpca.codec.format.header import KEPT_FILES
from imgpca.codec.keeping import Originals
from imgpca.codec.layout import SectionLayout
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.codec.outcome import Compressed, gauge_of, standing_remarks
from imgpca.codec.section import Section
from imgpca.codec.targets import Exact, Target, UnderNoise, choose_standard_target
from imgpca.codec.under_noise.gauge import pick_errors
from imgpca.codec.under_noise.tolerance import noise_sample
from imgpca.errors import InputError
from imgpca.image.source import Sink, Source
from imgpca.image.stack import Stack
from imgpca.io.capabilities import needs_developing
from imgpca.io.registry import JPEG, JPEG_XL, companions_of, format_of_content
from imgpca.io.saving import save
from imgpca.io.sidecars import sidecars_for
from imgpca.io.tiff_pages import in_own_axes
from imgpca.jobs.outputs import Output
from imgpca.locations import Location, read_bytes, scratch_folder, writing
from imgpca.notes import Note
from imgpca.options import CompressOptions
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.metrics import compare_sources, mean_change, peak_of
from imgpca.pipeline.run import run

ROUNDING_SHARE = 0.5  # of the time that is left
ROUNDED_BEFORE = Note(
    "rounded-before",
    "the values were already rounded to their noise, so they are not rounded again",
)
COPIED = Note("source-kept", "compressing again would gain little, so the input file is copied")
JPEG_KEPT = Note(
    "source-kept", "the JPEG is packed without loss, and can be restored byte for byte"
)


def require_standard(output: Output, sources: Sequence[Source], options: CompressOptions) -> None:
    """Refuse before the work what the file could not promise, or could not hold exactly."""
    format = output.format
    capabilities = format.load().CAPABILITIES
    for source in sources:
        choose_standard_target(Section(source), options, format.name)
        if needs_developing(source, capabilities):
            raise InputError(f"{format.name} cannot hold a camera's raw values; write .ipca")
        is_premultiplied = source.metadata.premultiplied and source.spec.alpha
        if is_premultiplied and "premultiplied" not in capabilities.fields:
            raise InputError(f"{format.name} cannot hold premultiplied alpha; write a TIFF")
    output.require_savable(sources)


def compress_to_standard(
    output: Output, sections: Sequence[Section], options: CompressOptions, originals: Originals
) -> list[Compressed]:
    """Write the file. Its coder is lossless, so the rounded values are those that it holds."""
    path = Path(output.target)
    original = _untouched_file(originals, options, path)
    if original is not None and _pack_jpeg(original, output):
        (section,) = sections
        _, lost = sidecars_for(section.source, output.format, has_path=True)
        result = _measured(section, Exact(options, (JPEG_KEPT, *lost)), section.source)
        return [replace(result, size=path.stat().st_size, mode=KEPT_FILES)]

    results = [_rounded(section, options, output) for section in sections]
    stored = [in_own_axes(result.decoded) for result in results if result.decoded]
    notes = save(path, stored, output.format, replaceable=output.replaceable, effort=options.effort)
    is_no_gain = originals.are_no_larger_than(path.stat().st_size)
    if original is not None and is_no_gain and format_of_content(original) == output.format:
        results = [_measured(section, Exact(options), section.source) for section in sections]
        just_written = [companion.name for companion in companions_of(path).values()]
        copy = output._replace(replaceable=just_written)
        notes = [COPIED, *copy.save([section.source for section in sections], original).notes]
    if len(sections[0].members) > 1:
        template = "{} cannot hold the names and metadata of the single files"
        notes.append(Note("no-members", template, output.format.name))
    size = path.stat().st_size
    return [replace(own, size=size, remarks=[*own.remarks, *notes]) for own in results]


def _untouched_file(originals: Originals, options: CompressOptions, out: Path) -> Location | None:
    """The input's one file, if no option asks for other contents, and the output is not it."""
    is_changed = options.denoise or options.input.nodata is not None
    if is_changed or not originals.may_be_kept or len(originals.files) != 1:
        return None
    (file,) = originals.files
    is_replaced = isinstance(file, Path) and out.exists() and out.samefile(file)
    return None if is_replaced else file


def _pack_jpeg(original: Location, output: Output) -> bool:
    """Write a JPEG's own coefficients as JPEG XL, and say whether that could be done."""
    if output.format is not JPEG_XL or format_of_content(original) is not JPEG:
        return False
    packed = JPEG_XL.load().packed_jpeg(read_bytes(original))
    if packed is None:
        return False
    with writing(output.target) as file:
        file.write(packed)
    return True


def _rounded(section: Section, options: CompressOptions, output: Output) -> Compressed:
    source = section.source
    target = choose_standard_target(section, options, output.format.name)
    if not isinstance(target, UnderNoise):
        return _measured(section, target, source)
    history = source.metadata.history
    if history and history[-1].endswith(_seal(source, target)):
        return _measured(section, Exact(options, (ROUNDED_BEFORE,)), source)

    target = target.for_section(section)
    chunks = SectionLayout.of(source, options, keeps_noise=True, is_lossy=False).chunks
    sink = Sink(source, scratch_folder(output.target))
    run(partial(_round_chunk, target), chunks, source, sink, ROUNDING_SHARE)
    result = _measured(section, target, sink)
    if not result.is_lossy:
        return result
    error = f"RMS error {result.quality.rmse:.4g}"
    line = f"stored with loss by imgpca {__version__}: {error}, {_seal(sink, target)}"
    return replace(result, decoded=sink.with_(replace(source.metadata, history=(*history, line))))


def _round_chunk(target: UnderNoise, chunk: GridChunk, stack: Stack) -> tuple[Stack, None]:
    return replace(stack, pixels=target.rounded(stack)), None


def _seal(source: Source, target: UnderNoise) -> str:
    """The end of a line of history. It shows whether the values are still those that it is of."""
    checksum = 0
    for chunk in Grid.bands(source.spec.nyxc, limits.CHUNK_VALUES):
        block = source.block(chunk.core)
        values = np.ascontiguousarray(block, block.dtype.newbyteorder("<"))
        checksum = zlib.crc32(values.data, checksum)
    return f"rounded to {target.share:g} of the noise, CRC {checksum:08x}"


def _measured(section: Section, target: Target, stored: Source) -> Compressed:
    """The figures of a section whose file holds these values, but for the size."""
    source = section.source
    quality = compare_sources(source, stored, peak_of(source, target.options.peak))
    is_lossy = bool(quality.max_error)
    picks = pick_errors(noise_sample(source), noise_sample(stored))
    return Compressed(
        size=0,
        mode=PIXEL,
        spectrum=None,
        quality=quality,
        mean_shift=mean_change(source, stored) if is_lossy else 0.0,
        gauge=gauge_of(section, target, picks, is_lossy),
        decoded=stored,
        remarks=standing_remarks(section, target, is_lossy),
        minds_noise=False,
    )
