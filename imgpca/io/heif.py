"""HEIF through the optional pillow-heif, and the 10 and 12 bits of AVIF, which Pillow cuts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Metadata, Picture, metadata_from_info
from imgpca.io.section import Section
from imgpca.limits import check_total_pixels
from imgpca.runtime.threads import allowed_threads

QUALITY = 95
HEIF_QUALITY = 80  # x265 reaches at 80 what the others reach at 95
UNSPECIFIED = 2
SRGB_PRIMARIES, SDR_TRANSFERS = (1, UNSPECIFIED), (1, UNSPECIFIED, 6, 13)
HIGH_DEPTH_FLAG, TWELVE_BIT_FLAG = 0x40, 0x20


def heif_library() -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise InputError(
            "HEIC and HEIF files need the heif extra; pip install 'imgpca[heif]'"
        ) from error
    return pillow_heif


def read_heif(path: Path, max_pixels: int) -> list[Picture]:
    """The primary image first. libheif turns the pixels upright, so the orientation is reset."""
    library = heif_library()
    library.options.DECODE_THREADS = allowed_threads()  # it has no such argument
    images = library.open_heif(path, convert_hdr_to_8bit=False)
    check_total_pixels(((1, *image.size, 1) for image in images), max_pixels)
    pictures = []
    for image in sorted(images, key=lambda image: not image.info["primary"]):
        pixels, info = np.array(image), image.info
        library.set_orientation(info)
        space = info.get("nclx_profile") or {}
        metadata = replace(
            metadata_from_info(info, image.mode),
            format="HEIF",
            lossy=True,
            coded_bits=info["bit_depth"] if pixels.dtype == np.uint16 else None,
            blocks=_colour_space_block(
                space.get("color_primaries", UNSPECIFIED),
                space.get("transfer_characteristics", UNSPECIFIED),
            ),
            omitted=("depth or gain maps",) * bool(info.get("depth_images") or info.get("aux")),
        )
        axes, colour = "YXC"[: pixels.ndim], image.mode.startswith("RGB")
        pictures.append(Picture(pixels, axes, image.has_alpha, None, colour, metadata))
    return pictures


def write_heif(file: BinaryIO, sections: Sequence[Section]) -> None:
    images = heif_library().HeifFile()
    for stack, metadata in sections:
        _, height, width, channels = stack.pixels.shape
        mode = "L" if channels == 1 else "RGB"
        mode += "" if stack.alpha is None else "a" if metadata.premultiplied else "A"
        pixels = stack.to_array("YXC")
        if pixels.dtype == np.uint16:
            bits = metadata.coded_bits or 12
            mode, pixels = f"{mode};{bits}", pixels >> 16 - bits
        info = images.add_frombytes(mode, (width, height), pixels.tobytes()).info
        kept = {name: getattr(metadata, name) for name in ("exif", "xmp", "icc_profile")}
        info |= {name: value for name, value in kept.items() if value}
        if space := _colour_space(metadata):
            info |= {"color_primaries": space[0], "transfer_characteristics": space[1]}
    threads = {"x265:pools": str(allowed_threads()), "x265:frame-threads": "1"}
    images.save(file, quality=HEIF_QUALITY, chroma=444, primary_index=0, enc_params=threads)


def _colour_space_block(primaries: int, transfer: int) -> tuple[tuple[str, bytes], ...]:
    """A wide gamut or HDR, as PNG's chunk for the same code points."""
    if primaries in SRGB_PRIMARIES and transfer in SDR_TRANSFERS:
        return ()
    return (("cICP", bytes([primaries, transfer, 0, 1])),)


def _colour_space(metadata: Metadata) -> bytes:
    return dict(metadata.blocks).get("cICP", b"")[:2]


def avif_coding(data: bytes) -> tuple[int | None, tuple[tuple[str, bytes], ...]]:
    """The bits if they are over 8, and the colour space: Pillow tells neither."""
    flags = data.partition(b"av1C")[2][2]
    bits = (12 if flags & TWELVE_BIT_FLAG else 10) if flags & HIGH_DEPTH_FLAG else None
    codes = data.partition(b"colrnclx")[2][:4]
    return bits, _colour_space_block(codes[1], codes[3]) if codes else ()


def decode_deep_avif(data: bytes, bits: int) -> Array:
    import imagecodecs

    pixels = imagecodecs.avif_decode(data, numthreads=allowed_threads())
    if pixels.dtype == np.uint8:  # the deep image was only an accessory, such as a gain map
        return pixels.astype(np.uint16) * 257
    spread: Array = pixels << 16 - bits | pixels >> 2 * bits - 16
    return spread


def write_deep_avif(file: BinaryIO, pixels: Array, metadata: Metadata) -> None:
    import imagecodecs

    bits, space = metadata.coded_bits or 12, _colour_space(metadata)
    encoded = imagecodecs.avif_encode(
        pixels >> 16 - bits,
        QUALITY,
        bitspersample=bits,
        numthreads=1,  # more would give other bytes
        primaries=space[0] if space else None,
        transfer=space[1] if space else None,
    )
    file.write(encoded)
