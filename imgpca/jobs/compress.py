"""Compress the sections of an input into `.ipca`, Zarr or a standard file, and report on that."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from imgpca.arrays import Floats
from imgpca.codec.format.header import KEPT_FILES
from imgpca.errors import InputError
from imgpca.image.picture import detached
from imgpca.image.source import Member, Source, are_pages
from imgpca.io.capabilities import omission_notes
from imgpca.io.exif import orientation_of, upright
from imgpca.io.opening import READ_FAILURE, explained
from imgpca.io.registry import PACKED, ZARR, Format, files_of, format_named
from imgpca.io.stripping.metadata import stripped, stripped_metadata
from imgpca.jobs.compare import worst
from imgpca.jobs.outputs import Output, largest
from imgpca.locations import Location, is_contained, is_path, scratch_folder, writing
from imgpca.notes import Note
from imgpca.options import CompressOptions, DenoiseOptions
from imgpca.runtime.progress import portion

if TYPE_CHECKING:  # the encoders load the kernels, which wait until there is work
    from imgpca.codec.outcome import Compressed
    from imgpca.codec.section import Section

DENOISING_SHARE = 0.7  # of the time
DENOISED = Note("denoised", "it was denoised first, and the errors are against the denoised image")
RECORDED = (
    *("mode", "k", "n_components", "variance_kept", "value_ratio"),
    *("bytes", "ratio", "source_ratio", "bits_per_pixel"),
    *("psnr", "ssim", "rmse", "peak", "max_error", "mean_shift", "noise_error"),
)


@dataclass(frozen=True, eq=False)
class CompressReport:
    """A compressed file, and what it cost. Errors come from decoding it.

    Attributes
    ----------
    data : bytes
        The file; empty where it was written to a path.
    image : array or LazyImage
        What `decompress` gives for it; for a path, what `imgpca.open` gives. For pages of unequal
        size it is a list of those.
    mode : str
        The mode that was used, or "file" for a JPEG or the like that is kept as it is. For Zarr,
        whose chunks each choose, the one that was asked for. A standard file has "pixel".
    bytes, nbytes : int
        The size of the file, by its name in `Info` and in JSON, and by numpy's.
    ratio, bits_per_pixel : float
        Raw pixel bytes over the file's, and the file's bits for each pixel.
    source_ratio : float or None
        The bytes of the input's files over the file's; None for an array.
    model_bytes : int or None
        The size of the stored model, if one was used. `ratio` leaves it out.
    k, n_components, variance_kept, variances, value_ratio
        As in `DenoiseReport`. In mode "adaptive", `k` is the mean number of scores for 64 values;
        mode "pixel" has no PCA.
    psnr, ssim, rmse, max_error, peak
        As from `compare`.
    mean_shift : float
        The decoded mean minus the original's.
    noise_error : float or None
        The RMS error in sigmas of the noise; None where there is none, or it is very uneven.
    notes : tuple of str
        Sentences worth knowing: a mean that has moved, an error over the noise, and what of the
        source file is not carried over.
    """

    data: bytes = field(repr=False)
    image: Any = field(repr=False)
    mode: str
    ratio: float
    bits_per_pixel: float
    model_bytes: int | None
    k: float | None
    n_components: int | None
    variance_kept: float | None
    variances: Floats = field(repr=False)
    value_ratio: float | None
    psnr: float
    ssim: float | None
    rmse: float
    max_error: float
    peak: float
    nbytes: int = 0
    notes: tuple[Note, ...] = ()
    mean_shift: float = 0.0
    source_ratio: float | None = None
    _gauges: Sequence[Any] = field(default=(), repr=False)

    @property
    def noise_error(self) -> float | None:
        errors = (gauge.noise_error for gauge in self._gauges)
        return max((error for error in errors if error is not None), default=None)

    @property
    def bytes(self) -> int:
        return self.nbytes

    def to_record(self) -> dict[str, Any]:
        """The figures and notes, under the keys that the command's JSON has."""
        return {name: getattr(self, name) for name in RECORDED} | {"notes": list(self.notes)}


class CompressedInput(NamedTuple):
    """`before` has the sections as they were coded, and `results` what became of each.

    The `report` has the notes of the whole, to which `member_notes` adds those of each file.
    """

    report: CompressReport
    before: list[Source]
    results: "list[Compressed]"
    format: Format

    def member_notes(self, members: Sequence[Member]) -> list[Note]:
        """What is lost of one file, which is these members of the sections."""
        if self.report.mode == KEPT_FILES:
            return []
        notes = [note for member in members for note in omission_notes(member.metadata)]
        format = format_named(members[0].metadata.format)
        if format and not format.writable:
            kept = "an OME-TIFF" if self.format in (PACKED, ZARR) else self.format.name
            template = "keep the source: imgpca gives back {}, and not the {} file"
            notes.append(Note("not-rebuilt", template, kept, format.name))
        return notes


def compress(
    sources: Sequence[Source], options: CompressOptions, output: Output
) -> CompressedInput:
    """The report's `image` is left to the caller. Results for a buffer have their pixels."""
    from imgpca.codec.keeping import Originals
    from imgpca.codec.writing import compress_sections
    from imgpca.jobs.standard_output import compress_to_standard, require_standard
    from imgpca.jobs.zarr_output import compress_to_zarr

    files = _files_of(sources[:1] if are_pages(sources) else sources)
    source_size = sum(map(_size_of, files))
    known_size = source_size or _size_as_jpeg(sources[0])
    originals = Originals(files, known_size, may_be_kept=not output.saving.strip_metadata)
    scratch = scratch_folder(output.target)
    _check_names([member.name for source in sources for member in source.members])
    prepared = [_prepared(source, output) for source in sources]
    if output.format is not PACKED and any(source.spec.is_complex for source in sources):
        raise InputError(f"{output.format.name} takes no complex values here; write .ipca")
    is_standard = output.format not in (PACKED, ZARR)
    if is_standard:
        require_standard(output, prepared, options)
    sections, notes = _denoised(prepared, options, scratch)
    data = b""
    if output.format is ZARR:
        results = [compress_to_zarr(output, sections, options, originals)]
        size = results[0].size
    elif is_standard:
        results = compress_to_standard(output, sections, options, originals)
        size = results[0].size
    else:
        keeps_pixels = not is_path(output.target)
        with writing(output.target) as file:
            results = compress_sections(file, sections, options, scratch, keeps_pixels, originals)
            size = file.tell()
            data = file.getvalue() if isinstance(file, io.BytesIO) else b""

    notes += [note for result in results for note in result.notes()]
    if results[0].mode != KEPT_FILES:
        notes += omission_notes(prepared[0].metadata)  # with what was stripped
        if 0 < source_size < size:
            template = (
                "the {} file is larger than its source, which was small or compressed already"
            )
            kind = output.format.name if is_standard else output.format.suffix
            notes.append(Note("grew", template, kind))
    report = replace(
        _report(sources, results, size),
        data=data,
        model_bytes=None if options.model is None else options.model.nbytes,
        source_ratio=source_size / size or None,
        notes=tuple(dict.fromkeys(notes)),
    )
    return CompressedInput(report, [section.source for section in sections], results, output.format)


def _prepared(source: Source, output: Output) -> Source:
    """With the metadata that is to be stored, and none that needs the input to stay open."""
    with explained(*READ_FAILURE):
        members = [own._replace(metadata=detached(own.metadata)) for own in source.members]
    if len(members) > 1 or members[0].name:
        if output.saving.strip_metadata:  # turned upright, the images of a set could differ in size
            members = [own._replace(metadata=stripped_metadata(own.metadata)) for own in members]
        return source.with_members(members)
    if members[0].metadata is not source.metadata:
        source = source.with_(members[0].metadata)
    if output.format is ZARR and orientation_of(source.metadata) != 1:  # it has no EXIF to say so
        source = upright(source)
    return stripped(source) if output.saving.strip_metadata else source


def _check_names(names: Sequence[str]) -> None:
    """Those in an archive must be such that `decompress` will take them."""
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"two files of the set are named {name}; rename one of them")
        if not is_contained(name):
            raise InputError(f"on Windows the name {name} would be another path; rename the file")


def _denoised(
    sources: Sequence[Source], options: CompressOptions, scratch: Path | None
) -> "tuple[list[Section], list[Note]]":
    """The sections as `denoise` leaves them, if that was asked for, and all that it notes."""
    from imgpca.codec.section import Section

    if not options.denoise:
        return list(map(Section, sources)), []
    from imgpca.jobs.denoise import denoise

    denoising = DenoiseOptions(sigma=options.sigma, noise=options.noise, effort=options.effort)
    with portion(DENOISING_SHARE):
        done = denoise(sources, denoising, scratch=scratch, with_report=True)
    assert done.report is not None
    pairs = zip(done.results, done.sections, strict=True)
    sections = [Section(result, noise=section.plan.method.noise) for result, section in pairs]
    return sections, [DENOISED, *done.report.notes]


def _files_of(sources: Sequence[Source]) -> list[Location]:
    """Those that together hold just these sources; none if any of them came from elsewhere."""
    members = [member for source in sources for member in source.members]
    files = [member.file for member in members if member.file is not None]
    return files if len(files) == len(members) else []


def _size_as_jpeg(source: Source) -> int:
    """A picture that was read from a JPEG knows how large that was."""
    coding = source.metadata.jpeg_coding
    return round(coding.bytes_per_pixel * math.prod(source.spec.nyxc[:3])) if coding else 0


def _size_of(file: Location) -> int:
    if isinstance(file, bytes):
        return len(file)
    return sum(path.stat().st_size for path in files_of(file))


def _report(
    sources: Sequence[Source], results: "Sequence[Compressed]", size: int
) -> CompressReport:
    """With the components of the largest section, and the errors of the worst."""
    quality = worst([result.quality for result in results])
    pixels = sum(math.prod(source.spec.nyxc[:3]) for source in sources)
    return CompressReport(
        data=b"",
        image=None,
        nbytes=size,
        ratio=sum(source.spec.nbytes for source in sources) / size,
        bits_per_pixel=8 * size / pixels,
        model_bytes=None,
        psnr=quality.psnr,
        ssim=quality.ssim,
        rmse=quality.rmse,
        max_error=quality.max_error,
        peak=quality.peak,
        mean_shift=max((result.mean_shift for result in results), key=abs),
        _gauges=[result.gauge for result in results if result.gauge],
        **results[largest(sources)].components(),
    )
