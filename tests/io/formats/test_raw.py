"""Camera raw files, against LibRaw's view of the source and the simulated sensor's truth."""

import io
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from conftest import SAMPLES
from PIL import Image
from raw_builders import BLACK, RGGB, WHITE, X_TRANS, exposed, light, opcodes, write_raf, write_raw

import imgpca
from imgpca import InputError, LossWarning
from imgpca.io.directories import Field
from imgpca.io.exif import exif_bytes

rawpy = pytest.importorskip("rawpy")  # which lags behind new Pythons

NIKON = ("NIKON CORPORATION", "NIKON D300")
GBRG = np.array([[1, 2], [0, 1]])
CMYG = np.array([[5, 3], [1, 4]])
TABLE = np.rint(np.linspace(0, 1, 1024) ** 2 * WHITE).astype(int)
GAIN_MAP = opcodes((9, bytes(76)))


def values_of(path):
    with rawpy.imread(str(path)) as raw:
        return raw.raw_image.copy()


def developed(path):
    with rawpy.imread(str(path)) as raw:
        # LibRaw's usual way with X-Trans needs a larger image.
        simple = rawpy.DemosaicAlgorithm.LINEAR
        return raw.postprocess(demosaic_algorithm=simple, no_auto_bright=True).astype(int)


def tags_of(path):
    with tifffile.TiffFile(path) as tiff:
        return {tag.code: tag.value for tag in tiff.pages[0].tags}


def gained(clean, noisy, result, black=BLACK):
    """In dB, with each error in units of its noise."""
    before, after = (
        np.mean((one - 1.0 * black - clean) ** 2 / (20 * clean + 900)) for one in (noisy, result)
    )
    return 10 * np.log10(before / after)


def write_bordered(path, photo):
    """Odd sides, a masked border, a black level for each colour, a crop and a turn."""
    blacks = np.array([[512, 552], [602, 532]])
    black, clean = np.tile(blacks, (66, 77))[:131, :153], light(photo, GBRG)
    values = exposed(np.zeros((141, 172)))
    values[6:137, 16:169] = exposed(clean, black=black)
    tags = {
        50829: ("I", (6, 16, 137, 169)),
        50713: ("H", (2, 2)),
        50714: ("H", blacks.ravel().tolist()),
    }
    tags |= {50719: ("I", (4, 2)), 50720: ("I", (140, 120)), 274: ("H", [6])}
    write_raw(path, values, GBRG, tags, byteorder=">")
    return clean, black


KINDS = {
    "bordered": write_bordered,
    "x-trans": lambda path, photo: write_raw(path, exposed(light(photo, X_TRANS)), X_TRANS),
    "linear": lambda path, photo: write_raw(path, exposed(light(photo, None)), None),
    "monochrome": lambda path, photo: write_raw(path, exposed(light(photo, None)[..., 1]), None),
    "table": lambda path, photo: write_raw(
        path,
        TABLE.searchsorted(exposed(light(photo))).astype("u2"),
        tags={50712: ("H", TABLE.tolist())},
    ),
    "white by depth": lambda path, photo: write_raw(
        path, (exposed(light(photo)) // 20).astype("u1"), tags={50714: None, 50717: None}
    ),
    "two tiles wide": lambda path, photo: write_raw(
        path, exposed(light(np.tile(photo, (1, 4, 1))[:40, :512]))
    ),
    "version 1.0": lambda path, photo: write_raw(
        path,
        exposed(light(photo)) * (photo[..., 0] < photo[0, 0, 0]),
        tags={50706: ("B", (1, 0, 0, 0))},
    ),
    "maker's of four colours": lambda path, photo: write_raw(
        path, exposed(light(photo[:130, :152]), black=0) // 4, CMYG, camera=("NIKON", "E5700")
    ),
    "maker's of unknown colours": lambda path, photo: write_raw(
        path, exposed(light(photo[:130, :152]), black=0), camera=("NIKON", "Unheard of")
    ),
    "maker's": lambda path, photo: write_raw(
        path, exposed(light(photo[:130, :152], GBRG), black=0), GBRG, {274: ("H", [8])}, NIKON
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_lossless_archive_gives_back_what_libraw_saw(cli, photo, kind):
    KINDS[kind](name := "a.nef" if kind.startswith("maker's") else "a.dng", photo)
    assert cli("compress", name, "-o", "packed").code == 0
    back = cli("decompress", "packed", "-o", "back", "--json").records[0]["output"]
    assert back.endswith(".dng")
    assert np.array_equal(values_of(back), values_of(name))
    rounding = 1 if "unknown" in kind else 0  # of the matrix that stands for sRGB
    assert np.abs(developed(back) - developed(name)).max() <= rounding


def test_a_lossy_archive_follows_the_sensors_noise_and_says_so(tmp_path, photo):
    clean = light(photo, X_TRANS)[:126, :150]
    write_raw(tmp_path / "a.dng", noisy := exposed(clean), X_TRANS)
    packed = imgpca.compress(tmp_path / "a.dng", noise_error=0.5)
    imgpca.decompress(packed.data, out=tmp_path / "b.dng")
    errors = (values_of(tmp_path / "b.dng") - 1.0 * noisy) / np.sqrt(20 * clean + 900)
    assert errors.std() == pytest.approx(0.5, abs=0.1) and "highlights" in packed.notes[0]


def test_the_active_area_is_denoised_and_the_border_stays(cli, photo):
    clean, black = write_bordered("a.dng", photo)
    assert cli("denoise", "a.dng", "-o", "b.dng", "--json").records[0]["notes"] == []
    before, after, active = values_of("a.dng"), values_of("b.dng"), np.s_[6:137, 16:169]
    assert gained(clean, before[active], after[active], black) > 5
    assert gained(clean[-1], before[active][-1], after[active][-1], black[-1]) > 3
    after[active] = before[active]
    assert np.array_equal(after, before)
    assert developed("b.dng").shape == developed("a.dng").shape


@pytest.mark.parametrize(("pattern", "least"), [(RGGB, 1.5), (X_TRANS, 2)])
def test_planes_gain_more_together_than_as_bands(tmp_path, photo, pattern, least):
    noisy = exposed(clean := light(photo[:126, :150], pattern))
    write_raw(tmp_path / "a.dng", noisy, pattern)
    picture, period = imgpca.read(tmp_path / "a.dng"), len(pattern)
    clean = np.dstack([clean[y::period, x::period] for y, x in np.ndindex(pattern.shape)])
    assert np.array_equal(picture.pixels[..., 1], noisy[::period, 1::period])
    noise = imgpca.NoiseModel(100, (20,), (900 - 20 * BLACK,))
    apart = imgpca.denoise(picture.pixels, noise=noise, axes="YXC", alpha=False, mode="adaptive")
    together = imgpca.denoise(picture).pixels
    assert gained(clean, picture.pixels, together) > gained(clean, picture.pixels, apart) + least


@pytest.mark.parametrize(("gain", "read", "top"), [(1, 3, 12_000), (20, 30, 3000), (8, 20, 100)])
def test_the_noise_is_found_at_any_iso(tmp_path, gain, read, top):
    with Image.open(SAMPLES / "clean/astronaut.png") as image:  # reduced, or its own grain counts
        clean = light(np.array(image.reduce(2)), top=top)
    write_raw(tmp_path / "a.dng", exposed(clean, gain, read))
    noise, signals = imgpca.estimate_noise(tmp_path / "a.dng"), np.quantile(clean, [0.2, 0.5, 0.9])
    found = noise.gains[0] * (signals + BLACK) + noise.variances[0]
    assert np.sqrt(found) == pytest.approx(np.sqrt(gain * signals + read**2), rel=0.15)


def test_shadows_keep_their_colour_and_get_no_specks(tmp_path):
    clean = light(np.full((128, 128, 3), 255), top=4)
    write_raw(tmp_path / "a.dng", exposed(clean, 8, 20))
    noisy = imgpca.read(tmp_path / "a.dng")
    result = imgpca.denoise(noisy).pixels
    assert result.mean(axis=(0, 1)) == pytest.approx(noisy.pixels.mean(axis=(0, 1)), abs=0.25)
    assert np.abs(result - (BLACK + 3.0)).max() < 10


@pytest.mark.parametrize("clip", [WHITE, 15_000])
def test_clipped_highlights_stay_clipped_and_develop_white(cli, photo, clip):
    write_raw("a.dng", noisy := exposed(light(photo, top=80_000), white=clip))
    cli("denoise", "a.dng", "-o", "b.dng")
    result = values_of("b.dng")
    assert (result[noisy == clip] == clip).all() and result.max() == clip
    assert (result != noisy)[noisy < clip].mean() > 0.9
    cli("denoise", "a.dng", "-o", "b.png")
    assert (imgpca.read("b.png").pixels[photo.min(axis=-1) > 220].mean(axis=0) > 65_000).all()


def test_hot_pixels_go_only_when_asked_and_stars_stay(cli):
    clean = np.full((96, 96), 300.0)
    clean[59:62, 59:62] += 4000 * np.outer([0.4, 1, 0.4], [0.4, 1, 0.4])
    (noisy := exposed(clean))[10:40:7, 11:90:13] = WHITE
    write_raw("a.dng", noisy)
    assert "--despike" in cli("denoise", "a.dng", "-o", "b.dng").out
    cli("denoise", "a.dng", "-o", "c.dng", "--despike")
    assert values_of("c.dng")[:50].max() < 1000 < 4000 < values_of("c.dng")[60, 60]


def test_tags_stay_but_for_those_that_new_pixels_make_false(cli, photo):
    (noisy := exposed(light(photo)))[5::20, 7::20] = 0
    bad_pixels = opcodes((4, struct.pack(">2I", 0, 0)))
    tags = {51008: ("B", bad_pixels), 51009: ("B", GAIN_MAP), 51041: ("d", (1e-3, 1e-6))}
    write_raw("a.dng", noisy, tags=tags | {51111: ("B", bytes(16)), 700: ("B", b"<x:xmpmeta/>")})
    cli("denoise", "a.dng", "-o", "b.dng")
    found = tags_of("b.dng")
    assert (found[51008], found[51009], found[700]) == (bad_pixels, GAIN_MAP, b"<x:xmpmeta/>")
    assert (found[315], found[50735]) == ("A. Artist", "No. 42")
    assert not {51041, 51111} & found.keys()
    assert np.array_equal(values_of("b.dng") == 0, noisy == 0)
    with rawpy.imread("b.dng") as raw:
        assert Image.open(io.BytesIO(raw.extract_thumb().data)).width >= photo.shape[1] // 2


def test_a_big_endian_dng_keeps_its_gain_map_masks_and_original(tmp_path, photo):
    gains = struct.pack(">2I", 2, 3)  # untyped, and in the file's byte order
    tags = {52525: (7, gains), 50828: (7, b"the original")}
    mask = photo[:40, :50, 0]
    write_raw(
        tmp_path / "a.dng", exposed(light(photo[:64, :64])), tags=tags, byteorder=">", mask=mask
    )
    imgpca.write(tmp_path / "b.dng", imgpca.read(tmp_path / "a.dng"))
    assert np.array_equal(values_of(tmp_path / "b.dng"), values_of(tmp_path / "a.dng"))
    with tifffile.TiffFile(tmp_path / "b.dng") as tiff:
        first = tiff.pages.first
        assert struct.unpack(tiff.byteorder + "2I", first.tags[52525].value) == (2, 3)
        assert first.tags[50828].value == b"the original"
        assert np.array_equal(first.pages[1].asarray(), mask)


def test_stripping_leaves_what_a_developer_needs(tmp_path, photo):
    write_bordered(source := tmp_path / "a.dng", photo)
    imgpca.write(tmp_path / "b.dng", imgpca.read(source), strip_metadata=True)
    assert not {315, 50735} & tags_of(tmp_path / "b.dng").keys()
    assert np.array_equal(developed(tmp_path / "b.dng"), developed(source))


def test_a_makers_file_gives_its_exif_data_and_crop(tmp_path, photo):
    texts = {271: Field(2, b"FUJIFILM\0"), 272: Field(2, b"X-T1\0")}
    exif = {
        34855: Field(3, (6400).to_bytes(2, "little")),
        37500: Field(7, b"FUJIFILM\x0c" + bytes(9)),
    }
    values = exposed(light(np.tile(photo, (2, 2, 1))[:258, :300], X_TRANS), black=0)
    write_raf(source := tmp_path / "a.raf", values, exif_bytes(texts | {34665: exif}))
    with pytest.warns(LossWarning, match="own file format"):
        imgpca.write(tmp_path / "a.dng", imgpca.read(source))
    found = tags_of(tmp_path / "a.dng")
    assert (found[272], found[34665]["ISOSpeedRatings"], found[50720]) == ("X-T1", 6400, (276, 246))
    assert found[50740].startswith(b"Adobe\0MakN") and exif[37500].value in found[50740]
    assert found[50728] == (1, 2, 1, 1, 5, 8)
    assert np.array_equal(developed(tmp_path / "a.dng"), developed(source))


@pytest.mark.parametrize(("model", "is_known"), [(b"X-T1", True), (b"Q-Q1", False)])
def test_a_camera_with_unknown_colours_gets_a_note(tmp_path, photo, model, is_known):
    texts = {271: Field(2, b"FUJIFILM\0"), 272: Field(2, b"X-T1\0")}
    values = exposed(light(np.tile(photo, (2, 2, 1))[:258, :300], X_TRANS), black=0)
    write_raf(source := tmp_path / "a.raf", values, exif_bytes(texts))
    source.write_bytes(source.read_bytes().replace(b"X-T1", model, 2))
    with pytest.warns(LossWarning) as caught:
        imgpca.write(tmp_path / "a.dng", imgpca.read(source))
    assert any("true colours" in str(warning.message) for warning in caught) != is_known


@pytest.mark.parametrize(("format", "white"), [("tif", 65_535), ("jpg", 255)])
def test_other_formats_get_the_scene_upright_and_cropped(cli, photo, format, white):
    write_bordered("a.dng", photo)
    (record,) = cli("denoise", "a.dng", "-o", "out", "--format", format, "--json").records
    picture = imgpca.read(record["output"])
    linear = np.rot90(photo[2:122, 4:144] / 255, -1) ** 2.2 * 3000 / (WHITE - BLACK)
    scene = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    assert np.abs(picture.pixels / white - scene).mean() < 0.015
    exif = Image.open(record["output"]).getexif()
    assert (exif[271], exif.get(274, 1)) == ("Test", 1) and "developed" in record["notes"][0]


def test_a_figure_shows_the_developed_picture(cli, photo, monkeypatch):
    shown = []
    monkeypatch.setattr(
        "imgpca.batch.figures.save_figure", lambda *given: shown.extend(given[2][:2])
    )
    write_bordered("a.dng", photo)
    cli("denoise", "a.dng", "-o", "out", "--figure")
    assert [(one.pixels.shape, one.colour) for one in shown] == [((1, 140, 120, 3), True)] * 2


def test_names_beside_jpegs_and_other_raw_files(cli, photo):
    Path("in").mkdir()
    for name in ("a.NEF", "b.NEF", "b.dng"):
        write_raw(
            f"in/{name}", exposed(light(photo[:64, :64])), camera=NIKON if "NEF" in name else None
        )
    Image.fromarray(photo[:32, :32]).save("in/a.JPG")
    Image.fromarray(photo[:32, :32]).save("in/c.nef", "JPEG")
    assert cli("denoise", "in", "-o", "out").code == 0
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"a.JPG", "a.dng", "b.NEF.dng", "b.dng", "c.nef"}


def test_content_tells_a_raw_file_from_a_tiff(tmp_path, photo):
    write_raw(tmp_path / "a.tif", values := exposed(light(photo)))
    tifffile.imwrite(tmp_path / "b.tif", values, photometric="cfa")
    assert imgpca.read(io.BytesIO((tmp_path / "a.tif").read_bytes())).shape == (66, 77, 4)
    assert imgpca.read(tmp_path / "b.tif").shape == (131, 153)


def test_what_cannot_be_done_is_refused(tmp_path, photo, monkeypatch):
    path, values = tmp_path / "a.dng", exposed(light(photo))
    write_raw(path, values.astype("f4"))
    with pytest.raises(InputError, match="floating-point"):
        imgpca.read(path)
    tifffile.imwrite(path, photo)
    with pytest.raises(InputError, match="does not know"):
        imgpca.read(path)
    write_raw(path, values)
    with pytest.raises(InputError, match="truncated"):
        imgpca.read(io.BytesIO(path.read_bytes()[:-100]))
    with pytest.raises(InputError, match="limit"):
        imgpca.read(path, max_pixels=values.size - 1)
    with pytest.raises(InputError, match="DNG cannot hold float32"):
        imgpca.denoise(path, dtype="float32", out=tmp_path / "b.dng")
    with pytest.raises(InputError, match="not all of a camera's raw file"):
        imgpca.write(tmp_path / "b.dng", photo)
    for name in [name for name in sys.modules if name.startswith("imgpca.io.formats.raw")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(InputError, match=r"imgpca\[raw\]"):
        imgpca.read(path)


DEVELOPERS = {
    "darktable-cli": "{0} {1} --core --configdir settings --cachedir cache --library :memory:",
    "rawtherapee-cli": "-q -o {1} -c {0}",
}


@pytest.mark.parametrize("program", DEVELOPERS)
def test_other_developers_give_the_same_picture(cli, photo, program, monkeypatch):
    if not shutil.which(program):
        pytest.skip(f"there is no {program} on the PATH")
    monkeypatch.setenv("RT_SETTINGS", str(Path("settings").resolve()))
    monkeypatch.setenv("RT_CACHE", str(Path("cache").resolve()))
    values = exposed(light(np.tile(photo, (3, 3, 1)), GBRG))  # RawTherapee opens no tiny file
    tags = {50829: ("I", (6, 16, 390, 450)), 50719: ("I", (4, 2)), 50720: ("I", (400, 360))}
    write_raw("a.dng", values, GBRG, tags | {274: ("H", [6])})
    imgpca.write("b.dng", imgpca.read("a.dng"))
    for name in "ab":
        arguments = DEVELOPERS[program].format(f"{name}.dng", f"{name}.jpg").split()
        subprocess.run([program, *arguments], check=True, capture_output=True)
    before, after = (np.array(Image.open(f"{name}.jpg"), int) for name in "ab")
    assert before.shape == after.shape and before.std() > 10
    assert np.abs(before - after).mean() < 0.1


def test_zarr_too_keeps_raw_values_unless_a_loss_is_asked_for(tmp_path, photo):
    write_raw(tmp_path / "a.dng", exposed(light(photo[:126, :150], RGGB)), RGGB)
    exact = imgpca.compress(tmp_path / "a.dng", out=tmp_path / "a.zarr")
    lossy = imgpca.compress(tmp_path / "a.dng", out=tmp_path / "b.zarr", noise_error=0.5)
    assert exact.max_error == 0 < lossy.max_error
    assert any("highlights" in note for note in lossy.notes)
