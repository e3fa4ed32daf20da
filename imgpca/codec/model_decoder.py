"""The MODL chunk: scores along the components of a stored model, which the file only names."""

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.basis import FRACTION_BITS, Basis, read_quantiser
from imgpca.codec.container import Reader, damaged
from imgpca.codec.lossless.planes import decode_planes
from imgpca.codec.parts import MODEL_ID_BYTES
from imgpca.codec.top_k.top_k_decoder import Factors, score_planes
from imgpca.errors import InputError
from imgpca.image.windows import Windows
from imgpca.models.model import Model, model_windows

LARGEST_MEAN = 2.0**60


def basis_of(model: Model, k: int, offset: float, step: float) -> Basis:
    """Only correctly rounded operations are used, so every processor gets the same integers."""
    fit = model.decomposition
    with np.errstate(over="ignore"):
        vectors = np.vstack([(fit.mean - offset) / step, fit.components[:k]]) * 2.0**FRACTION_BITS
    whole = np.rint(vectors.clip(-LARGEST_MEAN, LARGEST_MEAN)).astype(np.int64)
    precisions = np.full(k + 1, FRACTION_BITS)
    return Basis(offset, step, precisions, whole.reshape(k + 1, *model.sample_shape))


def model_planes(windows: Windows, k: int) -> tuple[int, int, int]:
    """One sample's scores are a row, so that each is coded in the light of those before."""
    return (1, 1, k) if windows.n_samples == 1 else score_planes(windows, k)


def decode(
    reader: Reader, shape: tuple[int, ...], dtype: DTypeLike, model: Model, workers: int | None
) -> Array:
    k = reader.varint()
    reader.take(MODEL_ID_BYTES)
    try:
        windows = model_windows(model, shape)
    except InputError as error:
        raise damaged("its model does not fit its image") from error
    if k > model.k:
        raise damaged("it claims more components than its model has")
    basis = basis_of(model, k, *read_quantiser(reader))
    scores = decode_planes(reader.sized(), model_planes(windows, k))
    return Factors(windows, basis, scores.reshape(k, windows.n_samples)).to_pixels(dtype, workers)
