"""`validate`, and the sweep of strengths."""

from pathlib import Path

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca import limits

SKY = with_noise(np.full((192, 192), 500), 10)


def kept(validation, feature="spot"):
    return {row.snr: row.kept for row in validation.rows if row.feature == feature}


def test_faint_spots_keep_less_and_bright_ones_all():
    result = imgpca.validate(SKY, effort="fast")
    shares = kept(result)
    assert shares[3] < 0.85 < shares[10] < 1.05
    assert result.sigma == pytest.approx(10, rel=0.05)
    assert all(row.count >= 60 and 0 < row.kept_error < 0.06 for row in result.rows)


@pytest.mark.parametrize("pixels", [SKY, as_uint8(SKY - 400), np.stack([SKY[:64], SKY[64:128]])])
def test_all_stays_if_nothing_is_removed(pixels):
    result = imgpca.validate(pixels, sigma=0, axes="TYX"[-pixels.ndim :])
    assert [row.kept for row in result.rows] == pytest.approx([1] * 4 * (pixels.ndim - 1), abs=1e-3)
    assert (result.noise_left, result.aperture_noise_left) == pytest.approx((1, 1), abs=1e-3)


def test_a_feature_has_the_snr_that_its_row_says():
    marked, _ = imgpca.validate(SKY, sigma=10, effort="fast")._shown
    flux = np.sum(marked.pixels[0, ..., 0] - SKY) / 64 * 0.924  # of which the aperture has this
    assert flux / (10 * np.sqrt(np.pi * 2.5**2)) == pytest.approx(np.mean([3, 5, 10, 20]), rel=0.05)


def test_the_noise_that_is_left_is_that_of_a_second_shot(gray):
    clean = gaussian_filter(gray * 1.0, 1)
    first, second = (with_noise(clean, 10, seed) for seed in (1, 2))
    change = imgpca.denoise(first, sigma=10) - imgpca.denoise(second, sigma=10)
    left = imgpca.validate(first, sigma=10).noise_left
    assert left == pytest.approx(change.std() / np.std(first - second), rel=0.25)


def test_gaps_take_no_features_and_a_large_input_is_sampled(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_VALUES", 2**16)
    holed = np.where(np.arange(192) < 96, np.nan, SKY)
    result = imgpca.validate(holed, sigma=np.full(SKY.shape, 10), effort="fast")
    assert result.is_sample
    assert kept(result)[20] == pytest.approx(1, abs=0.1)


def test_what_cannot_be_validated_is_refused():
    with pytest.raises(imgpca.InputError, match="no noise was found"):
        imgpca.validate(np.zeros((40, 40)))
    with pytest.raises(imgpca.InputError, match="larger frames"):
        imgpca.validate(SKY[:8])
    with pytest.raises(TypeError, match="'out'"):
        imgpca.validate(SKY, out="a.tif")


def test_the_command_prints_a_table_and_draws(cli):
    imgpca.write("a.tif", with_noise(np.full((8, 48, 48), 500), 10), axes="TYX")
    outcome = cli("validate", "a.tif", "--effort", "fast")
    assert outcome.code == 0
    assert "flux kept" in outcome.out and "transient" in outcome.out and "1 done" in outcome.out
    assert Path("validation/a.tif.validation.csv").read_text().startswith("feature,snr,kept")
    assert imgpca.read("validation/a.tif.validation.png").pixels.std() > 0


def test_a_sweep_of_strengths_gives_what_denoise_does(gray):
    noisy = with_noise(gray, 20)
    rows = imgpca.sweep(noisy, strength=[2, 0.5, 1], reference=gray).rows
    assert [row.strength for row in rows] == [0.5, 1, 2]
    assert rows[0].removed_rms < rows[1].removed_rms < rows[2].removed_rms
    assert rows[1].psnr == pytest.approx(psnr(gray, imgpca.denoise(noisy)))


def test_the_command_sweeps_strengths(cli, photo):
    imgpca.write("a.png", as_uint8(with_noise(photo, 15)))
    records = cli("sweep", "a.png", "--strength", "0.5,1", "--json").records
    assert [(record["strength"], record["psnr"]) for record in records] == [(0.5, None), (1, None)]
    assert Path(records[0]["figure"]).exists()
    for wrong in (["--strength", "a"], ["--strength", "-1"], ["--strength", "1", "-k", "3"]):
        assert cli("sweep", "a.png", *wrong).code == 2
