"""Formats other than TIFF keep their pixels and their metadata, or say what they cannot hold."""

import io
import struct
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from file_builders import (
    LATITUDE,
    PROFILE,
    XMP,
    animation_of,
    as_shown,
    camera_exif,
    camera_facts,
    through_commands,
)
from helpers import psnr
from numpy.testing import assert_array_equal
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import imgpca
from imgpca import Metadata, Picture

pillow_heif.register_heif_opener()


@pytest.fixture
def small(photo):
    return photo[40:72, 40:88]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic"])
def test_a_photo_keeps_its_look_and_its_tags(cli, small, suffix):
    name = f"a.{suffix}"
    Image.fromarray(small).save(name, exif=camera_exif(), icc_profile=PROFILE, xmp=XMP)
    for path in through_commands(cli, name):
        assert camera_facts(path) == ("Pinhole", 3200, LATITUDE)
        assert psnr(as_shown(name), as_shown(path)) > 37
        with Image.open(path) as image, Image.open(name) as source:
            assert image.info["icc_profile"] == PROFILE
            assert image.info.get("xmp") == source.info.get("xmp")


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif"])
def test_resolution_is_kept(cli, small, suffix):
    Image.fromarray(small).save(f"a.{suffix}", dpi=(300, 150))
    for path in through_commands(cli, f"a.{suffix}"):
        with Image.open(path) as image:
            assert image.info["dpi"] == pytest.approx((300, 150), abs=0.02)


def test_a_deep_png_keeps_its_bits_and_its_chunks(cli, rng):
    pixels = rng.integers(0, 65536, (9, 11, 4), np.uint16)
    blocks = (("gAMA", struct.pack(">I", 45455)), ("tEXt", b"Title\0Moth"))
    about = Metadata(
        exif=camera_exif(), xmp=XMP, icc_profile=PROFILE, dpi=(254, 254), blocks=blocks
    )
    imgpca.write("a.png", Picture(pixels, metadata=about))
    for path in through_commands(cli, "a.png"):
        assert_array_equal(imagecodecs.png_decode(path.read_bytes()), pixels, strict=True)
        with Image.open(path) as image:
            kept = [image.info[key] for key in ("gamma", "Title", "icc_profile", "dpi", "xmp")]
        assert kept == [0.45455, "Moth", PROFILE, (254, 254), XMP]
        assert camera_facts(path)[2] == LATITUDE


def png_of(width, height, depth, *chunks, interlaced=False):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, *chunks, b"IEND")
    )


def test_the_transparent_gray_of_a_shallow_png(tmp_path):
    row = b"IDAT" + zlib.compress(bytes([0, 0b00_01_10_11]))
    (tmp_path / "a.png").write_bytes(png_of(4, 1, 2, b"tRNS\0\2", row))
    expected = [[[0, 255], [85, 255], [170, 0], [255, 255]]]
    assert_array_equal(imgpca.read(tmp_path / "a.png"), expected)


@pytest.mark.parametrize("depth", [8, 16])
def test_an_interlaced_png_reads_as_a_plain_one(cli, rng, depth):
    pixels = rng.integers(0, 2**depth, (9, 11), f"uint{depth}")
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    passes = [stored[::8, ::8]]
    for step in (8, 4, 2):
        half = step // 2
        passes += [stored[::step, half::step], stored[half::step, ::half]]
    rows = b"".join(b"\0" + row.tobytes() for rows in passes for row in rows)
    Path("a.png").write_bytes(png_of(11, 9, depth, b"IDAT" + zlib.compress(rows), interlaced=True))
    assert_array_equal(imgpca.read("a.png").pixels, pixels, strict=True)


def test_a_palette_with_transparency_is_filtered_as_colours(cli, small):
    Image.fromarray(small).quantize(32).save("a.png", transparency=3)
    with Image.open("a.png") as image:
        colours = np.array(image.convert("RGBA"))
    cli("denoise", "a.png", "-k", 9)
    result = imgpca.read("denoised/a.png").pixels
    assert_array_equal(result[..., 3], colours[..., 3])
    assert_array_equal(result, imgpca.denoise(colours, k=9))


def test_a_cmyk_jpeg_stays_cmyk(cli, small):
    Image.fromarray(small).convert("CMYK").save("a.jpg", progressive=True, comment=b"proof")
    denoised, back = through_commands(cli, "a.jpg")
    assert back.name == "a.jpg.tif"
    for path in (denoised, back):
        with Image.open(path) as image:
            assert image.mode == "CMYK"
        assert psnr(as_shown("a.jpg"), as_shown(path)) > 40
    with Image.open(denoised) as image:
        assert image.info["comment"] == b"proof"


def test_an_mpo_is_one_photo(cli, small):
    image = Image.fromarray(small)
    image.save("a.mpo", save_all=True, append_images=[image.rotate(180)])
    assert imgpca.read("a.mpo").shape == small.shape
    assert "second view" in cli("denoise", "a.mpo", "-k", 3).out


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
@pytest.mark.parametrize("loop", [0, 3])
def test_an_animation_keeps_its_frames_and_timing(cli, small, suffix, loop):
    frames = []
    for shift in range(3):
        frame = Image.fromarray(small).quantize(40).convert("RGBA")
        frame.paste((0, 0, 0, 0), (8 * shift, 0, 8 * shift + 8, 8))
        frames.append(frame)
    settings = {"gif": {"disposal": 2}, "webp": {"lossless": True}}.get(suffix, {})
    name, times = f"a.{suffix}", [40, 250, 70]
    frames[0].save(name, append_images=frames[1:], duration=times, loop=loop, **settings)
    for path in through_commands(cli, name):
        pixels, durations = animation_of(path)
        assert_array_equal(pixels, animation_of(name)[0])
        assert durations == times
        assert imgpca.read(path).metadata.plays == (loop and loop + (suffix == "gif"))


def test_a_gif_that_plays_once_still_does(cli):
    frames = [Image.new("L", (8, 8), level) for level in (0, 99)]
    frames[0].save("a.gif", append_images=frames[1:], duration=50)
    with Image.open(through_commands(cli, "a.gif")[0]) as image:
        assert (image.n_frames, image.info.get("loop")) == (2, None)


def test_webp_turns_lossless_where_colour_would_smear(tmp_path, rng):
    confetti = rng.integers(0, 256, (16, 16, 3), np.uint8)
    imgpca.write(tmp_path / "a.webp", confetti)
    assert_array_equal(imgpca.read(tmp_path / "a.webp"), confetti)


def test_a_bmp_keeps_its_alpha(tmp_path, rng):
    pixels = rng.integers(0, 256, (5, 7, 4), np.uint8)
    imgpca.write(tmp_path / "a.bmp", pixels)
    with Image.open(tmp_path / "a.bmp") as image:
        assert_array_equal(image, pixels)


@pytest.mark.parametrize("white", [100, 255, 1023, 65535])
@pytest.mark.parametrize("kind, shape", [(5, (6, 7)), (6, (6, 7, 3))])
def test_pgm_and_ppm_keep_their_values_and_their_white(cli, rng, white, kind, shape):
    pixels = rng.integers(0, white + 1, shape).astype(">u2" if white > 255 else "u1")
    content = b"P%d\n7 6\n%d\n" % (kind, white) + pixels.tobytes()
    Path("a.ppm").write_bytes(content)
    text = " ".join(map(str, pixels.flat))
    Path("plain.ppm").write_text(f"P{kind - 3}\n# scanned\n7 6\n{white}\n{text}\n")
    for name in ("a.ppm", "plain.ppm"):
        assert_array_equal(imgpca.read(name), pixels)
    assert [path.read_bytes() for path in through_commands(cli, "a.ppm")] == [content] * 2


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_ten_bits_are_not_cut_to_eight(cli, suffix):
    ramp = np.dstack([np.add.outer(np.arange(64), np.arange(64)) + 400] * 3).astype(np.uint16)
    if suffix == "avif":
        Path("a.avif").write_bytes(imagecodecs.avif_encode(ramp, 100, bitspersample=10))
    else:
        pillow_heif.encode("RGB;10", (64, 64), ramp.tobytes(), "a.heic", quality=-1, chroma=444)
    for path in through_commands(cli, f"a.{suffix}"):
        pixels = imgpca.read(path).pixels
        assert pixels.dtype == np.uint16
        assert np.abs((pixels >> 6) - ramp.astype(int)).mean() < 0.9  # 8 bits would give 1 or more


def test_heic_without_the_extra_names_it(cli, small, monkeypatch):
    Image.fromarray(small).save("a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    run = cli("denoise", "a.heic")
    assert run.code == 1 and "imgpca[heif]" in run.err


def test_content_decides_over_the_extension(cli, rng):
    pixels = rng.integers(0, 256, (8, 8, 4), np.uint8)
    Image.fromarray(pixels).save("a.JPG", "PNG")
    denoised, _ = through_commands(cli, "a.JPG")
    with Image.open(denoised) as image:
        assert (denoised.name, image.format) == ("a.JPG", "PNG")
        assert_array_equal(image, pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_stripping_leaves_the_picture_upright(cli, small, orientation):
    text = PngInfo()
    text.add_text("Author", "Pinhole")
    Image.fromarray(small).save("a.png", exif=camera_exif(orientation), pnginfo=text)
    for path in through_commands(cli, "a.png", "--strip-metadata"):
        assert_array_equal(as_shown(path), as_shown("a.png"))
        assert b"Pinhole" not in path.read_bytes() and b"eXIf" not in path.read_bytes()
        assert cli("compare", "a.png", path, "--json").records[0]["rmse"] == 0


def test_what_a_format_cannot_hold_is_said(cli, small):
    Image.fromarray(small).save("a.png", exif=camera_exif(), icc_profile=PROFILE)
    notes = [
        f"BMP cannot hold the {one}, which is left out" for one in ("EXIF data", "colour profile")
    ]
    command = "denoise", "a.png", "--sigma", 0, "--format", "bmp", "--overwrite"
    assert cli(*command, "--json").records[0]["notes"] == notes
    assert f"note: a.png: {notes[0]}" in cli(*command).out
    assert_array_equal(as_shown("denoised/a.bmp"), as_shown("a.png"))
    with pytest.warns(imgpca.LossWarning) as caught:
        imgpca.write("b.bmp", imgpca.read("a.png"))
    assert [str(warning.message) for warning in caught] == notes


@pytest.mark.parametrize(
    "suffix, shape, dtype, cause",
    [
        ("webp", (8, 8, 3), "u2", "uint16"),
        ("avif", (8, 8, 3), "u2", "16 bits"),
        ("png", (8, 8), "f4", "float32"),
        ("jpg", (8, 8, 4), "u1", "alpha"),
        ("png", (2, 8, 8, 3), "u1", "stack of 2"),
        ("webp", (1, 16384), "u1", "16,383"),
    ],
)
def test_pixels_that_do_not_fit_are_refused(tmp_path, suffix, shape, dtype, cause):
    axes = "NYXC" if len(shape) == 4 else None
    with pytest.raises(imgpca.InputError, match=f"cannot hold .*{cause}.*; write a TIFF"):
        imgpca.write(tmp_path / f"a.{suffix}", np.zeros(shape, dtype), axes=axes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["jpg", "avif", "tif"])
def test_exif_that_does_not_fit_costs_only_the_exif(tmp_path, small, suffix):
    exif = camera_exif() + bytes(70_000) if suffix == "jpg" else b"Exif\0\0garbled!"
    with pytest.warns(imgpca.LossWarning, match="EXIF"):
        imgpca.write(tmp_path / f"a.{suffix}", Picture(small, metadata=Metadata(exif=exif)))
    upright = np.rot90(small, -1) if suffix == "jpg" else small
    assert psnr(upright, as_shown(tmp_path / f"a.{suffix}")) > 36


def test_write_and_read_an_ipca_file(tmp_path, small):
    about = Metadata(format="JPEG", lossy=True, exif=camera_exif(), dpi=(72, 72))
    imgpca.write(tmp_path / "a.IPCA", Picture(small, metadata=about))
    picture = imgpca.read(tmp_path / "a.IPCA")
    assert picture.metadata == about and psnr(small, picture) > 39
    imgpca.write(tmp_path / "b.ipca", picture, strip_metadata=True)
    bare = imgpca.read(tmp_path / "b.ipca")
    assert (bare.metadata, bare.shape) == (replace(about, exif=None), (48, 32, 3))


def test_a_small_jpeg_that_grows_is_reported(cli, photo):
    Image.fromarray(photo).save("a.jpg", quality=10)
    (record,) = cli("compress", "a.jpg", "-k", 96, "--json").records
    assert record["source_ratio"] < 1 and "larger than its source" in record["notes"][0]


@pytest.mark.parametrize(
    "suffix", ["png", "jpg", "gif", "bmp", "webp", "avif", "heic", "ppm", "npy", "tif", "ipca"]
)
def test_the_limit_and_a_cut_in_every_format(tmp_path, small, suffix):
    path = tmp_path / f"a.{suffix}"
    imgpca.write(path, np.array(Image.fromarray(small).quantize(200).convert("RGB")))
    assert imgpca.read(path, max_pixels=32 * 48).shape == small.shape
    with pytest.raises(imgpca.InputError, match=r"1,536 pixels.*with max_pixels"):
        imgpca.read(path, max_pixels=32 * 48 - 1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(imgpca.ImgpcaError, match=r"cannot be read|damaged"):
        imgpca.read(path)


def test_a_huge_header_is_refused_by_every_command(cli):
    Path("a.png").write_bytes(png_of(50_000, 50_000, 8, b"IDAT"))
    imgpca.write("b.ipca", np.zeros((9, 9), np.uint8))
    for command in ("denoise a.png", "compress a.png", "compare a.png a.png"):
        assert "2,500,000,000 pixels in memory, over the limit" in cli(*command.split()).err
    assert (
        "81 pixels in memory, over the limit" in cli("decompress", "b.ipca", "--max-pixels", 80).err
    )


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "ppm"])
def test_the_limit_of_pillow_is_neither_applied_nor_changed(tmp_path, small, monkeypatch, suffix):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    imgpca.write(tmp_path / f"a.{suffix}", small)
    assert imgpca.read(tmp_path / f"a.{suffix}").shape == small.shape
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_gif_frame_may_enlarge_the_canvas(tmp_path):
    small, large = io.BytesIO(), io.BytesIO()
    Image.new("L", (2, 2), 50).save(small, "GIF", optimize=False)
    Image.new("L", (4, 3), 200).save(large, "GIF", optimize=False)
    header_and_palette = 13 + 3 * 256
    (tmp_path / "a.gif").write_bytes(small.getvalue()[:-1] + large.getvalue()[header_and_palette:])
    first, second = imgpca.read(tmp_path / "a.gif").pixels
    assert first.tolist() == [[50, 50, 0, 0], [50, 50, 0, 0], [0, 0, 0, 0]]
    assert (second == 200).all()


@pytest.mark.parametrize("suffix", ["webp", "png", "gif"])
@pytest.mark.parametrize("order", [[0, 0, 1, 1, 0], [0, 0]])
def test_equal_frames_stay_frames(tmp_path, rng, suffix, order):
    first = 255 * rng.integers(0, 2, (12, 14, 3), np.uint8)
    second = first.copy()
    second[3:8, 5:9] ^= 255
    frames = np.array([first, second])[order]
    durations = [30, 2000, 50, 60, 70][: len(order)]
    metadata = imgpca.Metadata(format="WEBP", durations=tuple(durations))
    imgpca.write(tmp_path / f"a.{suffix}", imgpca.Picture(frames, "NYXC", metadata=metadata))
    shown, times = animation_of(tmp_path / f"a.{suffix}")
    assert np.array_equal(shown[..., :3], frames) and times == durations


def test_a_webp_of_equal_frames_keeps_its_alpha_and_metadata(tmp_path, rng):
    frames = rng.integers(1, 255, (2, 12, 14, 4), np.uint8)[[0, 0, 1]]
    kept = {"exif": camera_exif(), "xmp": XMP, "icc_profile": PROFILE, "plays": 3}
    metadata = imgpca.Metadata(format="WEBP", durations=(10, 20, 30), **kept)
    imgpca.write(tmp_path / "a.webp", imgpca.Picture(frames, "NYXC", metadata=metadata))
    picture = imgpca.read(tmp_path / "a.webp")
    assert np.array_equal(picture.pixels, frames) and picture.metadata == metadata
