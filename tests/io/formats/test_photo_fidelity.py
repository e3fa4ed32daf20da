"""What new pixels must not lose, or make false, in the files of cameras and editors."""

import io
import struct
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.JpegImagePlugin import get_sampling
from PIL.PngImagePlugin import PngInfo

import imgpca
import imgpca.pillow
from imgpca.io.directories import Field, directory_bytes
from imgpca.io.exif import exif_directory

QUICK = "--sigma", 10, "--effort", "fast"


def convert(source, target, **options):
    """Returns the notes."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", imgpca.LossWarning)
        imgpca.write(target, imgpca.read(source), **options)
    return str([str(one.message) for one in seen])


@pytest.fixture
def noisy(photo):
    return Image.fromarray(as_uint8(with_noise(photo, 10)))


@pytest.mark.parametrize("quality, subsampling", [(60, 2), (75, 2), (90, 1), (98, 0)])
def test_a_denoised_jpeg_does_not_grow_or_get_its_blocks_back(cli, noisy, quality, subsampling):
    noisy.save("a.jpg", quality=quality, subsampling=subsampling, progressive=quality == 90)
    cli("denoise", "a.jpg", *QUICK)
    assert Path("denoised/a.jpg").stat().st_size <= Path("a.jpg").stat().st_size
    exact = imgpca.denoise("a.jpg", sigma=10, effort="fast").pixels
    Image.fromarray(exact).save("alike.jpg", quality=quality, subsampling=subsampling)
    with Image.open("denoised/a.jpg") as result, Image.open("alike.jpg") as alike:
        assert get_sampling(result) == subsampling and ("progressive" in result.info) == (
            quality == 90
        )
        assert psnr(exact, result) > psnr(exact, alike) + (0.3 if quality < 95 else -0.01)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic", "jxl"])
def test_quality_sets_the_size(cli, noisy, suffix):
    noisy.save("a.png")
    for quality in (30, 80):
        cli("denoise", "a.png", "--sigma", 0, "--quality", quality, "-o", f"{quality}.{suffix}")
    assert 2 * Path(f"30.{suffix}").stat().st_size < Path(f"80.{suffix}").stat().st_size


def test_a_quality_that_cannot_apply_is_explained(cli, noisy):
    noisy.save("a.png")
    assert "no effect" in cli("denoise", "a.png", "--sigma", 0, "--quality", 50).out
    run = cli("denoise", "a.png", "--quality", 0)
    assert run.code == 2 and "--quality 0" in run.err


@pytest.mark.parametrize("suffix", ["png", "webp", "avif", "tif", "jxl", "jp2"])
def test_exif_keeps_its_accents_and_types(cli, noisy, suffix):
    artist, bias, note = "José Müller\0".encode(), struct.pack("<ii", 0, 3), b"absolute offsets"
    inner = {Base.ExposureBiasValue: Field(10, bias), Base.MakerNote: Field(7, note)}
    top = {Base.Artist: Field(2, artist), Base.Orientation: Field(3, b"\6\0"), IFD.Exif: inner}
    noisy.save("a.jpg", exif=(data := b"Exif\0\0II*\0\x08\0\0\0" + directory_bytes(top, 8)))
    with Image.open("a.jpg") as source:  # Pillow vouches for the builder
        assert source.getexif().get_ifd(IFD.Exif)[Base.MakerNote] == note
    notes = convert("a.jpg", name := f"b.{suffix}")
    assert artist in Path(name).read_bytes()
    back = exif_directory(imgpca.read(name).metadata.exif)
    assert back[IFD.Exif][Base.ExposureBiasValue][:2] == (10, bias)
    if suffix == "tif":
        assert Base.MakerNote not in back[IFD.Exif] and "maker note" in notes
    else:
        assert back[IFD.Exif][Base.MakerNote].offset == data.index(note) - 6
    is_turned = back[Base.Orientation].value == b"\1\0"
    assert imgpca.read(name).shape[:2] == (noisy.size if is_turned else noisy.size[::-1])


def test_what_follows_a_jpeg_gets_a_note_and_leaves_its_xmp(cli, noisy):
    xmp = (
        b'<rdf:Description dc:title="kept" GCamera:MotionPhoto="1"><Container:Directory><rdf:Seq/>'
        b"</Container:Directory></rdf:Description>"
    )
    noisy.save(file := io.BytesIO(), "JPEG", xmp=xmp)
    Path("a.jpg").write_bytes(file.getvalue() + b"\0\0\0\x18ftypmp42" + bytes(500))
    assert "video" in convert("a.jpg", "b.jpg")
    with Image.open("b.jpg") as result:
        assert result.info["xmp"] == b'<rdf:Description dc:title="kept"></rdf:Description>'


def test_an_ome_tiff_does_not_name_its_source(cli, gray):
    tifffile.imwrite("a.ome.tif", np.array([gray[80:112, 80:112]] * 2), metadata={"axes": "ZYX"})
    xml = tifffile.tiffcomment("a.ome.tif")
    own = xml.split('UUID="')[1].split('"')[0]
    named = f'PlaneCount="2"><UUID FileName="a.ome.tif">{own}</UUID></TiffData>'
    tifffile.tiffcomment("a.ome.tif", xml.replace('PlaneCount="2"/>', named))
    cli("denoise", "a.ome.tif", *QUICK, "-o", "b.ome.tif")
    with tifffile.TiffFile("b.ome.tif") as tiff:
        assert "a.ome.tif" not in tiff.ome_metadata and own not in tiff.ome_metadata
        assert tiff.series[0].axes == "ZYX"
        assert "sigma 10" in tiff.pages.first.tags["ImageHistory"].value


def test_a_gray_profile_is_not_put_on_colour_pixels(cli, gray):
    Image.fromarray(gray).save("a.png", icc_profile=imagecodecs.cms_profile("gray", gamma=2.2))
    assert "colour profile" in convert("a.png", "b.webp")
    with Image.open("b.webp") as result:
        assert not result.info.get("icc_profile")


def test_premultiplied_colours_stay_within_alpha(cli, rng):
    alpha = np.clip((28 - np.hypot(*np.indices((64, 64)) - 32)) * 30, 0, 255).astype("u1")[
        ..., None
    ]
    colours = as_uint8(as_uint8(rng.normal([250, 240, 200], 15, (64, 64, 3))) * (alpha / 255))
    tifffile.imwrite("a.tif", np.dstack([colours, alpha]), extrasamples=["assocalpha"])
    imgpca.write("a.ipca", imgpca.read("a.tif"))
    for result in (imgpca.denoise("a.tif", sigma=15), imgpca.read("a.ipca")):
        assert (result.pixels[..., :3] <= alpha).all()
    with Image.open("a.ipca") as straight:
        assert_allclose(
            np.asarray(straight)[alpha[..., 0] > 60].mean(axis=0)[:3], (245, 238, 200), atol=6
        )
    glowing = np.dstack([np.maximum(colours, 9), alpha])
    tifffile.imwrite("b.tif", glowing, extrasamples=["assocalpha"])
    imgpca.compress("b.tif", max_error=0, out="b.ipca")
    assert_array_equal(imgpca.read("b.ipca").pixels, glowing)


@pytest.mark.parametrize("mode", ["LAB", "HSV", "YCbCr"])
def test_other_colour_spaces_of_pillow(cli, photo, noisy, mode):
    image = noisy.convert(mode)
    result = imgpca.denoise(image, effort="fast")
    assert result.mode == mode and psnr(photo, result.convert("RGB")) > psnr(photo, noisy) + 3
    imgpca.write("a.tif", image)
    with Image.open("a.tif") as back:
        assert psnr(noisy, back.convert("RGB")) > 35


def test_ycbcr_keeps_its_black_and_white(cli, photo):
    studio = (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1)
    tifffile.imwrite("a.tif", photo, photometric="ycbcr", subsampling=(1, 1))
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        tiff.pages.first.tags["ReferenceBlackWhite"].overwrite(studio)
    convert("a.tif", "b.tif")
    with tifffile.TiffFile("b.tif") as tiff:
        assert tiff.pages.first.tags["ReferenceBlackWhite"].value == studio


def test_any_text_and_a_large_profile_in_a_png(cli, photo):
    chunks, profile = PngInfo(), imagecodecs.cms_profile("srgb") + bytes(1_100_000)
    for key in ("dpi", "duration", "exif", "transparency"):
        chunks.add_text(key, "words", zip=key == "exif")
    Image.fromarray(photo).save(file := io.BytesIO(), "PNG", pnginfo=chunks, icc_profile=profile)
    scale = b"sCAL\x011e-6\x001e-6"
    scale = struct.pack(">I", len(scale) - 4) + scale + struct.pack(">I", zlib.crc32(scale))
    Path("a.png").write_bytes(file.getvalue()[:33] + scale + file.getvalue()[33:])
    assert convert("a.png", "b.png") == "[]"
    assert_array_equal(imagecodecs.png_decode(content := Path("b.png").read_bytes()), photo)
    assert scale in content and b"duration\0words" in content
    assert imgpca.read("b.png").metadata.icc_profile == profile


@pytest.mark.parametrize(
    "dtype, settings",
    [
        ("u1", {"tile": (16, 16)}),
        ("u2", {"bitspersample": 12}),
        ("?", {}),
        ("u1", {"imagej": True, "truncate": True}),
    ],
)
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_cut_tiff_is_refused(tmp_path, gray, dtype, settings, share):
    frames = np.array([gray] * 4 if "imagej" in settings else gray, dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", frames, **settings)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(imgpca.InputError, match="truncated"):
        imgpca.read(path)


DECODERS = {
    "jxl": imagecodecs.jpegxl_decode,
    "jp2": imagecodecs.jpeg2k_decode,
    "j2k": imagecodecs.jpeg2k_decode,
}


@pytest.mark.parametrize("suffix", DECODERS)
@pytest.mark.parametrize("channels, white", [(1, 255), (3, 255), (4, 65535), (1, 4095), (2, 255)])
def test_jpeg_xl_and_2000_are_exact_at_each_depth(cli, rng, suffix, channels, white):
    pixels = rng.integers(0, white, (40, 56, channels), np.min_scalar_type(white)).squeeze()
    metadata = imgpca.Metadata(max_value=white if white == 4095 else None)
    alpha = channels % 2 == 0 and suffix != "j2k"
    imgpca.write(name := f"a.{suffix}", imgpca.Picture(pixels, alpha=alpha, metadata=metadata))
    cli("compress", name, "--max-error", 0), cli("decompress", "compressed")
    assert_array_equal(DECODERS[suffix](Path("decompressed", name).read_bytes()), pixels)
    picture = imgpca.read(Path("decompressed", name))
    assert (picture.alpha, picture.metadata.max_value) == (alpha, metadata.max_value)
    Path(name).write_bytes(Path(name).read_bytes()[:-500])
    assert "cannot be read" in cli("denoise", name).err


def test_jpeg_2000_keeps_its_profile_and_does_not_apply_it(cli, photo):
    profile = imagecodecs.cms_profile("adobergb")
    imgpca.write("a.jp2", imgpca.Picture(photo, metadata=imgpca.Metadata(icc_profile=profile)))
    assert convert("a.jp2", "b.png") == "[]"
    with Image.open("a.jp2") as stored, Image.open("b.png") as result:
        assert_array_equal(stored, photo), assert_array_equal(result, photo)
        assert result.info["icc_profile"] == profile


@pytest.mark.parametrize("space", [(9, 16), (12, 13), (1, 8), (9, 18)])
def test_jpeg_xl_keeps_a_wide_or_linear_colour_space(cli, photo, space):
    blocks, pixels = (("cICP", bytes([*space, 0, 1])),), photo * np.uint16(257)
    imgpca.write("a.jxl", imgpca.Picture(pixels, metadata=imgpca.Metadata(blocks=blocks)))
    assert_array_equal(imagecodecs.jpegxl_decode(Path("a.jxl").read_bytes()), pixels)
    assert imgpca.read("a.jxl").metadata.blocks == blocks
