"""What `compress` does for a Zarr, whose chunks the codec in `imgpca.zarr` codes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgpca.codec.keeping import Originals
from imgpca.codec.outcome import Compressed, gauge_of, minds_noise, standing_remarks
from imgpca.codec.section import Section
from imgpca.codec.targets import Exact, choose_target, lossless
from imgpca.codec.under_noise.gauge import pick_errors
from imgpca.codec.under_noise.tolerance import noise_sample
from imgpca.errors import OptionError
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.io.datasets import dataset_of, slabs
from imgpca.io.opening import Request, open_images, picture_of
from imgpca.io.registry import ZARR
from imgpca.io.saving import save
from imgpca.jobs.outputs import Output
from imgpca.notes import Note, Option
from imgpca.option_checks import refusal
from imgpca.options import CompressOptions, InputOptions
from imgpca.pipeline.metrics import compare_sources, mean_change, peak_of

SEVERAL_GAPS = Note(
    "several-gaps",
    "it marks missing pixels in more ways than one nodata value, so it is stored exactly",
)
NO_MEMBERS = Note("no-members", "Zarr cannot hold the names and metadata of the single files")
LOSSY_CHUNKS = "stored with loss by imgpca, in Zarr chunks"


def _with_metadata_for_zarr(source: Source) -> Source:
    """A store keeps its header, and so its layout. A bare array becomes OME-Zarr like any image."""
    metadata = source.metadata
    if metadata.format == ZARR.name and metadata.header and ZARR.load().is_bare(metadata.header):
        metadata = replace(metadata, header=None)
    return source.with_(metadata)


def _has_further_gaps(source: Source) -> bool:
    gaps = source.spec.gaps
    boxes = slabs(source.spec.shape)
    return gaps is not None and any(gaps.find(source.array[box]).any() for box in boxes)


def _beside_written(source: Source, path: Path, max_pixels: int) -> tuple[Source, Source]:
    """The source and what the store gives back for it, with their frames in one order."""
    keeps_layout = source.metadata.format == ZARR.name and source.metadata.header is not None
    request = Request(max_pixels, dataset=dataset_of(source.metadata) if keeps_layout else None)
    picture = picture_of(open_images(path, request)[0])
    if keeps_layout and picture.shape == source.spec.shape:
        picture = replace(picture, axes=source.spec.axes)
    written = Source.of(picture, InputOptions(alpha=source.spec.alpha, max_pixels=max_pixels))
    if keeps_layout:
        return source, written
    return source.with_(sorted_frames=True), written.with_(sorted_frames=True)


def compress_to_zarr(
    output: Output, sections: Sequence[Section], options: CompressOptions, originals: Originals
) -> Compressed:
    """Write a Zarr in imgpca's coding, and measure what zarr reads back."""
    ZARR.load()
    from imgpca.zarr import SETTINGS, Codec

    for name in ("max_bytes", "k", "keep_variance", "model"):
        if getattr(options, name) is not None:
            raise refusal("{} cannot be used for Zarr; give another target", Option(name))
    if len(sections) > 1:
        raise OptionError("a Zarr holds one array, and the pages differ in size; write .ipca")
    (section,) = sections
    path = Path(output.target)
    source = _with_metadata_for_zarr(section.source)
    target = choose_target(section, options)
    notes = [NO_MEMBERS] if len(section.members) > 1 else []
    if target.is_lossy and _has_further_gaps(source):
        target = Exact.instead_of(options, SEVERAL_GAPS)

    peak = peak_of(source, options.peak)
    # By itself, a chunk of data that is to be exact may look like a picture.
    chosen = vars(target.options if target.is_lossy else lossless(options))
    settings = {name: chosen[name] for name in SETTINGS if name in chosen} | {"peak": peak}
    if options.denoise:  # the chunks no longer show the noise
        settings |= {
            "sigma": None,
            "noise": section.noise if target.is_lossy and target.keeps_noise else None,
        }

    def serializer(spec: Spec) -> Any:
        return Codec(**settings | {"axes": spec.axes, "alpha": spec.alpha, "nodata": spec.nodata})

    if target.is_lossy:
        history = *source.metadata.history, LOSSY_CHUNKS
        source = source.with_(replace(source.metadata, history=history))
    notes += save(path, [source], ZARR, replaceable=output.replaceable, serializer=serializer)
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    if target.must_shrink and originals.are_no_larger_than(size):
        return compress_to_zarr(output, sections, lossless(options), originals)
    before, after = _beside_written(source, path, options.input.max_pixels)
    quality = compare_sources(before, after, peak)
    is_lossy = bool(quality.max_error)
    picks = pick_errors(noise_sample(before), noise_sample(after))
    return Compressed(
        size=size,
        mode=options.mode,
        spectrum=None,
        quality=quality,
        mean_shift=mean_change(before, after) if is_lossy else 0.0,
        gauge=gauge_of(section, target, picks, is_lossy),
        decoded=after.with_(colour=source.spec.colour),
        remarks=standing_remarks(section, target, is_lossy) + notes,
        minds_noise=minds_noise(section, target),
    )
