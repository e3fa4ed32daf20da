import zlib

import numpy as np
import pytest
from helpers import psnr, textbook
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

import imgpca
from imgpca.codec import container
from imgpca.codec.container import Chunk
from imgpca.codec.planes import decode_planes, encode_planes


@given(
    arrays(
        np.int32,
        array_shapes(min_dims=3, max_dims=3),
    )
)
def test_planes_round_trip(planes):
    assert_array_equal(decode_planes(encode_planes(planes), planes.shape), planes)


def test_the_coder_comes_near_the_entropy(rng):
    shares = np.array([0.05, 0.1, 0.7, 0.1, 0.05])
    planes = rng.choice(np.arange(-2, 3), (4, 150, 150), p=shares)
    data = encode_planes(planes)
    assert 8 * len(data) / planes.size == pytest.approx(-shares @ np.log2(shares), rel=0.04)
    assert_array_equal(decode_planes(data, planes.shape), planes)
    blank = np.zeros((1, 2000, 2000), np.int32)
    assert not decode_planes(encode_planes(blank), blank.shape).any()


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


@pytest.mark.parametrize("scale, dtype", [(1, "u1"), (200, "u2"), (1e-9, "f4"), (1e12, "f8")])
def test_targets_are_kept(photo, scale, dtype):
    image = (photo * float(scale)).astype(dtype)
    packed = imgpca.compress(image, psnr=33)
    assert 33 <= psnr(image, imgpca.decompress(packed.data), packed.peak) <= 33.15
    assert 3800 <= len(imgpca.compress(image, max_bytes=4000).data) <= 4000
    assert 12 <= imgpca.compress(image, ratio=12).ratio <= 12.6


def test_the_default_follows_the_range_in_use(gray):
    image = gray.astype(np.uint16) * 2 + 20000
    spread = np.ptp(image)
    image[5, 5] = 65535
    assert 0.008 * spread < imgpca.compress(image).rmse <= 0.01 * spread


def test_an_unreachable_size_names_the_nearest(photo):
    with pytest.raises(imgpca.OptionError, match=r"smallest file takes \d+ bytes") as caught:
        imgpca.compress(photo, max_bytes=10)
    least = int(str(caught.value).split("takes ")[1].split()[0])
    assert len(imgpca.compress(photo, max_bytes=least).data) <= least


def test_alpha_and_gaps_are_exact(photo, rng):
    image = np.dstack([photo, rng.random(photo.shape[:2])]).astype(np.float32)
    image[:9, :30, :3], image[50, 50, 1], image[70:80, 70, 2] = np.nan, np.inf, -9999
    back = imgpca.decompress(imgpca.compress(image, k=20, nodata=-9999).data)
    special = ~np.isfinite(image) | (image == -9999)
    special[..., 3] = True
    assert_array_equal(back[special], image[special])
    assert psnr(image[~special], back[~special]) > 28


def test_workers_do_not_change_the_bytes(photo, monkeypatch):
    monkeypatch.setattr("imgpca.vectorize.windows.BLOCK_VALUES", 1)
    assert len({imgpca.compress(photo, k=9, workers=workers).data for workers in (1, 3)}) == 1


@pytest.fixture(scope="module")
def small_file(photo):
    image = np.dstack([photo[:20, :30], photo[:20, :30, 0]]).astype(np.float32)
    image[3, 3, 0] = np.nan
    return imgpca.compress(imgpca.Picture(image, metadata=imgpca.Metadata("TIFF")), k=4).data


def resealed(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


def test_every_cut_and_flip_is_refused(small_file):
    for position, byte in enumerate(small_file):
        flipped = (
            small_file[:position] + bytes([byte ^ 1 << position % 8]) + small_file[position + 1 :]
        )
        for case in (small_file[:position], flipped):
            with pytest.raises(imgpca.FormatError):
                imgpca.decompress(case)


def test_damage_behind_a_good_checksum_is_refused_or_decoded(small_file, rng):
    refused = 0
    for position in range(len(small_file) - 4):
        body = bytearray(small_file[:-4])
        body[position] = rng.integers(256)
        try:
            assert imgpca.decompress(resealed(body)).shape == imgpca.info(resealed(body)).shape
        except imgpca.FormatError:
            refused += 1
    assert refused > len(small_file) / 2


def test_what_a_later_version_may_add(small_file):
    chunks = container.unpack(small_file)
    extended = container.pack([*chunks, Chunk(b"note", b"safe to skip")])
    assert_array_equal(imgpca.decompress(extended), imgpca.decompress(small_file))
    newer = resealed(small_file[:4] + b"\x02" + small_file[5:-4])
    for data in (container.pack([*chunks, Chunk(b"NEXT", b"")]), newer):
        with pytest.raises(imgpca.FormatError, match="newer version"):
            imgpca.decompress(data)


def test_a_huge_header_is_refused(small_file):
    chunks = container.unpack(small_file)
    chunks[0] = Chunk(b"HEAD", container.varint(0, 1, 1, 1, 1, 10**6, 10**6, 3))
    with pytest.raises(imgpca.FormatError, match="over the limit"):
        imgpca.decompress(container.pack(chunks))
