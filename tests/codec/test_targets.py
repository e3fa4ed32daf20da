"""A PSNR, a size or a bound is met closely, or the error names the nearest that can be."""

import numpy as np
import pytest
from helpers import psnr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw

import imgpca

DTYPES = ["?", "u1", "i1", "u2", ">i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


@pytest.mark.parametrize("scale, dtype", [(1, "u1"), (200, "u2"), (1e-9, "f4"), (1e12, "f8")])
def test_targets_are_kept(photo, scale, dtype):
    image = (photo * float(scale)).astype(dtype)
    packed = imgpca.compress(image, psnr=33)
    assert 33 <= psnr(image, imgpca.decompress(packed.data), packed.peak) <= 33.15
    assert 3800 <= len(imgpca.compress(image, max_bytes=4000).data) <= 4000
    assert 20 <= imgpca.compress(image, ratio=20).ratio <= 21


@given(st.data(), st.sampled_from(DTYPES[:-1]), st.sampled_from([10, 40, 200]))
def test_any_small_image_reaches_any_psnr(data, dtype, decibels):
    shape = data.draw(st.tuples(st.integers(1, 3), *[st.integers(1, 9)] * 3))
    image = data.draw(arrays(dtype, shape))
    packed = imgpca.compress(image, psnr=decibels, axes="NYXC")
    assert packed.psnr >= decibels - 1e-9
    assert packed.image.shape == shape


def test_what_the_blocks_cannot_resolve_is_stored_exactly(gray):
    assert imgpca.compress(gray / 255, psnr=200, mode="adaptive").psnr >= 200


def test_an_unreachable_psnr_names_the_nearest(digits):
    model = imgpca.fit(digits[:200], mode="image", k=10)
    with pytest.raises(imgpca.OptionError, match="ask for at most") as caught:
        imgpca.compress(digits[:50], psnr=60, model=model)
    most = float(str(caught.value).split("at most ")[1].split(",")[0])
    assert imgpca.compress(digits[:50], psnr=most, model=model).psnr >= most > 10


def test_an_unreachable_size_names_the_nearest(photo):
    with pytest.raises(imgpca.OptionError, match=r"smallest file takes \d+ bytes") as caught:
        imgpca.compress(photo, max_bytes=10)
    least = int(str(caught.value).split("takes ")[1].split()[0])
    assert len(imgpca.compress(photo, max_bytes=least).data) <= least


def test_more_bytes_give_no_worse_text():
    page = Image.new("RGB", (160, 96), (23, 23, 40))
    for line in range(4):
        ImageDraw.Draw(page).text((4, 22 * line), f"IMG_{907 * line}.CR3", font_size=20, fill="tan")
    sizes = np.geomspace(500, 2600, 7).astype(int)
    reached = [imgpca.compress(page, max_bytes=size, effort="fast").psnr for size in sizes]
    assert reached == sorted(reached) and reached[-1] == np.inf


def test_room_enough_gives_a_lossless_file(gray):
    for image in (gray, gray > 128):
        roomy = imgpca.compress(image, max_bytes=10**5)
        assert roomy.psnr == np.inf
        assert len(roomy.data) <= len(imgpca.compress(image, max_error=0).data)


@given(
    st.data(),
    st.sampled_from(DTYPES[1:-1]),
    st.sampled_from([0.3, 1, 2.5, 1000]),
    st.sampled_from(["auto", "pixel", "adaptive", "patch"]),
    st.sampled_from([None, 0, 3]),
)
def test_no_value_leaves_its_bound(data, dtype, bound, mode, nodata):
    image = data.draw(arrays(dtype, (7, 9)))
    packed = imgpca.compress(image, max_error=bound, mode=mode, nodata=nodata)
    for given_value, back in zip(
        image.ravel().tolist(), packed.image.ravel().tolist(), strict=True
    ):
        assert abs(back - given_value) <= bound or repr(back) == repr(given_value)
        assert (back == nodata) == (given_value == nodata)


@pytest.mark.parametrize(
    "low, high, dtype, bound",
    [
        (17 * 10**17, 17 * 10**17 + 10**9, "i8", 100),
        (0, 2**64 - 1, "u8", 2**60),
        (0, 10**12, "i8", 2e9),
        (0, 10**4, ">f4", 500),
        (0, 10**4, ">i2", 500),
    ],
)
def test_max_error_holds_for_wide_and_big_endian_values(rng, low, high, dtype, bound):
    values = rng.integers(low, high, (40, 40), np.uint64).astype(dtype)
    for mode in ("auto", "pixel", "adaptive"):
        back = imgpca.decompress(imgpca.compress(values, max_error=bound, mode=mode).data)
        assert np.abs(back.astype(object) - values.astype(object)).max() <= bound


@pytest.mark.parametrize("target", [{}, {"psnr": 30}, {"max_error": 3}, {"tune": "perceptual"}])
def test_a_lossy_file_is_no_larger_than_the_lossless_one(rng, target):
    colours, tiles = rng.integers(0, 256, (16, 3), "u1"), rng.integers(0, 16, (3, 8, 8))
    art = colours[tiles[rng.integers(0, 3, (12, 12))].swapaxes(1, 2).reshape(96, 96)]
    assert imgpca.compress(art, **target).nbytes <= imgpca.compress(art, max_error=0).nbytes


@pytest.mark.parametrize("value, dtype", [(0, "u1"), (7, "u2"), (-1e-3, "f4"), (0, "f8")])
@pytest.mark.parametrize("target", [{}, {"psnr": 60}, {"ratio": 20}, {"max_error": 1e-9}])
def test_a_constant_image_is_tiny_and_exact(value, dtype, target):
    image = np.full((90, 70), value, dtype)
    packed = imgpca.compress(image, **target)
    assert len(packed.data) < 100
    assert_array_equal(packed.image, image)


def test_a_placeholder_beyond_the_limits_of_lossy_coding_is_named(gray):
    image = gray.astype(float)
    image[0, 0] = np.finfo(float).min
    with pytest.raises(imgpca.InputError, match="nodata"):
        imgpca.compress(image, psnr=40)
    assert imgpca.compress(image, psnr=40, nodata=image[0, 0]).psnr >= 40


@pytest.mark.parametrize("with_gaps", [0, 1, 2])
def test_the_smallest_file_of_unequal_pages_counts_them_all(rng, tmp_path, with_gaps):
    pages = [rng.normal(size=(side, side)).astype("f4") for side in (32, 24, 40)]
    pages[with_gaps][rng.random(pages[with_gaps].shape) < 0.3] = np.nan
    imgpca.write_sections(tmp_path / "pages.tif", pages)

    def compress(size):
        return imgpca.compress(tmp_path / "pages.tif", max_bytes=size, effort="fast")

    with pytest.raises(imgpca.OptionError, match="smallest file") as caught:
        compress(10)
    least = int(str(caught.value).split("takes ")[1].split()[0])
    assert 0.9 * least < len(compress(least).data) <= least
    with pytest.raises(imgpca.OptionError, match=f"takes {least} bytes"):
        compress(least - 1)
