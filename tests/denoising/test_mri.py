from dataclasses import replace

import dask.array as da
import nibabel
import numpy as np
import pytest
from scipy.stats import rice

import imgpca
from imgpca.noise import rician
from tools.simulate_stacks import as_recorded, diffusion_scan, random_directions

SIGMA = 25
QUICK = {"axes": "XYZC", "effort": "fast"}


def scan(b_values, shape=(40, 40, 3)):
    rng = np.random.default_rng(0)
    return diffusion_scan(rng, shape, np.array(b_values), random_directions(rng, len(b_values)))


def rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def save(name, values):
    nibabel.save(nibabel.Nifti1Image(values, np.diag([2.0, 2, 3, 1])), name)


def stored(name):
    return np.asarray(nibabel.load(name).dataobj)


SHELL = scan([0] + [1] * 16)
DEEP = scan([0, 0] + [1] * 8 + [3] * 10)
HEAD = SHELL[..., 0] > 0


@pytest.mark.parametrize("signal", [0.5, 1, 2, 4, 30])
def test_the_rician_transform_evens_the_noise_and_its_inverse_is_unbiased(signal):
    sigma = np.array([7.0])
    values = rice.rvs(signal, scale=7, size=(1, 400, 400, 1), random_state=0)
    stable = rician.stabilised(values, sigma)
    mean = stable.mean(keepdims=True)
    assert stable.std() == pytest.approx(7, rel=0.1)
    assert rician.restored(mean, sigma, False).item() == pytest.approx(7 * signal, abs=0.3)
    geometric = np.exp(np.log(values).mean())
    assert rician.restored(mean, sigma, True).item() == pytest.approx(geometric, abs=0.15)


def test_a_lone_b0_volume_keeps_its_anatomy(rng):
    noisy = abs(as_recorded(rng, SHELL, 5))
    report = imgpca.denoise_with_report(noisy, **QUICK)
    assert report.band_sigmas[0] < 6
    assert rms((report.image - SHELL)[HEAD][:, 0]) < 5.1


@pytest.mark.parametrize("is_masked", [False, True])
def test_noise_that_varies_in_space_is_mapped(rng, is_masked):
    x, y = np.indices(HEAD.shape[:2])
    sigmas = 12 + 24 * np.exp(-((x - 20) ** 2 + (y - 20) ** 2) / 200)[..., None, None]
    noisy = abs(as_recorded(rng, SHELL, sigmas)) * (HEAD[..., None] | (not is_masked))
    report = imgpca.denoise_with_report(noisy, **QUICK)
    assert rms((report.noise_map / sigmas - 1)[HEAD][:, 1:]) < (0.25 if is_masked else 0.15)
    assert rms((report.image - SHELL)[HEAD]) < 0.6 * rms((noisy - SHELL)[HEAD])
    assert not is_masked or not report.image[~HEAD].any()


def test_noise_that_zero_filling_correlated_is_removed(rng):
    def enlarged(values):
        spectrum = np.fft.fftshift(np.fft.fft2(values, axes=(0, 1)), axes=(0, 1))
        padded = np.pad(spectrum, [(20, 20), (20, 20), (0, 0), (0, 0)])
        return 4 * abs(np.fft.ifft2(np.fft.ifftshift(padded, axes=(0, 1)), axes=(0, 1)))

    clean = scan([0] + [1] * 23, (40, 40, 2)) + 300
    noisy = enlarged(clean + SIGMA * rng.normal(size=clean.shape))
    report = imgpca.denoise_with_report(noisy, **QUICK)
    assert report.noise.correlated
    assert rms(report.image - enlarged(clean)) < 0.6 * SIGMA


def test_bands_that_are_computed_from_others_hide_no_noise(rng):
    noisy = rng.normal(SHELL + 300, SIGMA)
    extended = np.concatenate([noisy, noisy[..., 3:4], noisy[..., 1:].mean(-1, keepdims=True)], -1)
    result = imgpca.denoise(extended, **QUICK)
    assert rms(result[..., :-2] - SHELL - 300) < 0.55 * SIGMA
    np.testing.assert_array_equal(result[..., -2], result[..., 3])
    np.testing.assert_allclose(result[..., -1], result[..., 1:-2].mean(-1), atol=0.01)


def test_the_floor_is_named_and_can_be_removed(rng):
    noisy = abs(as_recorded(rng, DEEP, SIGMA))
    weak = (DEEP < 1.5 * SIGMA) & HEAD[..., None]
    default = imgpca.denoise_with_report(noisy, **QUICK)
    assert "noise-floor" in [note.code for note in default.notes]
    assert (default.image - DEEP)[weak].mean() > 0.15 * SIGMA

    stated = imgpca.denoise_with_report(noisy, noise_kind="rician", **QUICK)
    assert "noise-floor" not in [note.code for note in stated.notes]
    assert abs((stated.image - DEEP)[weak].mean()) < 0.15 * SIGMA
    assert stated.sigma == pytest.approx(SIGMA, rel=0.1)


def test_a_rician_model_is_saved_whole(rng, tmp_path):
    noisy = abs(as_recorded(rng, DEEP, SIGMA))
    model = imgpca.estimate_noise(noisy, axes="XYZC", noise_kind="rician")
    model.save(tmp_path / "model.json")
    assert model.floor == "removed"
    assert imgpca.NoiseModel.load(tmp_path / "model.json") == model


@pytest.mark.parametrize("axes", ["YXC", "ZYXC"])
def test_a_dim_cube_of_scaled_photons_keeps_its_flux(rng, axes):
    photons = np.moveaxis(4 + 10 * SHELL / SHELL.max(), 2, 0)
    cube = 2.7 * rng.normal(rng.poisson(photons), 0.3).clip(0)
    cube = cube if "Z" in axes else cube[1]
    assert imgpca.denoise(cube, axes=axes).mean() == pytest.approx(cube.mean(), rel=0.01)


def test_few_photons_are_no_air(rng):
    assert rician.has_air(abs(as_recorded(rng, SHELL, SIGMA)).transpose(2, 0, 1, 3), None)
    assert not rician.has_air(rng.poisson(SHELL / 25 + 3.6).transpose(2, 0, 1, 3), None)


@pytest.mark.parametrize("slope", [0, 2.5])
def test_complex_values_keep_their_phase_and_have_no_floor(slope):
    ramp = np.exp(1j * slope * np.arange(40))[:, None, None].astype(np.complex64)
    clean, noisy = (as_recorded(np.random.default_rng(0), DEEP, s) * ramp for s in (0, SIGMA))
    noisy[3, 4, 0, 5] = np.nan
    result = imgpca.denoise(noisy, **QUICK)
    assert result.dtype == np.complex64
    assert np.argwhere(np.isnan(result)).tolist() == [[3, 4, 0, 5]]
    assert rms((result - clean)[HEAD]) < 0.5 * rms((noisy - clean)[HEAD])
    assert abs((abs(result) - DEEP)[(DEEP < 1.5 * SIGMA) & HEAD[..., None]].mean()) < 0.15 * SIGMA


def test_the_imaginary_part_shows_noise_that_detail_hides():
    clean, noisy = (as_recorded(np.random.default_rng(0), SHELL, s)[..., 0] for s in (0, SIGMA))
    result = imgpca.denoise(noisy, axes="XYZ", effort="fast")
    assert rms(result - clean) < 0.85 * rms(noisy - clean)


def test_a_random_phase_is_refused(rng):
    speckle = rng.normal(size=(64, 64)) + 1j * rng.normal(size=(64, 64))
    with pytest.raises(imgpca.InputError, match="phase is random"):
        imgpca.denoise(speckle)


@pytest.mark.parametrize(
    "job", [imgpca.fit, imgpca.analyze, imgpca.estimate_noise, imgpca.validate]
)
def test_other_jobs_refuse_complex_values(job):
    with pytest.raises(imgpca.InputError, match="give their magnitude"):
        job(np.ones((20, 20), complex))


@pytest.mark.parametrize("dtype", ["c8", "c16", ">c8"])
def test_complex_values_are_stored_exactly(rng, small_chunks, dtype):
    values = as_recorded(rng, SHELL, SIGMA)[..., :3].astype(dtype)
    values[0, :2, 0, 0] = complex(np.inf, 1), complex(2, np.nan)
    data = imgpca.compress(values, axes="XYZC").data
    assert imgpca.decompress(data).astype(dtype).tobytes() == values.tobytes()
    np.testing.assert_array_equal(imgpca.decompress(data, region=(5, 6, 7, 8)), values[5:12, 6:14])
    with pytest.raises(imgpca.OptionError, match="only stored exactly"):
        imgpca.compress(values, axes="XYZC", psnr=40)


def test_a_masked_complex_array_keeps_its_mask(rng):
    values = np.ma.masked_array(as_recorded(rng, SHELL, SIGMA)[..., 0], ~HEAD)
    decoded = imgpca.decompress(imgpca.compress(values, axes="XYZ").data)
    for result in (decoded, imgpca.denoise(values, axes="XYZ", sigma=SIGMA, effort="fast")):
        np.testing.assert_array_equal(result.mask, values.mask)
    np.testing.assert_array_equal(decoded.compressed(), values.compressed())


def test_a_complex_nifti_file_passes_through_both_commands(cli, rng):
    values = as_recorded(rng, SHELL, SIGMA)
    save("scan.nii", values)
    assert cli("denoise", "scan.nii", "-o", "out.nii", "--effort", "fast", "--maps").code == 0
    assert rms((abs(stored("out.nii")) - SHELL)[HEAD]) < 0.6 * SIGMA
    assert cli("compress", "scan.nii", "--figure").code == 0
    assert cli("decompress", "compressed").code == 0
    np.testing.assert_array_equal(stored("decompressed/scan.nii"), values)
    assert "complex values" in cli("denoise", "scan.nii", "-o", "out.tif").err


def test_a_pair_of_magnitude_and_phase_gives_a_magnitude(cli, rng):
    values = as_recorded(rng, DEEP, SIGMA)
    save("mag.nii.gz", abs(values).round().astype("i2"))
    save("phase.nii.gz", (np.angle(values) / np.pi * 4095).astype("i2"))
    command = "denoise", "mag.nii.gz", "-o", "out.nii.gz", "--effort", "fast"
    assert cli(*command, "--phase", "phase.nii.gz").code == 0
    result = stored("out.nii.gz")
    assert result.dtype == "i2"
    assert rms((result - DEEP)[HEAD]) < 0.55 * SIGMA
    assert result[~HEAD].mean() < 0.3 * SIGMA
    assert cli(*command).code != 0  # the output is not that of these flags


def test_fmri_keeps_its_response_and_gets_a_noise_map(cli, rng):
    task = np.arange(40) // 10 % 2 == 1
    clean = np.repeat(SHELL[..., :1], 40, axis=-1)
    clean[16:21, 16:21, :, task] += SIGMA
    save("bold.nii", abs(as_recorded(rng, clean, SIGMA)))
    done = cli("denoise", "bold.nii", "-o", "out.nii", "--maps", "--effort", "fast", "--json")
    assert done.records[0]["mode"] == "spectral"
    result = stored("out.nii")
    active = result[16:21, 16:21]
    assert active[..., task].mean() - active[..., ~task].mean() > 0.8 * SIGMA
    assert rms((result - clean)[HEAD]) < 0.3 * SIGMA
    sigmas = nibabel.load("out-maps/out.sigma.nii")
    assert sigmas.shape == clean.shape
    assert np.median(sigmas.get_fdata()) == pytest.approx(SIGMA, rel=0.1)
    np.testing.assert_array_equal(sigmas.affine, np.diag([2, 2, 3, 1]))


def test_a_series_is_taken_as_bands_by_every_route(cli, rng):
    noisy = abs(as_recorded(rng, SHELL, SIGMA)).astype(np.float32)
    save("a.nii", noisy)
    picture = imgpca.read("a.nii")
    expected = imgpca.denoise(picture, effort="fast").pixels

    lazy = imgpca.denoise(replace(picture, pixels=da.from_array(noisy)), effort="fast")
    assert lazy.axes == "XYZT"
    assert np.allclose(lazy.pixels.compute(), expected)

    assert imgpca.estimate_noise("a.nii") == imgpca.estimate_noise(noisy, axes="XYZC")
    assert cli("noise", "a.nii", "-o", "a.noise.json").code == 0
    for number, noise in enumerate(["a.noise.json", "a.nii"]):
        out = f"{number}.nii"
        assert cli("denoise", "a.nii", "-o", out, "--noise", noise, "--effort", "fast").code == 0
        assert rms(stored(out) - expected) < 0.01 * SIGMA
