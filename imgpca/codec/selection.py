"""What `decompress` is asked for of a file: a region, some frames, or some of its members."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.codec.format.decoder import Packed
from imgpca.codec.format.metadata import member_specs
from imgpca.errors import ImgpcaError, InputError
from imgpca.image.picture import Metadata
from imgpca.image.source import FrameArray, Member, Source
from imgpca.image.spec import Region, Spec
from imgpca.io.cropping import for_region, for_some_frames
from imgpca.io.previews import without_previews
from imgpca.io.tiff_pages import for_part
from imgpca.io.tiff_tags import for_crop, is_makers
from imgpca.notes import Note, Option, Sentence
from imgpca.options import DecompressOptions
from imgpca.pipeline.grid import Grid
from imgpca.pipeline.run import stored


class Selection(NamedTuple):
    """The lazy `source` of what was asked for, and a grid to decode it by."""

    source: Source
    grid: Grid
    kept_file: Callable[[int], bytes | None]  # for each frame

    @classmethod
    def of(
        cls, packed: Packed, is_wanted: Mask, options: DecompressOptions, error: type[ImgpcaError]
    ) -> Self:
        """`is_wanted` has an entry for each frame."""
        max_pixels = options.input.max_pixels
        whole = packed.to_source(max_pixels, error)
        batches = packed.batches(max_pixels)
        if is_wanted.all() and options.region is None:
            return cls(whole, batches, packed.kept_file)

        frames = np.flatnonzero(is_wanted)
        rows, columns = _area(packed.spec, options.region)
        array = _Excerpt(packed, frames, rows, columns)
        is_cropped = array.spec.nyxc[1:3] != packed.spec.nyxc[1:3]
        corner = (columns.start, rows.start) if is_cropped else None
        members = _cut_members(packed.members, is_wanted, array.spec, corner)
        source = Source(array, array.spec, whole.metadata, max_pixels).with_members(members)
        batch_size = [int(np.diff(edges).max()) for edges in batches.edges]

        def kept_file(frame: int) -> bytes | None:
            return None if is_cropped else packed.kept_file(int(frames[frame]))

        return cls(source, Grid.cut(array.spec.nyxc, batch_size), kept_file)

    def original(self, member: int) -> bytes | None:
        """The file that a member was, if that was kept and all of it is wanted."""
        return self.kept_file(member) if self.source.members[member].frames == 1 else None

    def decoded(self, scratch: Path | None) -> Source:
        return stored(self.source, self.grid, scratch).with_members(self.source.members)


def select(
    sections: Sequence[Packed],
    options: DecompressOptions,
    error: type[ImgpcaError] = InputError,
    skips_lost: bool = False,
) -> tuple[list[Selection], list[Note]]:
    """Frames and names count through all sections of an archive, but anew in each page.

    With `skips_lost`, a member of which nothing can be rescued is left out.
    """
    for packed in sections:
        packed.require_small_parts(options.input.max_pixels, error)
        if not (options.rescue or options.selects):
            packed.require_sound()
    damage = [found for packed in sections for found in packed.damage()] if options.rescue else []
    is_archive = any(packed.is_archive for packed in sections)
    skips_lost = skips_lost and is_archive and bool(damage)
    selections = []
    for group in [sections] if is_archive else [[packed] for packed in sections]:
        for packed, is_wanted in zip(
            group, _wanted_frames(group, options, skips_lost), strict=True
        ):
            if is_wanted.any():
                selections.append(Selection.of(packed, is_wanted, options, error))
    return selections, [_rescued(list(dict.fromkeys(damage)))] if damage else []


class _Excerpt(FrameArray):
    reads_regions = True

    def __init__(self, packed: Packed, frames: Array, rows: slice, columns: slice) -> None:
        self._packed = packed
        self._frames = frames
        self._corner = (rows, columns)
        spec = packed.spec
        if len(frames) < spec.nyxc[0]:
            fewer = spec.with_frames(len(frames) if len(frames) > 1 else None)
            letter = spec.frame_axes if len(spec.frame_axes) == 1 else "N"
            spec = replace(fewer, axes=fewer.axes.replace("N", letter))
        sides = {"Y": rows.stop - rows.start, "X": columns.stop - columns.start}
        super().__init__(
            replace(spec, shape=tuple(sides.get(a, spec.length(a)) for a in spec.axes))
        )
        self.is_shared = packed.is_shared

    def read(self, region: Region, channels: slice) -> Array:
        pairs = zip(self._corner, region[1:], strict=True)
        numbers = self._frames[region.frames]
        rows, columns = (slice(a.start + b.start, a.start + b.stop) for a, b in pairs)
        return self._packed.read_frames(numbers, rows, columns, channels)


def _rescued(damage: Sequence[str]) -> Note:
    template = "the file is damaged ({}); lost parts are blank, and lost files are left out"
    return Note("rescued", template, ", and ".join(damage))


def _wanted_frames(
    sections: Sequence[Packed], options: DecompressOptions, skips_lost: bool
) -> list[Mask]:
    names = [name for packed in sections for name in packed.names]
    counts = np.concatenate([np.diff(packed.starts) for packed in sections])
    owners = np.repeat(range(len(counts)), counts)
    is_wanted: Mask = _numbered(len(owners), options) & _named(names, options)[owners]
    if skips_lost:
        has_pixels = np.concatenate([_has_pixels(packed) for packed in sections])
        is_wanted &= np.isin(owners, owners[has_pixels])
    if not is_wanted.any():
        raise InputError("nothing that was asked for is left in the file; choose other frames")
    ends = np.cumsum([packed.spec.nyxc[0] for packed in sections])
    return np.split(is_wanted, ends[:-1])


def _numbered(count: int, options: DecompressOptions) -> Mask:
    is_wanted = np.full(count, options.frames is None)
    for run in options.frame_runs:
        if not (range(count)[run] if isinstance(run, slice) else -count <= run < count):
            shown = f"{run.start or ''}:{run.stop or ''}" if isinstance(run, slice) else run
            template = "{} {} is not in the file, whose {} frame(s) count from 0; choose others"
            raise InputError(Sentence(template, Option("frames"), shown, count))
        is_wanted[run] = True
    return is_wanted


def _named(names: Sequence[str], options: DecompressOptions) -> Mask:
    is_named = np.full(len(names), options.names is None)
    for pattern in options.names or ():
        # A name with brackets in it stands for itself.
        hits = [name == pattern for name in names]
        if not any(hits):
            hits = [bool(name) and fnmatchcase(name, pattern) for name in names]
        if not any(hits):
            template = "{} matches no file in it; imgpca info --json lists them"
            raise InputError(Sentence(template, Option("names", pattern)))
        is_named |= hits
    return is_named


def _has_pixels(packed: Packed) -> Mask:
    frames, height, width, _ = packed.spec.nyxc
    pixels_left = np.full(frames, height * width)
    for region in packed.lost_parts:
        pixels_left[region.frames] -= region.shape[1] * region.shape[2]
    return pixels_left > 0


def _area(spec: Spec, region: tuple[int, ...] | None) -> tuple[slice, slice]:
    _, height, width, _ = spec.nyxc
    left, top, across, down = region or (0, 0, width, height)
    if left + across > width or top + down > height:
        template = "{} {} reaches out of the image, which is {} wide and {} high; choose one inside"
        shown = f"{left},{top},{across},{down}"
        raise InputError(Sentence(template, Option("region"), shown, width, height))
    return slice(top, top + down), slice(left, left + across)


def _cut_members(
    members: Sequence[Member], is_wanted: Mask, spec: Spec, corner: tuple[int, int] | None
) -> list[Member]:
    """Those that have any of the wanted frames. `corner` is the x and y of a crop."""
    ends = np.cumsum([member.frames for member in members])
    pairs = zip(members, np.split(is_wanted, ends[:-1]), strict=True)
    chosen = [(member, frames) for member, frames in pairs if frames.any()]
    specs = member_specs(spec, [int(frames.sum()) for _, frames in chosen])
    return [
        Member(member.name, own_spec, _cut(member, own_spec, frames, corner))
        for (member, frames), own_spec in zip(chosen, specs, strict=True)
    ]


def _cut(member: Member, spec: Spec, frames: Mask, corner: tuple[int, int] | None) -> Metadata:
    """Without what would now be wrong, or show the rest. The origin moves with the crop."""
    metadata = member.metadata
    if frames.all() and corner is None:
        return metadata
    if frames.all() and corner is not None:
        metadata = for_region(metadata, member.spec, spec, corner)
    else:
        metadata = for_some_frames(metadata)
    lost = []
    durations = metadata.durations if len(metadata.durations) == len(frames) else ()
    tiff_tags = for_crop(metadata.tiff_tags, *(corner or (0, 0)))
    if not frames[0] and any(is_makers(tag.code) for tag in tiff_tags):
        tiff_tags = tuple(tag for tag in tiff_tags if not is_makers(tag.code))
        lost.append("maker's tags, which are of other pages")
    are_in_a_row = (np.diff(np.flatnonzero(frames)) == 1).all()
    part = replace(
        metadata,
        tiff_tags=tiff_tags,
        spacing=tuple(step for step in metadata.spacing if are_in_a_row or step[0] in "YX"),
        durations=tuple(time for time, kept in zip(durations, frames, strict=False) if kept),
        omitted=(*metadata.omitted, *lost),
    )
    return without_previews(for_part(part, spec, bool(frames.all())))
