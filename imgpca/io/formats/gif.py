"""GIF through Pillow. Each frame gets a palette, with one transparent entry."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import GifImageFile, getdata, getheader

from imgpca.arrays import Array
from imgpca.image.picture import Picture
from imgpca.image.source import Source
from imgpca.io import history
from imgpca.io.capabilities import MODES_WITH_ALPHA, Capabilities
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.locations import Location
from imgpca.notes import Note

CLEAR_INDEX = 255
RESTORE_BACKGROUND = 2
TRAILER = b";"
CAPABILITIES = Capabilities(MODES_WITH_ALPHA, ("durations", "plays"), ("comment",), 65_535)
ROUNDED_TIMES = Note(
    "timing-rounded", "GIF cannot hold times finer than 10 ms, so they are rounded"
)
ROUNDED_ALPHA = Note(
    "alpha-rounded", "GIF cannot hold partial transparency, so each pixel is clear or opaque"
)
FEWER_COLOURS = Note(
    "colours-reduced", "GIF cannot hold more than 256 colours in a frame, so the nearest are used"
)

count_pixels = partial(photos.count_pixels, GifImageFile)


def open_sections(location: Location, request: Request) -> list[Picture]:
    image, pixels, metadata = photos.decode(GifImageFile, location, request)
    repeats = image.info.get("loop")
    duration = image.info.get("duration")
    if len(pixels) > 1:
        metadata = replace(metadata, plays=_plays_of(repeats))
    elif duration:
        metadata = replace(metadata, durations=(float(duration),))
    lines = image.info.get("comment", b"").split(b"\n")
    comment = b"\n".join(line for line in lines if not history.is_history_comment(line))
    metadata = replace(metadata, lossy=True, history=history.from_comments(lines))
    return photos.as_sections(pixels, photos.with_comment(metadata, comment))


def _plays_of(repeats: int | None) -> int:
    """A GIF counts the repeats after the first play, and has none unless it says so."""
    if repeats is None:
        return 1
    return 0 if repeats == 0 else int(repeats) + 1  # 0 is endless in both


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    frames, settings = photos.frames_and_settings(sources[0])
    metadata = sources[0].metadata
    images = []
    notes = []
    if metadata.history:
        comments = [settings["comment"]] if "comment" in settings else []
        settings["comment"] = b"\n".join(comments + history.to_comments(metadata.history))
    if metadata.durations:
        settings["duration"] = [10 * round(duration / 10) for duration in metadata.durations]
    if any(duration % 10 for duration in metadata.durations):
        notes.append(ROUNDED_TIMES)
    if settings.pop("loop", 1) != 1:
        settings["loop"] = min(max(metadata.plays - 1, 0), 65535)
    has_clear = any(frame.shape[2:] == (4,) and frame[..., 3].min() < 128 for frame in frames)
    if has_clear:
        settings = settings | {"transparency": CLEAR_INDEX, "disposal": RESTORE_BACKGROUND}
    for frame in frames:
        image, lost = _indexed(frame, has_clear)
        images.append(image)
        notes += lost
    _write_frames(file, images, settings)
    return notes


def _write_frames(file: BinaryIO, images: Sequence[Image.Image], settings: dict[str, Any]) -> None:
    """One at a time, since Pillow's `save` makes one frame of equal ones."""
    header, _ = getheader(images[0].copy(), info=settings)
    file.writelines(header)
    durations = settings.get("duration") or [0] * len(images)
    for number, image in enumerate(images):
        box = (0, 0, *image.size)
        if number > 0 and "disposal" not in settings:
            box = photos.changed_box(images[number - 1], image)
        has_own_palette = number > 0 and image.mode == "P"
        own = {"duration": durations[number], "include_color_table": has_own_palette}
        file.writelines(getdata(image.crop(box), box[:2], **settings | own))
    file.write(TRAILER)


def _indexed(frame: Array, has_clear: bool) -> tuple[Image.Image, list[Note]]:
    if frame.ndim == 2:
        return Image.fromarray(frame), []
    notes = []
    colours = frame[..., :3].copy()
    alpha = frame[..., 3] if frame.shape[2] == 4 else np.full(frame.shape[:2], 255)
    if ((alpha > 0) & (alpha < 255)).any():
        notes.append(ROUNDED_ALPHA)
    clear = alpha < 128
    colours[clear] = colours.reshape(-1, 3)[clear.argmin()]  # hidden colours need no entries
    image = Image.fromarray(colours)
    room = 255 if has_clear else 256
    if image.getcolors(room) is None:
        notes.append(FEWER_COLOURS)
    image = image.quantize(room, kmeans=1)
    if has_clear:
        palette = image.getpalette() or []
        # Pillow compares frames by their colours, so the transparent entry needs one of its own.
        used = set(zip(palette[::3], palette[1::3], palette[2::3], strict=True))
        unused = next((red, 0, 255) for red in range(256) if (red, 0, 255) not in used)
        padded = palette + [0] * (3 * CLEAR_INDEX)
        image.putpalette([*padded[: 3 * CLEAR_INDEX], *unused])
        image.paste(CLEAR_INDEX, mask=Image.fromarray(clear))
    return image, notes
