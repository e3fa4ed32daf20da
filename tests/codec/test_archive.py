"""An archive as a data set: short parts, images of several sizes, and a loader's workers."""

import multiprocessing
import operator
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import imgpca
from imgpca import limits
from imgpca.codec import writing
from imgpca.codec.format import decoder

NAMES = ("a/0.png", "a/1.png", "a/2.png", "b/3.png", "b/4.png")


@pytest.fixture(scope="module")
def packed_digits(digits):
    return imgpca.compress(digits[:300], axes="NYX", max_error=0).data


@pytest.fixture(scope="module")
def images(photo, gray):
    return [photo[:20, :30], photo[20:40, :30], gray[:33, :9], photo[40:60, :30], photo[:50, :40]]


@pytest.fixture
def folder(cli, images):
    for name, image in zip(NAMES, images, strict=True):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("set", name))
    return Path("set")


@pytest.fixture
def decoded(monkeypatch):
    """The count of values in each part that is decoded."""
    counts = []
    real = decoder.decode_values
    monkeypatch.setattr(
        decoder, "decode_values", lambda *given: counts.append(np.prod(given[1])) or real(*given)
    )
    return counts


def test_one_image_of_a_set_costs_a_short_part(packed_digits, digits, decoded, tmp_path):
    (tmp_path / "a.ipca").write_bytes(packed_digits)
    assert_array_equal(imgpca.Archive(packed_digits)[-1], digits[299])
    assert_array_equal(imgpca.open(tmp_path / "a.ipca")[[290, 3]], digits[[290, 3]])
    assert len(decoded) == 3 and max(decoded) < 2 * limits.SET_PART_VALUES


def test_only_unrelated_images_get_short_parts(gray):
    def parts(frames, axes="NYX", effort="normal"):
        return imgpca.info(
            imgpca.compress(frames, axes=axes, max_error=0, effort=effort).data
        ).parts

    unrelated = np.stack([np.rot90(gray[:192, :192], turns) for turns in range(3)])
    film = np.stack([gray[:192, shift : shift + 192] for shift in range(3)])
    assert parts(unrelated) == 3 and parts(unrelated, effort="fast") == 1
    assert parts(film) == parts(unrelated, "TYX") == parts(unrelated, effort="best") == 1


def test_images_of_several_sizes_come_back_by_number_and_name(folder, images, decoded):
    imgpca.compress(folder, max_error=0, out="a.ipca")
    decoded.clear()
    archive = imgpca.Archive("a.ipca")
    assert archive.names == imgpca.info("a.ipca").names == NAMES and not decoded
    for back, image in zip(archive, images, strict=True):
        assert_array_equal(back, image, strict=True)
    assert_array_equal(archive["a/2.png"], images[2])
    assert_array_equal(imgpca.decompress("a.ipca", names="*1.png"), images[1])
    assert_array_equal(imgpca.decompress("a.ipca", frames=3), images[3])
    assert len(imgpca.decompress("a.ipca", names="b/*")) == 2
    with pytest.raises(IndexError):
        archive[5]
    with pytest.raises(KeyError):
        archive["5.png"]


@pytest.mark.parametrize(
    "target", [{"psnr": 35}, {"max_bytes": 4000}, {"k": 3, "mode": "patch"}, {}]
)
def test_a_list_of_several_sizes_meets_its_target(images, target, monkeypatch):
    monkeypatch.setattr(writing, "MAX_GAUGES", 2)
    packed = imgpca.compress(images, **target)
    assert packed.bytes <= target.get("max_bytes", np.inf) and packed.psnr >= target.get("psnr", 15)
    assert [back.shape for back in imgpca.Archive(packed.data)] == [own.shape for own in images]
    assert imgpca.compress(images, workers=1, **target).data == packed.data


def test_the_commands_give_each_file_back_and_rescue_the_others(cli, folder, images):
    paths = [folder / name for name in NAMES]
    records = cli("compress", *paths, "--together", "--psnr", 35, "-o", "a.ipca", "--json").records
    assert cli("decompress", "a.ipca", "-o", "all").code == 0
    for record, path in zip(records, paths, strict=True):
        assert record["psnr"] == pytest.approx(imgpca.compare(path, Path("all", path.name)).psnr)

    data = bytearray(Path("a.ipca").read_bytes())
    data[-300] ^= 1
    Path("a.ipca").write_bytes(data)
    assert imgpca.Archive("a.ipca")[0].shape == images[0].shape
    assert cli("decompress", "a.ipca", "-o", "rest", "--rescue").code == 0
    assert sorted(path.name for path in Path("rest").iterdir()) == [f"{n}.png" for n in range(4)]


def test_jpegs_of_several_sizes_are_kept_as_they_are(cli, photo):
    Path("set").mkdir()
    for name, image in (("a.jpg", photo), ("b.jpg", photo[:99])):
        Image.fromarray(image).save(Path("set", name), quality=40)
    assert imgpca.compress("set", out="a.ipca").mode == "file"
    assert_array_equal(imgpca.Archive("a.ipca")["b.jpg"], imgpca.read("set/b.jpg").pixels)
    cli("decompress", "a.ipca", "-o", "back")
    assert Path("back/b.jpg").read_bytes() == Path("set/b.jpg").read_bytes()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_a_worker_reads_it(packed_digits, digits, tmp_path, method):
    (tmp_path / "a.ipca").write_bytes(packed_digits)
    archive = imgpca.Archive(tmp_path / "a.ipca")
    assert len(pickle.dumps(archive)) < 1000
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_array_equal(pool.submit(operator.getitem, archive, 77).result(), digits[77])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_child_does_not_wait_for_a_thread_of_its_parent(packed_digits):
    archive = imgpca.Archive(packed_digits)
    holder = threading.Thread(target=archive._sections[0]._cache._lock.acquire)
    holder.start()
    holder.join()
    child = multiprocessing.get_context("fork").Process(target=archive.__getitem__, args=(5,))
    child.daemon = True
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_replaced_file_is_refused(packed_digits, tmp_path):
    (tmp_path / "a.ipca").write_bytes(packed_digits)
    archive = imgpca.Archive(tmp_path / "a.ipca")
    (tmp_path / "a.ipca").write_bytes(packed_digits[:-1])
    for use in (lambda: archive[0], lambda: pickle.loads(pickle.dumps(archive))):
        with pytest.raises(imgpca.InputError, match="has changed"):
            use()
