"""What a user or a file says of the noise: its kind, a map of it, the ISO."""

import io

import numpy as np
import pytest
from helpers import psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.ExifTags import IFD, Base

import imgpca
from imgpca.io.load import load_one
from imgpca.noise.known import Known
from imgpca.options import AS_STATED


@pytest.fixture(scope="module")
def scene(gray):
    return gray[:128, :128].astype(float)


@pytest.fixture(scope="module")
def sigmas():
    return np.repeat([[3.0, 30.0]], 128, axis=0).repeat(64, axis=1)


@pytest.mark.parametrize("kind", ["white", "poisson-gaussian", "speckle", "correlated"])
def test_a_stated_kind_is_the_models(rng, scene, kind):
    counts = rng.poisson(scene + 10)
    model = imgpca.estimate_noise(counts, noise_kind=kind)
    assert model.kind == kind
    assert model.sigma == pytest.approx(np.sqrt(counts.mean()), rel=0.2)


def test_a_stated_kind_is_removed_even_in_doubt(scene):
    assert imgpca.estimate_noise(scene).kind == "none"
    assert imgpca.denoise_with_report(scene, noise_kind="correlated").removed_rms > 0


def test_a_kind_is_checked(scene):
    with pytest.raises(imgpca.OptionError, match="speckle"):
        imgpca.denoise(scene, noise_kind="pink")
    with pytest.raises(imgpca.OptionError, match="cannot be combined"):
        imgpca.denoise(scene, noise_kind="white", sigma=3)


def test_under_a_map_each_part_does_as_well_as_by_itself(rng, scene, sigmas):
    noisy = rng.normal(scene, sigmas)
    result = imgpca.denoise(noisy, sigma=sigmas, effort="fast")
    for part, sigma in ((np.s_[:, :64], 3), (np.s_[:, 64:], 30)):
        alone = imgpca.denoise(noisy[part], sigma=sigma, effort="fast")
        assert psnr(scene[part], result[part]) > psnr(scene[part], alone) - 0.4


def test_an_even_map_is_one_sigma(scene):
    noisy = with_noise(scene, 12)
    by_map = imgpca.denoise(noisy, sigma=np.full(scene.shape, 12), effort="fast")
    assert_allclose(by_map, imgpca.denoise(noisy, sigma=12, effort="fast"), atol=0.05)


@pytest.mark.parametrize("axes", ["YXC", "CYX", "TYX"])
def test_a_map_serves_all_channels_and_frames_in_any_chunks(rng, scene, sigmas, small_chunks, axes):
    clean = scene * np.linspace(0.5, 1, 6)[:, None, None]
    noisy = np.moveaxis(rng.normal(clean, sigmas), 0, -1 if axes == "YXC" else 0)
    holed = np.where(np.eye(128), np.nan, sigmas)
    result = imgpca.denoise(noisy, sigma=holed, axes=axes, effort="fast")
    noisy, result = (np.moveaxis(one, -1 if axes == "YXC" else 0, 0) for one in (noisy, result))
    assert_array_equal(result.diagonal(0, 1, 2), noisy.diagonal(0, 1, 2))
    assert (result - clean)[..., :60].std() < 2 and (result - clean)[..., 68:].std() < 9


@pytest.mark.parametrize(
    "sigma, cause", [(np.ones((9, 9)), "shape"), (-np.ones((128, 128)), "neg")]
)
def test_a_wrong_map_is_explained(scene, sigma, cause):
    with pytest.raises(imgpca.ImgpcaError, match=cause):
        imgpca.denoise(scene, sigma=sigma)


def test_the_command_takes_a_map_and_notices_another(cli, rng, scene, sigmas):
    noisy = rng.normal(scene, sigmas)
    imgpca.write("a.tif", noisy)
    imgpca.write("map.tif", sigmas)
    command = "denoise", "a.tif", "--sigma", "map.tif", "--effort", "fast"
    assert cli(*command).code == 0
    expected = imgpca.denoise(noisy, sigma=sigmas, effort="fast")
    assert_array_equal(imgpca.read("denoised/a.tif").pixels, expected)
    imgpca.write("map.tif", sigmas * 2)
    assert "--overwrite" in cli(*command).err
    assert "neither a number nor a file" in cli("denoise", "a.tif", "--sigma", "1,5").err


def test_a_jpeg_tells_its_iso_and_its_tables(photo):
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif)[Base.ISOSpeedRatings] = 3200
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", qtables=[[7] * 64] * 2, exif=exif)
    assert Known.of(load_one(io.BytesIO(file.getvalue()), AS_STATED)).hints == (3200, 7)
    assert Known.of(load_one(photo, AS_STATED)).hints == (0, 0)
