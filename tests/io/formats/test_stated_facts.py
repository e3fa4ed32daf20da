"""What a file says of its values holds in its outputs."""

import bz2
import gzip
import io
import struct
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from astropy.io import fits
from file_builders import PROFILE
from PIL import Image, PngImagePlugin

import imgpca
from imgpca import Metadata, Picture
from imgpca.io.formats.boxes import box, read_boxes

FEI = (34682, "s", 0, "[Scan]\r\nPixelWidth=2.5e-009\r\nPixelHeight=5e-009\r\n", True)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frames(rng):
    return rng.integers(0, 200, (5, 24, 32), np.uint8)


def through_archive(source, target, **selection):
    imgpca.compress(source, out="a.ipca")
    return imgpca.decompress("a.ipca", out=target, **selection)


@pytest.mark.parametrize("byteorder", "<>")
def test_each_page_keeps_its_makers_tags(frames, byteorder):
    with tifffile.TiffWriter("a.tif", byteorder=byteorder) as file:
        for number, frame in enumerate(frames):
            time = (65000, "d", 1, number / 4, True)
            file.write(frame, metadata=None, extratags=[time] if number else [FEI, time])
    result = through_archive("a.tif", "b.tif")
    assert result.spacing == pytest.approx({"Y": 0.005, "X": 0.0025})
    with tifffile.TiffFile("b.tif") as file:
        assert np.array_equal(file.asarray(), frames)
        assert file.fei_metadata["Scan"]["PixelWidth"] == 2.5e-9
        assert [page.aspage().tags[65000].value for page in file.pages] == [0, 0.25, 0.5, 0.75, 1]


def test_a_makers_binary_tag_stays_out_of_crops_and_stripped_files(frames):
    preview = (65001, 7, 256, bytes(range(256)), True)
    tifffile.imwrite("a.tif", frames[0], metadata=None, extratags=[FEI, preview])
    through_archive("a.tif", "whole.tif")
    through_archive("a.tif", "crop.tif", region=(0, 0, 8, 8))
    imgpca.write("bare.tif", imgpca.read("a.tif"), strip_metadata=True)
    for name, codes in {"whole": {34682, 65001}, "crop": {34682}, "bare": set()}.items():
        with tifffile.TiffFile(f"{name}.tif") as file:
            assert {tag.code for tag in file.pages.first.tags if tag.code > 1000} == codes
        assert imgpca.open(f"{name}.tif").spacing["X"] == pytest.approx(0.0025)


def test_the_spacing_in_a_tag_with_offsets_goes_into_ome(frames):
    def write(offset):
        header = struct.pack("<4s54xHhhI", b"SIS0", 1, 1, 1, offset)
        general = struct.pack("<10xhdd84x", -9, 250.0, 250.0)
        tag = (33560, 7, 0, header + general, True)
        tifffile.imwrite("a.tif", frames[0], metadata=None, extratags=[tag])
        return Path("a.tif").read_bytes().index(general)

    write(write(0))
    with pytest.warns(imgpca.LossWarning, match="OlympusSIS"):
        imgpca.write("b.tif", imgpca.read("a.tif"))
    pixels = tifffile.xml2dict(tifffile.tiffcomment("b.tif"))["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeXUnit"]) == (pytest.approx(0.25), "µm")


def test_units_get_the_names_that_ome_has(frames):
    spacing = (("T", 5, "minute"), ("Y", 2, "micrometer"), ("X", 2, "cubit"))
    with pytest.warns(imgpca.LossWarning, match="spacing in cubit"):
        imgpca.write("a.tif", Picture(frames, "TYX", metadata=Metadata(spacing=spacing)))
    pixels = tifffile.xml2dict(tifffile.tiffcomment("a.tif"))["OME"]["Image"]["Pixels"]
    assert (pixels["TimeIncrementUnit"], pixels["PhysicalSizeYUnit"]) == ("min", "µm")
    assert "PhysicalSizeX" not in pixels


@pytest.mark.filterwarnings("ignore::imgpca.LossWarning")
def test_a_part_of_a_stack_keeps_the_spacing_that_still_holds(frames):
    stated = {"axes": "ZYX", "spacing": 2.5, "unit": "um", "xorigin": 10}
    tifffile.imwrite("a.tif", frames, imagej=True, resolution=(2, 2), metadata=stated)
    through_archive("a.tif", "crop.tif", region=(4, 4, 8, 8))
    with tifffile.TiffFile("crop.tif") as file:
        assert np.array_equal(file.asarray(), frames[:, 4:12, 4:12])
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["xorigin"]) == (2.5, 6)
    in_a_row = through_archive("a.tif", "b.tif", frames=slice(1, 4))
    assert in_a_row.spacing == {"Z": 2.5, "Y": 0.5, "X": 0.5}
    assert through_archive("a.tif", "c.tif", frames=[0, 2, 3]).spacing == {"Y": 0.5, "X": 0.5}


def test_a_copy_of_an_ome_tiff_does_not_need_its_source():
    planes = np.full((2, 16, 16), 7, np.uint8)
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="16" '
        'SizeY="16" SizeZ="2" SizeC="1" SizeT="1"><Channel ID="Channel:0:0" SamplesPerPixel="1"/>'
        '<TiffData PlaneCount="2"><UUID FileName="a.ome.tif">urn:uuid:1</UUID></TiffData>'
        "</Pixels></Image></OME>"
    )
    tifffile.imwrite("a.ome.tif", planes, description=xml, metadata=None, ome=False)
    imgpca.denoise("a.ome.tif", out="b.ome.tif", k=1)
    Path("a.ome.tif").unlink()
    with tifffile.TiffFile("b.ome.tif") as file:
        assert "FileName" not in file.ome_metadata
        assert file.series[0].axes == "ZYX" and np.array_equal(file.asarray(), planes)


def test_fits_tiles_keep_no_checksum_of_other_pixels(frames):
    plain = fits.ImageHDU(frames[0], name="SCI")
    plain.add_checksum()
    fits.CompImageHDU(plain.data, plain.header).writeto("a.fits", checksum=True)
    picture = imgpca.read("a.fits")
    imgpca.write("b.fits", Picture(frames[1], picture.axes, metadata=picture.metadata))
    with fits.open("b.fits", disable_image_compression=True) as units:
        assert "ZDATASUM" not in units[1].header and units[1].verify_checksum() == 1


@pytest.mark.parametrize("scale", [0.37, 2])
def test_max_error_holds_after_the_files_scaling(rng, scale):
    unit = fits.PrimaryHDU(rng.normal(500, 20, (48, 48)).astype(np.int16))
    unit.header["BSCALE"] = scale
    unit.writeto("a.fits")
    imgpca.compress("a.fits", out="a.ipca", max_error=1.7 * scale)
    imgpca.decompress("a.ipca", out="b.fits")
    assert fits.getheader("b.fits")["BSCALE"] == scale
    assert 0 < np.abs(fits.getdata("b.fits") - fits.getdata("a.fits")).max() <= 1.7 * scale


def write_jp2(pixels, roles):
    """In sRGB, with a kind and a colour for each channel."""
    height, width, channels = pixels.shape
    header = box(b"ihdr", struct.pack(">2IH4B", height, width, channels, 7, 7, 0, 0))
    header += box(b"colr", b"\1\0\0\0\0\0\x10")
    entries = b"".join(struct.pack(">3H", number, *role) for number, role in enumerate(roles))
    header += box(b"cdef", channels.to_bytes(2) + entries)
    stream = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, planar=False)
    opening = box(b"jP  ", b"\r\n\x87\n") + box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
    Path("a.jp2").write_bytes(opening + box(b"jp2h", header) + box(b"jp2c", bytes(stream)))
    return header


def test_a_jp2_keeps_its_colours_beside_infrared(frames):
    header = write_jp2(np.dstack(frames[:4]), [(0, 1), (0, 2), (0, 3), (65535, 65535)])
    through_archive("a.jp2", "b.jp2")
    assert dict(read_boxes(Path("b.jp2").read_bytes()))[b"jp2h"] == header


def test_the_channels_of_a_jp2_come_in_the_order_that_it_states(frames):
    write_jp2(np.dstack(frames[:3]), [(0, 3), (0, 2), (0, 1)])
    shown = imagecodecs.jpeg2k_decode(Path("a.jp2").read_bytes())
    assert np.array_equal(shown, np.dstack(frames[2::-1]))
    assert np.array_equal(imgpca.read("a.jp2").pixels, shown)


def test_a_jpeg_packed_as_jpeg_xl_has_its_profile(photo):
    jpeg = io.BytesIO()
    Image.fromarray(photo[:16, :16]).save(jpeg, "JPEG", icc_profile=PROFILE)
    Path("a.jxl").write_bytes(imagecodecs.jpegxl_encode_jpeg(jpeg.getvalue()))
    assert imgpca.read("a.jxl").metadata.icc_profile == PROFILE


def test_jpeg_xl_that_would_come_as_linear_light_is_refused():
    # Lowest bit first: 8x8 pixels of 8 bits, no extra channels, coded in XYB, and an RGB profile.
    bits = "1" "00000" "100" "00" "000" "1" "00" "1" "0" "1" "00"  # fmt: skip
    Path("a.jxl").write_bytes(b"\xff\x0a" + int(bits[::-1], 2).to_bytes(8, "little"))
    with pytest.raises(imgpca.InputError, match="both loss and an ICC profile"):
        imgpca.read("a.jxl")


@pytest.mark.parametrize("axes", ["ZCYX", "YXS"])
def test_an_ome_pyramid_is_made_anew(rng, axes):
    shape = {"ZCYX": (2, 2, 16, 24), "YXS": (16, 24, 3)}[axes]
    small = rng.integers(0, 200, shape, np.uint8)
    full = small.repeat(2, axes.index("Y")).repeat(2, axes.index("X"))
    with tifffile.TiffWriter("a.ome.tif") as file:
        file.write(full, subifds=1, tile=(16, 16), metadata={"axes": axes})
        file.write(small, subfiletype=1, tile=(16, 16))
    through_archive("a.ome.tif", "b.ome.tif")
    with tifffile.TiffFile("b.ome.tif") as file:
        (series,) = file.series
        assert [level.asarray().tolist() for level in series.levels] == [
            full.tolist(),
            small.tolist(),
        ]


@pytest.mark.parametrize("unit", ["min", "hours", "µs"])
def test_a_unit_of_time_reaches_zarr_and_comes_back(frames, unit):
    imgpca.write("a.zarr", Picture(frames, "TYX", metadata=Metadata(spacing=(("T", 5, unit),))))
    (pyramid,) = zarr.open_group("a.zarr").attrs["ome"]["multiscales"]
    names = {"min": "minute", "hours": "hour", "µs": "microsecond"}
    assert pyramid["axes"][0]["unit"] == names[unit]
    assert imgpca.open("a.zarr").spacing == {"T": 5}


@pytest.mark.parametrize("name", ["a.zarr", "a.mrc", "a.nii"])
def test_a_spacing_in_an_unknown_unit_is_not_lost_in_silence(frames, name):
    picture = Picture(frames, "ZYX", metadata=Metadata(spacing=(("Z", 5, "league"),)))
    with pytest.warns(imgpca.LossWarning, match="spacing in league"):
        imgpca.write(name, picture)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("reversible", ["YES", "NO"])
def test_a_jp2_with_alpha_of_one_bit_reads_as_in_gdal(frames, reversible):
    bands = frames[:4].copy()
    bands[3] = 255 * (np.arange(32) > 9)
    settings = {"ALPHA": "YES", "1BIT_ALPHA": "YES", "REVERSIBLE": reversible, "QUALITY": 100}
    with rasterio.open("a.jp2", "w", "JP2OpenJPEG", 32, 24, 4, dtype="uint8", **settings) as file:
        file.write(bands)
    with rasterio.open("a.jp2") as file:
        assert np.array_equal(imgpca.read("a.jp2").pixels, np.dstack(file.read()))


@pytest.mark.parametrize(("kind", "channels"), [("adobergb", 3), ("gray", 1)])
def test_exact_jpeg_xl_holds_a_profile(rng, kind, channels):
    profile = imagecodecs.cms_profile(kind, gamma=1.8 if kind == "gray" else None)
    pixels = rng.integers(0, 2**16, (24, 32, channels), np.uint16).squeeze()
    report = imgpca.compress(Picture(pixels, metadata=Metadata(icc_profile=profile)), out="a.jxl")
    assert not any("profile" in note for note in report.notes)
    assert np.array_equal(imagecodecs.jpegxl_decode(Path("a.jxl").read_bytes()), pixels)
    assert imgpca.read("a.jxl").metadata.icc_profile == profile


def test_jpeg_xl_does_not_turn_nan_into_infinity():
    with pytest.raises(imgpca.InputError, match="NaN in float16"):
        imgpca.write("a.jxl", np.full((8, 8), np.nan, np.float16))


def test_a_png_keeps_the_chunks_that_are_safe_to_copy(frames):
    chunks = PngImagePlugin.PngInfo()
    for name, content in {b"sBIT": b"\6", b"bKGD": b"\0\7", b"prVt": b"a", b"prVT": b"b"}.items():
        chunks.add(name, content)
    chunks.add(b"laTe", b"c", after_idat=True)
    Image.fromarray(frames[0]).save("a.png", pnginfo=chunks)
    assert any("(prVT)" in note for note in imgpca.compress("a.png", out="a.ipca").notes)
    imgpca.decompress("a.ipca", out="b.png")
    with Image.open("b.png") as result:
        result.load()
        assert result.private_chunks == [(b"prVt", b"a"), (b"laTe", b"c", True)]
    assert b"sBIT\6" in Path("b.png").read_bytes()
    assert b"bKGD\0\7" in Path("b.png").read_bytes()
    imgpca.write("c.png", imgpca.read("b.png"), strip_metadata=True)
    assert b"prVt" not in Path("c.png").read_bytes()


@pytest.mark.parametrize(
    ("segment", "trailer", "loss"),
    [
        (b"\xff\xe4\0\x66" + b"heat" * 25, b"", r"maker's data \(APP4\)"),
        (b"", b"\0\0\0\x18ftypmp42" + bytes(99), "video"),
    ],
)
def test_lossless_keeps_a_jpeg_that_holds_more_than_its_picture(frames, segment, trailer, loss):
    Image.fromarray(frames[0]).save("a.jpg", extra=segment)
    content = Path("a.jpg").read_bytes() + trailer
    Path("a.jpg").write_bytes(content)
    imgpca.compress("a.jpg", out="a.ipca", max_error=0)
    imgpca.decompress("a.ipca", out="b.jpg")
    assert Path("b.jpg").read_bytes() == content
    with pytest.warns(imgpca.LossWarning, match=loss):
        imgpca.write("b.png", imgpca.read("a.jpg"))


@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        (partial(imagecodecs.jpeg8_encode, bitspersample=12), "JPEG of 12 bits is not read"),
        (imagecodecs.jpegls_encode, "JPEG-LS is not read"),
        (imagecodecs.jpegxr_encode, "JPEG XR is not read"),
        (bz2.compress, "packed with bzip2"),
        (gzip.compress, "packed with gzip"),
    ],
)
def test_a_sound_file_is_refused_as_what_it_is(frames, encode, cause):
    with pytest.raises(imgpca.InputError, match=cause):
        imgpca.read(io.BytesIO(encode(frames[0].astype(np.uint16))))


def test_hdf5_is_found_after_a_long_user_block(frames):
    h5py = pytest.importorskip("h5py")  # which lags behind new Pythons
    with h5py.File("a.h5", "w", userblock_size=2**14) as file:
        file["a"] = frames[0]
    assert np.array_equal(imgpca.read("a.h5").pixels, frames[0])
