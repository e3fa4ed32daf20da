"""The one place where the options and the input choose a method."""

from typing import Any

from imgpca.denoising.methods.base import Method
from imgpca.denoising.methods.global_shrink import GlobalShrink
from imgpca.denoising.methods.non_local import NonLocal
from imgpca.denoising.methods.spectral import Spectral
from imgpca.denoising.methods.stored_model import StoredModel, StoredTopK
from imgpca.denoising.methods.top_k import TopK
from imgpca.denoising.sequences import Tuning
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.windows import textbook_mode
from imgpca.models.fitting import is_fitted_exactly, windows_for
from imgpca.models.model import model_windows
from imgpca.noise.known import Known
from imgpca.noise.level_map import Placement
from imgpca.notes import Option, Sentence
from imgpca.options import DenoiseOptions
from imgpca.pca.rank import asked_k

MAX_PATCH_DEPTH = 8  # in pixels, where the file says how far its slices are apart


def choose_method(source: Source, options: DenoiseOptions) -> Method:
    """The method for an input, once it is clear that the options suit its shape."""
    method = _method_for(source, options)
    if options.look and not isinstance(method, NonLocal):
        names = " and ".join("{}" for _ in options.look)
        template = f"only mode adaptive takes {names}, but the mode is {{}}; leave that out"
        raise InputError(Sentence(template, *map(Option, options.look), method.mode))
    return method


def _method_for(source: Source, options: DenoiseOptions) -> Method:
    shape = source.spec.nyxc
    known = Known.of(source, options.noise_kind)
    common: dict[str, Any] = {"options": options, "shape": shape, "known": known}

    model = options.model
    if model is not None:
        model_windows(model, shape)  # or it raises
        k = asked_k(model.decomposition, options.k, options.keep_variance)
        if k is not None:
            return StoredTopK(mode=model.mode, model=model, k=k, **common)
        return StoredModel(mode=model.mode, model=model, **common)

    exact = is_fitted_exactly(source)
    if options.top_k:
        mode = textbook_mode(options.mode, shape)
        windows_for(mode, shape, options, overlap=True)  # or it raises
        return TopK(mode=mode, holds_wide_samples=exact, **common)

    mode = options.mode
    if mode == "auto":
        is_cube = shape[3] > MAX_COLOUR_CHANNELS and not known.sensor
        mode = "spectral" if is_cube else "adaptive"
    tuning = _tuning(source, options, known)
    if mode == "adaptive":
        return NonLocal(mode=mode, tuning=tuning, **common)
    if mode == "spectral":
        header = source.metadata.header
        common["is_series"] = bool(header and "T" in header.axes and "T" not in source.spec.axes)
        return Spectral(mode=mode, tuning=tuning, holds_wide_samples=exact, **common)
    return GlobalShrink(mode=mode, holds_wide_samples=exact, **common)


def _tuning(source: Source, options: DenoiseOptions, known: Known) -> Tuning:
    spec = source.spec
    return Tuning(
        effort=options.effort,
        strength=options.strength,
        placement=Placement((0, 0, 0), spec.nyxc[:3]),
        known=known,
        across_frames=options.across_frames,
        slices=spec.slices,
        max_depth=_max_depth(source),
        chroma_strength=options.chroma_strength,
        grain=options.grain,
    )


def _max_depth(source: Source) -> int:
    """The frames that a patch may span: few where the slices lie far apart."""
    steps = {axis: (step, unit) for axis, step, unit in source.metadata.spacing}
    slice_step, slice_unit = steps.get("Z", (0, ""))
    pixel_step, pixel_unit = steps.get("X", (0, ""))
    if source.spec.length("Z") > 1 and slice_step and pixel_step and slice_unit == pixel_unit:
        return max(2, round(MAX_PATCH_DEPTH * abs(pixel_step / slice_step)))
    return MAX_PATCH_DEPTH
