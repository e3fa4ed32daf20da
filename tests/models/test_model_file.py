import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import imgpca
from imgpca import FormatError, Model

# Written by the first release. Every later one must open it, so it is never regenerated.
GOLDEN = Path(__file__).parents[1] / "golden" / "model-1.npz"


@pytest.fixture
def altered(tmp_path):
    def load(save=np.savez, **changes):
        with np.load(GOLDEN) as arrays:
            kept = {name: a for name, a in (dict(arrays) | changes).items() if a is not None}
        save(tmp_path / "model.npz", **kept)
        return Model.load(tmp_path / "model.npz")

    return load


def test_the_first_version_still_opens():
    model = Model.load(GOLDEN)
    assert (model.id, model.mode, model.sample_shape) == ("2b990a95449f6890", "image", (2, 2, 1))
    assert_allclose(model.pca.mean_, [3, 4, 0, 1])
    assert_allclose(model.pca.components_, [[0.6, 0.8, 0, 0], [0, 0, 0, 1]], atol=1e-12)
    assert_allclose(model.pca.explained_variance_, [50 / 3, 4])


def test_a_saved_model_is_the_same_model(photo, tmp_path):
    model = imgpca.fit(photo, patch_size=4, k=7, workers=1)
    model.save(tmp_path / "new/model")
    assert model.nbytes == (tmp_path / "new/model").stat().st_size
    for twin in (
        Model.load(tmp_path / "new/model"),
        pickle.loads(pickle.dumps(model)),
        imgpca.fit(photo, patch_size=4, k=7, workers=2),
    ):
        assert twin.id == model.id
        assert np.array_equal(
            imgpca.denoise(photo, model=twin, sigma=9), imgpca.denoise(photo, model=model, sigma=9)
        )


def test_the_id_follows_the_content_and_nothing_can_change_it(altered):
    model = altered()
    assert altered(mean=np.array([3, 4, 0, 1 + 1e-15])).id != model.id
    assert altered(sample_shape=np.array([1, 4, 1])).id != model.id
    assert altered(components=np.asfortranarray(model.pca.components_), note=1).id == model.id
    model.pca.fit(np.eye(5))
    assert model.pca.n_features_in_ == 4
    with pytest.raises(ValueError, match="read-only"):
        model.pca.components_[0] = 0


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"imgpca_model": 2, "mean": None}, "version 2.*upgrade"),
        ({"imgpca_model": 0}, "damaged"),
        ({"imgpca_model": None}, "not an imgpca model"),
        ({"mean": None}, "damaged"),
        ({"mean": np.array([print] * 4)}, "wrong type"),
        ({"mean": np.array([np.nan, 0, 0, 0])}, "out of range"),
        ({"mean": np.zeros(5)}, "sizes"),
        ({"mode": np.array("adaptive")}, "mode"),
        ({"mode": np.array("spectral")}, "mode"),
        ({"sample_shape": np.array([-2, -2, 1])}, "no shape"),
        ({"sample_shape": np.array([2**62 + 1, 4, 1])}, "sizes"),
        ({"n_samples": 1}, "sizes"),
        ({"sigma": -1.0}, "out of range"),
        ({"variances": np.array([1.0, 2])}, "variances"),
        ({"total_variance": 1.0}, "variances"),
        ({"components": np.ones((2, 4))}, "orthonormal"),
        ({"components": np.full((2, 4), np.inf)}, "orthonormal"),
        ({"save": np.savez_compressed}, "compressed"),
    ],
)
def test_a_wrong_file_is_refused(altered, changes, message):
    with pytest.raises(FormatError, match=message):
        altered(**changes)


def test_a_header_cannot_claim_more_than_the_file_holds(tmp_path):
    claim = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(claim, header)
    with zipfile.ZipFile(GOLDEN) as old, zipfile.ZipFile(tmp_path / "model.npz", "w") as new:
        for name in old.namelist():
            new.writestr(name, claim.getvalue() if name == "mean.npy" else old.read(name))
    with pytest.raises(FormatError, match="mean has the wrong size"):
        Model.load(tmp_path / "model.npz")


def test_damage_is_refused_or_harmless(tmp_path):
    data, path, ids = GOLDEN.read_bytes(), tmp_path / "model.npz", set()
    for place in range(0, len(data), 7):
        for broken in (data[:place], data[:place] + bytes([data[place] ^ 85]) + data[place + 1 :]):
            path.write_bytes(broken)
            try:
                ids.add(Model.load(path).id)
            except FormatError as error:
                assert str(error).isprintable()
    assert ids == {Model.load(GOLDEN).id}
