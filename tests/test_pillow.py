import io

import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence

import imgpca
import imgpca.pillow
from imgpca import limits


def opened(image, **options):
    data = imgpca.compress(image, k=2, mode="rows", **options).data
    return Image.open(io.BytesIO(data)), imgpca.decompress(data)


@pytest.mark.parametrize(
    "dtype, channels, mode",
    [
        ("bool", (), "1"),
        ("uint8", (), "L"),
        ("uint8", (2,), "LA"),
        ("uint8", (3,), "RGB"),
        ("uint8", (4,), "RGBA"),
        ("uint16", (), "I;16"),
        ("int16", (), "I"),
        ("float32", (), "F"),
    ],
)
def test_pillow_gives_what_decompress_does(rng, dtype, channels, mode):
    pixels = (rng.integers(-1, 2, (9, 13, *channels)) * 999).astype(dtype)
    image, expected = opened(pixels, alpha=mode.endswith("A"))
    assert (image.format, image.mode, image.size) == ("IPCA", mode, (13, 9))
    assert np.array_equal(image, expected)


def test_a_stack_on_disk_is_a_sequence(digits, tmp_path):
    packed = imgpca.compress(digits[:5], mode="image", k=3)
    (tmp_path / "set.ipca").write_bytes(packed.data)
    with Image.open(tmp_path / "set.ipca") as image:
        frames = [np.array(frame) for frame in ImageSequence.Iterator(image)]
        image.seek(1)
        assert np.array_equal([*frames, image], packed.image[[0, 1, 2, 3, 4, 1]])


def test_cmyk_and_orientation_arrive():
    source, exif = Image.new("CMYK", (12, 8), (9, 8, 7, 6)), Image.Exif()
    exif[0x0112] = 6
    source.info.update(exif=exif.tobytes(), dpi=(300, 300))
    image, _ = opened(source)
    assert (image.getpixel((0, 0)), image.info["dpi"]) == ((9, 8, 7, 6), (300, 300))
    assert (image.mode, ImageOps.exif_transpose(image).size) == ("CMYK", (8, 12))


@pytest.mark.parametrize("shape, dtype", [((9, 9, 3), "u2"), ((9, 9), "f8"), ((9, 9, 4), "u1")])
def test_what_pillow_would_cut_or_misread_is_refused(shape, dtype):
    with pytest.raises(OSError, match=r"imgpca\.read"):
        opened(np.ones(shape, dtype), alpha=False)


def test_a_damaged_file_raises_pillows_kind_of_error():
    data = imgpca.compress(np.eye(9, dtype="u1"), k=1, mode="rows").data
    with pytest.raises(OSError, match="damaged"):
        Image.open(io.BytesIO(data[:-3]))


def test_the_pixel_limit_counts_every_frame(digits, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 2 * 784)
    with pytest.raises(OSError, match="2,352 pixels in memory, over the limit"):
        opened(digits[:3], axes="NYX")


@pytest.mark.parametrize("mode", ["LAB", "YCbCr"])
def test_colours_that_are_not_rgb_keep_their_mode(photo, mode):
    original = Image.fromarray(photo[:16, :16]).convert(mode)
    with Image.open(io.BytesIO(imgpca.compress(original, max_error=0).data)) as image:
        assert (image.mode, image.tobytes()) == (mode, original.tobytes())
