"""The commands fit and analyze, and the flag --model."""

import csv
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import psnr, textbook
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.decomposition import PCA as ReferencePCA

import imgpca
from imgpca.models import dataset


@pytest.fixture
def images(cli, digits):
    """Forty files in two sub-folders, in the order in which they are found."""
    images = digits[:40].copy()
    images[25] = 255 - images[25]
    for number, image in enumerate(images):
        path = Path("set", "=a" if number < 20 else "b", f"{number:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return images.reshape(40, -1).astype(float)


@pytest.fixture
def undrawn(cli, monkeypatch):
    Path("analysis").mkdir()
    monkeypatch.setattr("imgpca.batch.figures.write_figure", lambda path, figure: path.touch())


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_analyze_draws_a_set_and_tabulates_it(cli, images):
    (record,) = cli("analyze", "set", "--mode", "image", "-k", 3, "--json").records
    expected = ReferencePCA(39, svd_solver="full").fit(images)
    assert (record["input"], record["files"], record["k"]) == ("set", 40, 3)
    assert_allclose(record["variance_ratios"], expected.explained_variance_ratio_)
    assert [imgpca.read(path).pixels.std() > 10 for path in record["figures"]] == [True] * 4

    variances, scores = map(table, record["tables"])
    assert_allclose([float(row["variance"]) for row in variances], expected.explained_variance_)
    assert float(variances[-1]["cumulative_ratio"]) == pytest.approx(1)
    written = [[float(row[f"score_{n}"]) for n in (1, 2, 3)] for row in scores]
    assert_allclose(written, expected.transform(images)[:, :3])
    assert [row["group"] for row in scores] == ["'=a"] * 20 + ["b"] * 20
    assert [Path(row["input"]).name for row in scores if row["outlier"] == "1"] == ["25.png"]


def test_analyze_takes_files_alone_and_keeps_what_exists(cli, undrawn, rng):
    cube = rng.normal(size=(9, 9, 6)) * np.arange(1, 7)
    np.save("cube.npy", cube)
    Path("empty.png").touch()
    Path("analysis/cube.npy.scores.csv").write_text("mine")
    command = ("analyze", "cube.npy", "empty.png", "--axes", "YXC", "--standardize", "--json")
    assert "would be mixed" in cli(*command).records[0]["error"]
    assert Path("analysis/cube.npy.scores.csv").read_text() == "mine"
    done, empty = cli(*command, "--overwrite").records
    expected = np.linalg.eigvalsh(np.corrcoef(cube.reshape(-1, 6).T))[::-1] / 6
    assert_allclose(done["variance_ratios"], expected)
    assert (done["mode"], empty["error"][:17]) == ("spectral", "the file is empty")
    assert [record["status"] for record in cli(*command).records] == ["skipped", "failed"]


@pytest.mark.parametrize("command", [("fit",), ("analyze", "--together")])
def test_a_bad_file_fails_alone_and_no_image_is_held(cli, images, undrawn, command, monkeypatch):
    Path("set/b/bad.png").write_text("junk")
    opened, alive, read = [], [], dataset.pictures_of

    def watched(path, options):
        alive.append(sum(pixels() is not None for pixels in opened))
        pictures = read(path, options)
        opened.append(weakref.ref(pictures[0].pixels))
        return pictures

    monkeypatch.setattr(dataset, "pictures_of", watched)
    outcome = cli(*command, "set", "--json")
    whole, bad = outcome.records
    assert (outcome.code, whole["status"], whole["n_samples"]) == (1, "ok", 40)
    assert (Path(bad["input"]).name, bad["status"]) == ("bad.png", "failed")
    assert max(alive) <= 3


def test_python_and_the_command_fit_one_model_to_a_folder(cli, images):
    (record,) = cli("fit", "set", "-k", 5, "--json").records
    model = imgpca.Model.load("model.npz")
    assert_allclose(model.pca.reconstruct(images), textbook(images, 5), atol=1e-8)
    assert (record["model"], record["model_bytes"]) == (model.id, Path("model.npz").stat().st_size)
    for given in ("set", [Path("set/=a"), "set/b"], sorted(Path("set").glob("*/*"))):
        assert imgpca.fit(given, k=5).id == model.id
    assert set(imgpca.analyze("set").groups) == {"=a", "b"}
    assert "--overwrite" in cli("fit", "set", "-k", 6).err
    assert imgpca.Model.load("model.npz").k == 5
    Path("set/bad.png").touch()
    with pytest.raises(imgpca.InputError, match=r"bad\.png: the file is empty"):
        imgpca.fit("set")


def test_images_of_unequal_size_need_mode_patch(cli, images):
    Image.new("L", (40, 30), 9).save("set/b/wide.png")
    outcome = cli("fit", "set")
    assert (outcome.code, Path("model.npz").exists()) == (1, False)
    assert (
        "wide.png of 40x30 with 1 channel(s); make them equal, or use mode 'patch'" in outcome.err
    )
    assert cli("fit", "set", "--mode", "patch", "--json").records[0]["n_samples"] == 40 * 16 + 20


def test_a_model_denoises_and_compresses_new_images(cli, images, digits):
    cli("fit", "set")
    cli("fit", "set", "-k", 3, "-o", "other.npz")
    Image.fromarray(digits[99]).save("new.png")
    model, pca = imgpca.Model.load("model.npz"), ReferencePCA(9, svd_solver="full").fit(images)
    expected = pca.inverse_transform(pca.transform(digits[99].reshape(1, -1))).clip(0, 255)

    assert cli("denoise", "new.png", "--model", "model.npz", "-k", 9).code == 0
    assert_allclose(imgpca.read("denoised/new.png").pixels.ravel(), expected[0], atol=0.501)

    (packed,) = cli("compress", "new.png", "--model", "model.npz", "-k", 9, "--json").records
    assert (packed["model"], packed["model_bytes"]) == (model.id, model.nbytes)
    assert packed["bytes"] == Path(packed["output"]).stat().st_size < 784
    assert model.id in cli("info", "compressed").out
    for wrong in ((), ("--model", "other.npz")):
        outcome = cli("decompress", "compressed", *wrong)
        assert (outcome.code, f"with model {model.id}" in outcome.err) == (1, True)
    assert cli("decompress", "compressed", "--model", "model.npz").code == 0
    restored = imgpca.compare(digits[99], imgpca.read("decompressed/new.png"))
    assert restored.psnr == pytest.approx(psnr(digits[99].ravel(), expected[0]), abs=0.2)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("denoise set --model absent.npz", "--model absent.npz: No such file"),
        ("denoise set --model set/b/20.png", "not an imgpca model"),
        ("fit set --mode adaptive", "--mode adaptive is not a valid choice"),
        ("fit set -o model.png", "use .npz"),
        ("analyze set -o figure.png", "use a folder"),
        ("analyze set -k 2 --keep-variance 0.5", "cannot be combined"),
    ],
)
def test_wrong_usage(cli, images, arguments, message):
    outcome = cli(*arguments.split())
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
