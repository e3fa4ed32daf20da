"""The textbook coder stores k components, of its own PCA or of a model's."""

import numpy as np
import pytest
from helpers import psnr, textbook
from numpy.testing import assert_array_equal

import imgpca


@pytest.mark.parametrize("mode, k", [("patch", 12), ("rows", 20), ("image", 12), ("spectral", 2)])
def test_k_components_lose_under_a_tenth_of_a_decibel(photo, digits, mode, k):
    image = (digits[:300] if mode == "image" else photo[:128, :152]).astype(np.float32)
    matrix, layout = imgpca.to_vectors(image, mode=mode)
    ideal = psnr(image, imgpca.from_vectors(textbook(matrix, k), layout))
    packed = imgpca.compress(image, mode=mode, k=k, peak=255)
    assert ideal - 0.1 < psnr(image, imgpca.decompress(packed.data)) < ideal + 1e-6
    assert packed.psnr == pytest.approx(psnr(image, imgpca.decompress(packed.data)))
    assert packed.ratio == image.nbytes / len(packed.data)
    assert packed.value_ratio == pytest.approx(
        image.size / (k * sum(matrix.shape) + matrix.shape[1])
    )
    about = imgpca.info(packed.data)
    assert (about.mode, about.k, about.shape, about.dtype) == (mode, k, image.shape, "float32")


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "i8"])
@pytest.mark.parametrize("shape", [(1, 1), (37, 53), (5, 70)])
def test_all_components_are_lossless_for_integers(rng, dtype, shape):
    image = rng.integers(0, 2 if dtype == "?" else 65536, shape).astype(dtype)
    assert_array_equal(imgpca.decompress(imgpca.compress(image, k=64).data), image, strict=True)


def test_a_model_leaves_only_scores_in_the_file(digits):
    model, new = imgpca.fit(digits[:900], mode="image", k=40), digits[900:]
    packed = imgpca.compress(new.astype("f4"), model=model, peak=255)
    ideal = psnr(
        new,
        model.pca.inverse_transform(model.pca.transform(new.reshape(100, -1))).reshape(new.shape),
    )
    assert ideal - 0.1 < psnr(new, imgpca.decompress(packed.data, model=model)) < ideal
    assert len(packed.data) < 40 * len(new)
    assert (packed.k, packed.model_bytes) == (40, model.nbytes)
    assert imgpca.info(packed.data).model == model.id
    assert imgpca.compress(new[0], model=model, k=7).k == 7
    assert imgpca.compress(new[0], model=model, max_error=3).max_error <= 3
    with pytest.raises(imgpca.OptionError, match="leave the model out"):
        imgpca.compress(new, model=model, psnr=40)
    for wrong, cause in (
        (None, "none was given"),
        (imgpca.fit(new, mode="image"), "the one given"),
    ):
        with pytest.raises(imgpca.FormatError, match=f"model {model.id}, but {cause}"):
            imgpca.decompress(packed.data, model=wrong)


def test_a_mean_far_from_the_coded_values_still_fits():
    fill = np.full((7, 9), 4509715660, np.uint64)
    assert np.array_equal(imgpca.compress(fill, max_error=1, mode="patch").image, fill)
