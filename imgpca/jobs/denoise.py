"""Denoise the sections of an input, and write each of its files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgpca import __version__, limits
from imgpca.denoising import maps
from imgpca.denoising.phase import Turned, from_pair, magnitude_like, options_for_parts
from imgpca.denoising.plan import blank_result
from imgpca.denoising.report import DenoiseReport, denoise_and_report
from imgpca.denoising.running import Denoised, as_scan, denoise_source
from imgpca.image.picture import Metadata
from imgpca.image.source import Member, Source
from imgpca.io.stripping.metadata import geometry_of
from imgpca.jobs.noise import measure_noise
from imgpca.jobs.outputs import Output, Saved, by_file, largest
from imgpca.locations import Location
from imgpca.options import DenoiseOptions, InputOptions
from imgpca.pipeline.grid import Grid
from imgpca.runtime.progress import portion, share_left

WORK_SHARE = 0.95  # of the time; the rest is for writing
MAPS = {"removed": maps.removed_part, "sigma": maps.noise_map}


class DenoisedInput(NamedTuple):
    """`results` are those of the `sections` with their members and their new history.

    Of complex values, `sections` describe the real part. `saved` has an entry for each output.
    The `report` is of the largest section.
    """

    sections: list[Denoised]
    results: list[Source]
    saved: list[Saved | None]
    report: DenoiseReport | None


def denoise(
    sources: Sequence[Source],
    options: DenoiseOptions,
    outputs: Sequence[Output | None] = (),
    scratch: Path | None = None,
    references: Sequence[Source] | None = None,
    with_report: bool = False,
    phases: Sequence[Source] | None = None,
) -> DenoisedInput:
    """There is one output for all, or one for each member; None stands for one that is not wanted.

    A large result waits in the `scratch` folder, if there is one.
    """
    blanks = [_with_members_of(source, blank_result(source, options)) for source in sources]
    for output, blank, _ in _files(outputs, sources, blanks):
        if output:
            output.require_savable(blank)

    sections = []
    results = []
    reports: list[DenoiseReport] = []
    share = WORK_SHARE * share_left() / len(sources)
    for number, source in enumerate(sources):
        reference = as_scan(source, options, references[number]) if references else None
        phase = as_scan(source, options, phases[number]) if phases else None
        scan = as_scan(source, options)
        denoise_real = partial(_denoise_real, reference, with_report, scratch)
        with portion(share):
            if phase or source.spec.is_complex:
                section = _denoise_complex(denoise_real, scan, phase, options, scratch)
            else:
                section = denoise_real(scan, options)
        sections.append(section.done)
        result = section.result.with_(axes=source.spec.axes)
        results.append(_with_members_of(source, result, section.done.plan.amended))
        reports += filter(None, [section.report])

    saved = [
        output and output.save(result, _untouched_file(given, result))
        for output, result, given in _files(outputs, sources, results)
    ]
    merged = _merged(reports, largest(sources)) if reports else None
    return DenoisedInput(sections, results, saved, merged)


class _Section(NamedTuple):
    result: Source
    done: Denoised
    report: DenoiseReport | None


def _denoise_real(
    reference: Source | None,
    with_report: bool,
    scratch: Path | None,
    source: Source,
    options: DenoiseOptions,
) -> _Section:
    if with_report:
        done, report = denoise_and_report(source, reference, options, scratch)
        return _Section(done.result, done, report)
    done = denoise_source(source, options, scratch)
    return _Section(done.result, done, None)


def _denoise_complex(
    denoise_real: Callable[[Source, DenoiseOptions], _Section],
    source: Source,
    phase: Source | None,
    options: DenoiseOptions,
    scratch: Path | None,
) -> _Section:
    """With a `phase`, the source and the result are magnitudes."""
    own_options = options_for_parts(options, is_pair=phase is not None)
    values = source if phase is None else from_pair(source, phase, scratch)
    turned = Turned.of(values, own_options, scratch)
    with portion(share_left() / 2):
        real = denoise_real(turned.real, own_options)
    if real.done.plan.method.is_idle and not options.states_noise:
        # Detail can hide the noise, and the imaginary part has little of that.
        noise = measure_noise(turned.imaginary).noise
        if noise.sigma:
            real = denoise_real(turned.real, replace(own_options, noise=noise, noise_kind=None))
    result = turned.finish(values, real.done, scratch)
    if phase is not None:
        result = magnitude_like(source, result, options.dtype or source.spec.dtype, scratch)
    return real._replace(result=result)


def save_maps(
    sources: Sequence[Source],
    report: DenoiseReport,
    outputs: Mapping[str, Sequence[Output | None]],
    scratch: Path | None,
) -> None:
    """For each of `MAPS` there is one output for all, or one for each member."""
    for name, own_outputs in outputs.items():
        if not any(own_outputs):
            continue
        pairs = zip(sources, report._sections, strict=True)
        sections = [_as_map_of(source, MAPS[name](done, scratch), name) for source, done in pairs]
        for output, of_file in zip(own_outputs, by_file(sections, len(own_outputs)), strict=True):
            if output:
                output.save([_as_stated(section) for section in of_file])


def _as_map_of(source: Source, values: Source, name: str) -> Source:
    """With the members of the `source`, and of their metadata what places the pixels."""
    members = []
    for member in source.members:
        stated = member.stated and replace(member.stated, alpha=False, colour=False)
        metadata = geometry_of(member.metadata, f"made by imgpca {__version__}: {name} map")
        members.append(Member(member.name, maps.map_spec(member.spec), metadata, stated))
    return values.with_(axes=source.spec.axes).with_members(members)


def _with_members_of(
    source: Source, result: Source, amend: Callable[[Metadata], Metadata] = replace
) -> Source:
    members = [member._replace(metadata=amend(member.metadata)) for member in source.members]
    return result.with_(amend(source.metadata)).with_members(members)


def _files(
    outputs: Sequence[Output | None], sources: Sequence[Source], results: Sequence[Source]
) -> list[tuple[Output | None, list[Source], list[Source]]]:
    """Each output with its sections, as their file stated them, and with those of the input."""
    if not outputs:
        return []
    files = []
    parts = zip(by_file(results, len(outputs)), by_file(sources, len(outputs)), strict=True)
    for output, (result, given) in zip(outputs, parts, strict=True):
        files.append((output, list(map(_as_stated, result)), given))
    return files


def _as_stated(result: Source) -> Source:
    """With the axes and the alpha that its file stated, whatever the options made of them."""
    stated = result.members[0].stated if len(result.members) == 1 else None
    spec = result.spec
    if not (stated and stated.axes) or (stated.axes, stated.alpha) == (spec.axes, spec.alpha):
        return result
    picture = replace(stated, pixels=result.array, nodata=spec.nodata, metadata=result.metadata)
    return Source.of(picture, InputOptions(max_pixels=result.max_pixels or limits.MAX_PIXELS))


def _untouched_file(given: Sequence[Source], results: Sequence[Source]) -> Location | None:
    """The input's file, if the results are just what that holds."""
    members = given[0].members
    if len(members) > 1 or members[0].file is None:
        return None
    pairs = zip(given, results, strict=True)
    return members[0].file if all(_is_untouched(*pair) for pair in pairs) else None


def _is_untouched(given: Source, result: Source) -> bool:
    stated = given.members[0].stated
    assert stated is not None
    # To record a nodata value is not worth a second loss.
    adds_nodata = result.spec.nodata not in (None, stated.nodata) and not given.metadata.lossy
    if adds_nodata or result.metadata != given.metadata:
        return False
    if result.spec.dtype.name != given.spec.dtype.name:
        return False
    result = Source(result.array, given.spec, given.metadata)  # in the axes that it was made in
    return all(
        np.array_equal(given.block(chunk.core), result.block(chunk.core), equal_nan=True)
        for chunk in Grid.bands(given.spec.nyxc, limits.CHUNK_VALUES)
    )


def _merged(reports: Sequence[DenoiseReport], main: int) -> DenoiseReport:
    """The main section's report, with the quality of the worst and the notes of all."""
    worst = min(reports, key=lambda report: report.psnr or 0)
    notes = dict.fromkeys(note for report in reports for note in report.notes)
    return replace(
        reports[main],
        psnr=worst.psnr,
        ssim=worst.ssim,
        rmse=worst.rmse,
        peak=worst.peak,
        notes=tuple(notes),
        _sections=tuple(section for report in reports for section in report._sections),
    )
