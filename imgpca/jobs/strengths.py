"""One part of an input, denoised at several strengths."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from imgpca.denoising.running import with_noise
from imgpca.denoising.trial import Trial, stack_of
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.io.exif import orientation_of, turned
from imgpca.options import DenoiseOptions, SweepOptions
from imgpca.pipeline.metrics import compare_sources, peak_of
from imgpca.runtime.progress import portion, share_left


class StrengthRow(NamedTuple):
    """The errors are against the reference, and None without one."""

    strength: float
    removed_rms: float
    psnr: float | None = None
    ssim: float | None = None
    rmse: float | None = None


@dataclass(frozen=True, eq=False)
class StrengthSweep:
    """The result of `sweep` over strengths. `imgpca.plot.sweep` draws it.

    Of a large input, the figures are those of its middle.

    Attributes
    ----------
    rows : tuple
        For rising strength, each with `strength`, `removed_rms`, `psnr`, `ssim` and `rmse`.
    mode : str
        The mode that was used.
    sigma : float
        The RMS of the noise that was found.
    input_psnr : float or None
        That of the noisy input, if there is a reference.
    """

    rows: tuple[StrengthRow, ...]
    mode: str
    sigma: float
    input_psnr: float | None
    _shown: tuple[Stack, ...] = field(repr=False)  # the input, and each row's result

    def to_records(self) -> list[dict[str, Any]]:
        """The figures for each strength, under the keys that the command's JSON has."""
        shared = {"mode": self.mode, "sigma": self.sigma, "input_psnr": self.input_psnr}
        return [row._asdict() | shared for row in self.rows]


def sweep_strengths(source: Source, clean: Source | None, options: SweepOptions) -> StrengthSweep:
    assert options.strength is not None
    denoising = DenoiseOptions(mode=options.mode, patch_size=options.patch_size)
    trial = Trial.of(source, denoising)
    if clean is not None:
        clean = Trial.of(clean, denoising).source
    if options.add_noise is not None:
        clean = trial.source
        trial = trial._replace(source=with_noise(clean, options.add_noise, options.seed))
    peak = peak_of(clean or trial.source, options.peak)

    rows = []
    runs = []
    share = share_left() / len(options.strength)
    for strength in options.strength:
        with portion(share):
            done = trial.denoise(strength=strength)
        errors: tuple[float | None, ...] = ()
        if clean is not None:
            quality = compare_sources(clean, done.result, peak)
            errors = quality.psnr, quality.ssim, quality.rmse
        rows.append(StrengthRow(strength, done.inspection().removed_rms, *errors))
        runs.append(done)
    before = compare_sources(clean, trial.source, peak, ssim=False).psnr if clean else None
    shown = map(stack_of, [trial.source, *(done.result for done in runs)])
    upright = tuple(turned(stack, orientation_of(source.metadata)) for stack in shown)
    method = runs[0].plan.method
    return StrengthSweep(tuple(rows), method.mode, method.noise.sigma, before, upright)
