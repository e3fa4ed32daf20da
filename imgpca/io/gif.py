"""Frames with a palette and one transparent entry, as GIF needs them."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from imgpca.arrays import Array

CLEAR_INDEX = 255
RESTORE_BACKGROUND = 2


def write_gif(file: BinaryIO, frames: Sequence[Array], settings: dict[str, Any]) -> list[str]:
    """Write gray, RGB or RGBA frames, and return the notes on what they lost."""
    has_clear = any(frame.shape[2:] == (4,) and frame[..., 3].min() < 128 for frame in frames)
    if has_clear:
        settings = settings | {"transparency": CLEAR_INDEX, "disposal": RESTORE_BACKGROUND}
    images, notes = [], []
    for frame in frames:
        image, lost = _indexed(frame, has_clear)
        images.append(image)
        notes += lost
    # Left to optimise, Pillow renumbers the palettes of the frames but not the transparent entry.
    images[0].save(file, "GIF", save_all=True, append_images=images[1:], optimize=False, **settings)
    return list(dict.fromkeys(notes))


def _indexed(frame: Array, has_clear: bool) -> tuple[Image.Image, list[str]]:
    if frame.ndim == 2:
        return Image.fromarray(frame), []
    notes, colours = [], frame[..., :3].copy()
    alpha = frame[..., 3] if frame.shape[2] == 4 else np.full(frame.shape[:2], 255)
    if ((alpha > 0) & (alpha < 255)).any():
        notes.append("GIF cannot hold partial transparency, so each pixel is clear or opaque")
    clear = alpha < 128
    colours[clear] = colours.reshape(-1, 3)[clear.argmin()]  # hidden colours need no entries
    image, room = Image.fromarray(colours), 256 - has_clear
    if image.getcolors(room) is None:
        notes.append("GIF cannot hold more than 256 colours in a frame, so the nearest are used")
    image = image.quantize(room, kmeans=1)
    if has_clear:
        palette = image.getpalette() or []
        # Pillow compares frames by their colours, so the transparent entry needs one of its own.
        used = set(zip(palette[::3], palette[1::3], palette[2::3], strict=True))
        unused = next((red, 0, 255) for red in range(256) if (red, 0, 255) not in used)
        image.putpalette([*palette, *[0] * 768][: 3 * CLEAR_INDEX] + list(unused))
        image.paste(CLEAR_INDEX, mask=Image.fromarray(clear))
    return image, notes
