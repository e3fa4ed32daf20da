"""An array, a file, a folder and a Dask array give equal pixels, in any order of axes."""

import io
import tempfile
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array
import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from imgpca import limits
from imgpca.cli.main import run
from imgpca.image.spec import Region
from imgpca.pipeline.grid import Grid, sample_regions

OPTIONS = [
    {},
    {"sigma": 9},
    {"k": 3, "mode": "patch"},
    {"mode": "patch"},
    {"mode": "rows"},
    {"keep_variance": 0.9, "mode": "image"},
]


@pytest.fixture(autouse=True)
def small_squares(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_SIDE", 128)


@pytest.fixture(scope="module")
def clean(photo):
    return np.pad(photo, ((0, 200), (0, 150), (0, 0)), "symmetric")


def refuse(*arguments, **keywords):
    pytest.fail("something was computed")


@settings(max_examples=20, phases=[Phase.generate])
@given(
    st.tuples(
        st.integers(2, 4), st.integers(20, 200), st.integers(20, 60), st.sampled_from([1, 3])
    ),
    st.permutations("TYXC").map("".join),
    st.sampled_from(["u1", "u2", "f4"]),
    st.sampled_from(OPTIONS),
    st.sampled_from([0, 2**30]),
    st.integers(7, 99),
)
def test_every_route_gives_equal_pixels(clean, shape, axes, dtype, options, held, chunk):
    frames, height, width, channels = shape
    film = np.stack([clean[n : n + height, n : n + width, :channels] for n in range(frames)])
    film = as_uint8(with_noise(film, 9)).astype(dtype)
    order, options = ["TYXC".index(axis) for axis in axes], {"effort": "fast", **options}
    flags = [
        f"--{name}={value}".replace("_", "-") for name, value in options.items() if name != "k"
    ]
    flags += ["-k", "3"] * ("k" in options)
    with (
        patch.multiple(limits, HELD_BYTES=held, CHUNK_VALUES=2**14),
        tempfile.TemporaryDirectory() as name,
    ):
        folder, expected = Path(name), imgpca.denoise(film, axes="TYXC", **options)
        turned = film.transpose(order)
        for image in (turned, dask.array.from_array(turned, chunk)):
            result = imgpca.denoise(image, axes=axes, workers=1, **options)
            assert_array_equal(result, expected.transpose(order))

        if channels == 3:  # a TIFF says that pages are bands, not colours
            turned, axes = film, "TYXC"
        imgpca.write(folder / "a.tif", turned, axes=axes)
        for number, frame in enumerate(film):
            imgpca.write(folder / "set" / f"{number}.tif", frame, axes="YXC")
        imgpca.denoise(folder / "a.tif", out=folder / "b.tif", **options)
        run(["denoise", f"{folder}/a.tif", "-o", f"{folder}/c.tif", *flags])
        run(["denoise", f"{folder}/set", "--together", "-o", f"{folder}/out", *flags])
        results = [imgpca.denoise(folder / "set", **options)]
        results += [[imgpca.read(path).pixels for path in sorted(folder.glob("out/*"))]]
        for image in map(imgpca.open, (folder / "b.tif", folder / "c.tif")):
            results.append(
                image[...].transpose([image.axes.index(a) for a in "TYXC" if a in image.axes])
            )
        for result in results:
            assert_array_equal(np.reshape(result, shape), expected)


@given(
    st.tuples(*[st.integers(1, 40)] * 3), st.tuples(*[st.integers(0, 50)] * 3), st.integers(1, 8)
)
def test_the_cores_of_a_grid_cover_each_pixel_once(shape, size, unit):
    covered, grid = np.zeros(shape, int), Grid.cut(shape, (size[0] or 1, *size[1:]), unit, halo=3)
    places = np.arange(covered.size).reshape(shape)
    for chunk in grid:
        covered[tuple(chunk.core)] += 1
        assert_array_equal(
            places[tuple(chunk.padded)][tuple(chunk.inner)], places[tuple(chunk.core)]
        )
        assert list(grid.touching(chunk.core)) == [chunk]
    assert (covered == 1).all()


@given(st.tuples(*[st.sampled_from([1, 3, 50, 999, 20000])] * 3, st.sampled_from([1, 3, 200])))
def test_a_sample_is_bounded_and_inside(shape):
    regions, whole = sample_regions(shape, 2**23), Region.whole(shape)
    assert len({region.shape[1:] for region in regions}) == 1
    assert all(region.within(whole) == region for region in regions)
    values = sum(np.prod(region.shape) for region in regions) * shape[3]
    assert min(np.prod(shape), 2**21) <= values <= 2**24


@pytest.mark.parametrize("options", [{}, {"sigma": 15}])
def test_chunks_show_no_seams(clean, options, monkeypatch):
    noisy = as_uint8(with_noise(clean, 15))
    chunked = dask.array.from_array(noisy, (100, 130, 1))
    with dask.config.set(scheduler=refuse):
        lazy = imgpca.denoise(chunked, effort="fast", **options)
    assert (lazy.chunks, lazy.dtype) == (chunked.chunks, noisy.dtype)
    pieced = lazy.compute()
    monkeypatch.setattr(limits, "CHUNK_SIDE", 999)
    whole = imgpca.denoise(noisy, effort="fast", **options)
    assert psnr(whole, pieced) > 50
    seam = np.s_[126:130]
    assert psnr(clean[seam], pieced[seam]) > psnr(clean[seam], whole[seam]) - 0.1


def test_a_large_array_has_one_noise_model_from_a_sample(gray, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_VALUES", 9 * 100**2)
    frames = np.stack([gray] * 4)
    noisy = with_noise(frames, 10)
    lazy = dask.array.from_array(noisy, (1, 99, 99))
    result = imgpca.denoise(lazy, axes="NYX", across_frames=False).compute()
    noise = imgpca.estimate_noise(noisy, axes="NYX")
    assert noise.sigma == pytest.approx(10, rel=0.05)
    # Not each pixel, since rounding can tip a tie between the patches of a group.
    assert np.std(result[3] - imgpca.denoise(noisy[3], noise=noise)) < 0.01


def test_cubes_alpha_and_gaps(clean, rng):
    cube = (clean[:200, :140] @ rng.random((3, 8))).transpose(2, 0, 1)
    noisy = with_noise(cube, 10)
    noisy[:, 120:135, :9] = np.nan
    result = imgpca.denoise(dask.array.from_array(noisy, 64), axes="CYX", effort="fast").compute()
    assert_array_equal(np.isnan(result), np.isnan(noisy))
    assert_array_equal(result, imgpca.denoise(noisy, axes="CYX", effort="fast"))

    veiled = as_uint8(with_noise(np.dstack([clean, clean[..., 0]])[:70, :200], 9))
    assert_array_equal(imgpca.denoise(dask.array.from_array(veiled, 50))[..., 3], veiled[..., 3])


def test_a_model_is_applied_chunk_by_chunk(clean):
    image = clean[..., 0].astype(float)
    chunked = dask.array.from_array(image, 100)
    for mode in ("patch", "rows"):
        model = imgpca.fit(image, mode=mode, k=5)
        expected = imgpca.denoise(image, model=model, k=5)
        assert_allclose(imgpca.denoise(chunked, model=model, k=5), expected, atol=1e-8)


def test_wrong_arrays_are_refused_at_once():
    with pytest.raises(imgpca.InputError, match="ambiguous"):
        imgpca.denoise(dask.array.zeros((9, 9, 9)))
    with pytest.raises(imgpca.InputError, match="not denoised lazily"):
        imgpca.denoise(dask.array.zeros((9, 9), dtype=complex))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_masked_values_are_gaps_and_come_back(gray, dtype):
    image, mask = as_uint8(with_noise(gray, 10)).astype(dtype), np.zeros(gray.shape, bool)
    mask[50:80, 100:140] = True
    masked = np.ma.array(np.where(mask, 255, image).astype(dtype), mask=mask, fill_value=7)
    result = imgpca.denoise(masked, sigma=10, effort="fast")
    expected = imgpca.denoise(np.where(mask, np.nan, image), sigma=10, effort="fast")
    assert_allclose(result.compressed(), expected[~mask].clip(0, 255), atol=3, rtol=0.5)
    assert psnr(result.compressed(), expected[~mask]) > 50
    for back in (result, imgpca.decompress(imgpca.compress(masked).data)):
        assert_array_equal(back.mask, mask)
        assert_array_equal(back.data[mask], 255)
    assert result.fill_value == 7
    assert imgpca.compare(masked, image).max_error == 0
    lazy = imgpca.denoise(dask.array.from_array(masked, 77), sigma=10, effort="fast")
    assert_array_equal(lazy.compute().filled(0), result.filled(0))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_mask_becomes_gaps_in_a_file(gray, dtype):
    masked = np.ma.masked_less(gray.astype(dtype), 20)
    imgpca.write(file := io.BytesIO(), masked, format="tif")
    back = imgpca.read(io.BytesIO(file.getvalue()))
    assert_array_equal(np.isnan(back.pixels) | (back.pixels == back.nodata), masked.mask)


def test_buffers_are_files(photo, tmp_path):
    imgpca.write(tmp_path / "a.png", photo)
    expected, out = imgpca.denoise(photo, k=9), io.BytesIO()
    imgpca.denoise(io.BytesIO((tmp_path / "a.png").read_bytes()), k=9, out=out)
    assert out.getvalue().startswith(b"\x89PNG")
    assert_array_equal(imgpca.read(io.BytesIO(out.getvalue())).pixels, expected)
    with (tmp_path / "a.png").open("rb") as given, (tmp_path / "a.ipca").open("wb") as packed:
        imgpca.compress(given, max_error=0, out=packed)
    assert_array_equal(imgpca.decompress(tmp_path / "a.ipca", out=tmp_path / "b.tif"), photo)


def test_a_list_of_channel_first_images(photo):
    images = [photo[n : n + 30, :40] for n in range(3)]
    result = imgpca.denoise([one.transpose(2, 0, 1) for one in images], k=2, channel_axis=0)
    assert_array_equal(result, imgpca.denoise(images, k=2).transpose(0, 3, 1, 2))
