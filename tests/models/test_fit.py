import tracemalloc

import numpy as np
import pytest
from helpers import psnr, with_noise
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA as ReferencePCA

import imgpca
from imgpca import limits


@pytest.fixture(scope="module")
def model(digits):
    return imgpca.fit(digits[:900], mode="image")


def reference(samples, k):
    return ReferencePCA(k, svd_solver="full").fit(samples.reshape(len(samples), -1).astype(float))


def assert_same_pca(ours, theirs):
    for name in ("mean_", "components_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-7, 1e-7, err_msg=name)


@pytest.mark.parametrize("count", [30, 1000])
def test_any_way_of_giving_a_set_fits_scikit_learns_pca(digits, count, monkeypatch):
    monkeypatch.setattr(limits, "PCA_BATCH_VALUES", 1)
    images = digits[:count, 8:20, 8:20]
    expected = reference(images, 9)
    for given, options in [
        (images, {"mode": "image"}),
        (list(images), {}),
        (iter(images), {"mode": "image"}),
        (iter(np.array_split(images, 7)), {"axes": "NYX"}),
        ([image[None] for image in images], {"axes": "NCYX"}),
    ]:
        assert_same_pca(imgpca.fit(given, k=9, **options).pca, expected)


def test_patches_come_from_images_of_any_size(photo):
    images = [photo, photo[:50, :33]]
    samples = np.vstack([imgpca.to_vectors(image, patch_size=4)[0] for image in images])
    fitted = imgpca.fit(images, mode="patch", patch_size=4, keep_variance=0.99)
    assert_same_pca(fitted.pca, reference(samples, 0.99))
    assert (fitted.mode, fitted.patch_size, fitted.sample_shape) == ("patch", 4, (4, 4, 3))
    with pytest.raises(imgpca.InputError, match=r"image 1 of 33x50 .* use mode 'patch'"):
        imgpca.fit(images)


def test_memory_does_not_grow_with_the_images(rng, monkeypatch):
    monkeypatch.setattr(limits, "PCA_BATCH_VALUES", 2**14)
    buffer = np.empty((50, 8, 8))  # one buffer, as a camera's driver would give

    def batches():
        for _ in range(400):
            yield rng.standard_normal(out=buffer)

    imgpca.fit(buffer := rng.random(buffer.shape), axes="NYX")  # imports count as memory too
    tracemalloc.start()
    fitted = imgpca.fit(batches(), axes="NYX")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fitted.pca.n_samples_ == 20_000
    assert peak < 400 * buffer.nbytes / 8
    assert fitted.sigma == pytest.approx(1, rel=0.01)


def test_many_wide_images_are_sketched(rng, monkeypatch):
    monkeypatch.setattr(limits, "PCA_EXACT_FEATURES", 100)
    monkeypatch.setattr(limits, "PCA_HELD_ROWS", 64)
    images = rng.normal(size=(500, 4)) * [9, 6, 4, 2] @ rng.normal(size=(4, 400))
    images = (images + rng.normal(50, 1, images.shape)).reshape(500, 20, 20)
    with pytest.warns(imgpca.LossWarning, match="approximate"):
        fitted, expected = imgpca.fit(images, mode="image"), reference(images, 4)
    assert (fitted.k, fitted.sigma) == (16, pytest.approx(1, rel=0.03))
    assert_allclose(fitted.pca.mean_, expected.mean_)
    assert_allclose(
        fitted.pca.explained_variance_ratio_[:4], expected.explained_variance_ratio_, rtol=1e-4
    )
    assert_allclose(fitted.pca.components_[:4], expected.components_, atol=1e-3)


def test_gaps_stay_out_of_the_fit(rng):
    cube = rng.normal(size=(12, 12, 6))
    cube[:3] = -9999
    fitted = imgpca.fit([cube, np.full_like(cube, -9999)], mode="spectral", nodata=-9999, k=3)
    assert_same_pca(fitted.pca, reference(cube[3:].reshape(-1, 6), 3))


@pytest.mark.parametrize(
    "images, options, message",
    [
        (iter([]), {}, "no images"),
        (np.ones((5, 5)), {}, "1 valid sample"),
        (np.ones((50, 50)), {}, "all samples are equal"),
        (np.eye(9), {"mode": "image"}, "needs a set"),
        ([np.eye(9), -np.eye(9)], {"k": 2}, "there are 1 components"),
        ([np.eye(9), -np.eye(9)], {"k": 82}, "a sample has 81 values"),
        ([np.eye(9), 1e200 * np.eye(9)], {}, "too large"),
        (1e200 * np.eye(99), {}, "too large"),
        ([np.broadcast_to(True, (3000, 3000))] * 2, {}, "over the limit"),
        (np.eye(99), {"mode": "adaptive"}, "not a valid choice"),
        (np.eye(99), {"k": 1, "keep_variance": 0.5}, "cannot be combined"),
    ],
)
def test_what_cannot_be_fitted_is_refused(images, options, message):
    with pytest.raises(imgpca.ImgpcaError, match=message):
        imgpca.fit(images, **options)


def test_k_gives_the_plain_reconstruction_from_the_models_components(digits, model):
    new, pca = with_noise(digits[900:920], 40), reference(digits[:900], 30)
    expected = pca.inverse_transform(pca.transform(new.reshape(20, -1))).reshape(new.shape)
    assert_allclose(imgpca.denoise(new, model=model, k=30), expected, atol=1e-3)
    assert_allclose(imgpca.denoise(new[0], model=model, k=30), expected[0], atol=1e-3)
    share = pca.explained_variance_ratio_.sum() - 1e-6
    assert imgpca.denoise_with_report(new, model=model, keep_variance=share).k == 30


def test_without_k_it_is_the_wiener_filter(rng):
    spectra = rng.normal(size=(200, 200, 6)) @ (rng.normal(size=(6, 6)) * 0.4 ** np.arange(6)).T
    fitted = imgpca.fit(spectra, mode="spectral")
    noisy = spectra[:9, :9] + rng.normal(0, 0.5, (9, 9, 6))
    mean, covariance = spectra.mean(axis=(0, 1)), np.cov(spectra.reshape(-1, 6).T)
    expected = mean + (noisy - mean) @ np.linalg.solve(covariance + np.eye(6) / 4, covariance)
    assert np.median(np.abs(imgpca.denoise(noisy, model=fitted, sigma=0.5) - expected)) < 1e-3
    assert np.array_equal(imgpca.denoise(noisy, model=fitted, sigma=0), noisy)


@pytest.mark.parametrize("sigma, gain, alone", [(8, 0, -1), (25, 1.5, 1.5), (64, 4.5, 4)])
def test_clean_digits_denoise_new_ones_even_singly(digits, model, sigma, gain, alone):
    clean = digits[900:920]
    noisy = with_noise(clean, sigma).round().clip(0, 255).astype(np.uint8)
    before = psnr(clean, noisy)
    assert psnr(clean, imgpca.denoise(noisy, model=model)) > before + gain
    assert psnr(clean, [imgpca.denoise(one, model=model) for one in noisy]) > before + alone


def test_an_image_unlike_the_fitted_ones_survives(digits, gray):
    clean = gray[60:88, 60:88]
    fitted = imgpca.fit(digits[:200], mode="image", k=20)
    assert psnr(clean, imgpca.denoise(with_noise(clean, 5), model=fitted, sigma=5)) > 33.5


def test_a_model_tells_the_axes(rng):
    for shape, mode in [((9, 7, 3), "image"), ((9, 7, 6), "image"), ((9, 7, 6), "spectral")]:
        images = rng.random((4, *shape))
        fitted = imgpca.fit(images, mode=mode)
        for given in (images, images[0], list(images)):
            assert_allclose(imgpca.denoise(given, model=fitted, keep_variance=1), given)


@pytest.mark.parametrize(
    "shape, options, message",
    [
        ((28, 30), {}, "takes samples of 28x28 with 1 .* gives 30x28"),
        ((28, 28, 3), {}, "gives 28x28 with 3 channel"),
        ((28, 28), {"mode": "patch"}, "not the model's, which is image"),
        ((28, 28), {"patch_size": 4}, "not the model's"),
        ((28, 28), {"k": 6}, "there are 5 components"),
        ((28, 28), {"keep_variance": 0.9}, "fit with a larger k"),
        ((28, 28), {"model": "model.npz"}, "Model.load"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(digits, shape, options, message):
    options = {"model": imgpca.fit(digits[:50], mode="image", k=5)} | options
    with pytest.raises(imgpca.ImgpcaError, match=message):
        imgpca.denoise(np.zeros(shape), **options)


def test_read_opens_a_file_that_needs_a_model(digits, model, tmp_path):
    packed = imgpca.compress(digits[900:], model=model, k=20)
    (path := tmp_path / "a.ipca").write_bytes(packed.data)
    assert np.array_equal(imgpca.read(path, model=model).pixels, packed.image)
    with pytest.raises(imgpca.ImgpcaError, match=model.id):
        imgpca.read(path)


@pytest.mark.parametrize("mode", ["image", "patch", "rows"])
def test_a_model_gives_scikit_learns_scores_and_takes_them_back(digits, mode):
    old, new = digits[:200].astype(float), digits[200:205].astype(float)
    model = imgpca.fit(old, mode=mode, k=6, axes="NYX", patch_size=7)
    (seen, _), (samples, layout) = (
        imgpca.to_vectors(one, mode=mode, axes="NYX", patch_size=7) for one in (old, new)
    )
    pca = ReferencePCA(6, svd_solver="full").fit(seen)
    scores = model.transform(new, axes="NYX")
    assert_allclose(scores.reshape(-1, 6), pca.transform(samples), atol=1e-7)
    expected = imgpca.from_vectors(pca.inverse_transform(pca.transform(samples)), layout)
    assert_allclose(model.inverse_transform(scores).reshape(new.shape), expected, atol=1e-7)
