"""Groups across frames, for runs of related ones. A still scene is its mean plus what varies."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.fft import set_workers

from imgpca.arrays import Array
from imgpca.denoising.giving_back.step import give_back
from imgpca.denoising.neighbours import Spectra, find_links, stillness
from imgpca.denoising.nonlocal_pca.pyramid import NO_HALOS, Halos, denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES, Kept, Pass, denser
from imgpca.denoising.refinement import refine
from imgpca.noise.known import NOTHING_KNOWN, Known
from imgpca.noise.level_map import Placement
from imgpca.noise.model import NoiseModel, amplitudes
from imgpca.runtime.progress import portion, share_left
from imgpca.runtime.threads import allowed_threads

MIN_SIDE = 8  # of frames that can be compared
SURELY_RELATED = 0.7  # the correlation that frames need, which could also be denoised as a set
MIN_STILL_FRAMES = 4
MIN_STILL_SHARE = 0.5  # of the pixels
FINE_FREQUENCIES = np.linspace(0.28, 0.56, 5)
MAX_FINE_CHROMA = 0.2  # of luma's energy there
NORMAL_SHARE = 1 / 3  # of the result of `best` that is that of `normal`
NORMAL_TIME = 0.1  # the share of the time that it takes


class Tuning(NamedTuple):
    """The settings of non-local PCA for one chunk."""

    effort: str
    strength: float
    placement: Placement  # so that chunks choose the same groups, and find their levels
    known: Known = NOTHING_KNOWN
    across_frames: bool = False
    slices: int = 1  # the length of Z, in frames that are T and Z
    max_depth: int = 99  # of a patch, in frames
    period: int = 1  # of the mosaic whose planes the channels are
    chroma_strength: float | None = None
    grain: float = 0.0
    halos: Halos = NO_HALOS

    def placed_at(self, corner: tuple[int, ...]) -> "Tuning":
        """For the chunk that begins at this frame, row and column of the input."""
        return self._replace(placement=self.placement._replace(corner=corner))

    def denoise(
        self, planes: Array, noise: NoiseModel, scene: Array | None = None
    ) -> tuple[Array, Kept]:
        """For CYX planes, or for ones with frames. Those may be the changes of a still `scene`."""
        result, kept = self._filter(planes, noise)
        # A camera's chroma has no fine detail to lose.
        channels = 1 if has_coarse_chroma(noise) else len(planes)
        give_back(planes[:channels], result[:channels], noise, self.strength, scene)
        return result, kept

    def _filter(self, planes: Array, noise: NoiseModel) -> tuple[Array, Kept]:
        _, top, left = self.placement.corner

        def run(passes: tuple[Pass, ...]) -> tuple[Array, Kept]:
            return denoise_planes(planes, noise, self.strength, passes, (top, left), self.halos)

        if self.effort != "best" or planes.ndim > 3:
            return run(self._passes(self.effort, planes, noise))
        normal = self._passes("normal", planes, noise)
        if noise.correlated:  # under which the further passes lose as often as they gain
            return run(denser(normal))
        with portion(NORMAL_TIME * share_left()):
            safe, _ = run(normal)
        result, kept = run(self._passes("best", planes, noise))
        if self.period == 1:
            result = refine(planes, result, float(self.strength))
        # The two err differently, so their mean loses little where one is better, and else gains.
        return result + NORMAL_SHARE * (safe - result), kept

    def _passes(self, effort: str, planes: Array, noise: NoiseModel) -> tuple[Pass, ...]:
        schedule = SCHEDULES[effort]
        if planes.ndim > 3:
            return tuple(
                step._replace(depth=min(step.depth, self.max_depth)) for step in schedule.sequence
            )
        if self.period == 2:
            return schedule.bayer
        if len(planes) != 3:
            return schedule.gray
        return schedule.camera if has_coarse_chroma(noise) else schedule.colour


Denoise = Callable[[Array, NoiseModel, Tuning], tuple[Array, Kept]]


def has_coarse_chroma(noise: NoiseModel) -> bool:
    """Whether what only the finest scale would see of colour noise is nearly all luma."""
    luma, *chroma = (amplitudes(noise, FINE_FREQUENCIES) ** 2).mean(axis=1)
    return noise.colour and len(chroma) == 2 and bool(np.mean(chroma) < MAX_FINE_CHROMA * luma)


def find_runs(planes: Array, noise: NoiseModel, may_be_set: bool = False) -> list[slice]:
    """The runs of related frames in CNYX or CTZYX planes. Any other frame is a run by itself."""
    count = planes.shape[1]
    links = np.zeros(count - 1, bool)
    if count > 1 and min(planes.shape[-2:]) >= MIN_SIDE:
        similarities = Spectra(_flattened(planes), noise).similarities()
        if not may_be_set or np.median(similarities) > SURELY_RELATED:
            links = find_links(similarities)
    cuts = (np.flatnonzero(~links) + 1).tolist()
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, count])]


def _flattened(planes: Array) -> Array:
    """The first channel's frames. A volume is summed to one, with the same noise."""
    frames: Array = planes[0]
    return frames if frames.ndim == 3 else np.asarray(frames.sum(axis=1) / frames.shape[1] ** 0.5)


def denoise_sequence(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """For stabilised CNYX or CTZYX planes whose frames are related."""
    result, kept = _denoise_if_still(planes, noise, tuning) or tuning.denoise(planes, noise)
    return result, kept._replace(across_frames=True)


def _denoise_if_still(
    planes: Array, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept] | None:
    if planes.shape[1] < MIN_STILL_FRAMES:
        return None
    with set_workers(allowed_threads()):
        shifts = Spectra(_flattened(planes), noise).shifts()
        offsets = shifts.max(axis=0) - shifts
        aligned = _aligned(planes, offsets)
        still = stillness(aligned[0], noise)
    if still.mean() <= MIN_STILL_SHARE:
        return None
    result, kept = _denoise_still(aligned, still, noise, tuning)
    height, width = planes.shape[-2:]
    frames = [result[:, n, ..., y : y + height, x : x + width] for n, (y, x) in enumerate(offsets)]
    return np.stack(frames, axis=1), kept


def _aligned(planes: Array, offsets: Array) -> Array:
    """Each frame at its offset in a larger one. Whole pixels leave the noise as it is."""
    if not offsets.any():
        return planes
    other_axes = [(0, 0)] * (planes.ndim - 3)
    most_down, most_across = offsets.max(axis=0)
    frames = []
    for number, (down, across) in enumerate(offsets):
        margins = [*other_axes, (down, most_down - down), (across, most_across - across)]
        frames.append(np.pad(planes[:, number], margins, "symmetric"))
    return np.stack(frames, axis=1)


def _denoise_still(
    planes: Array, still: Array, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """Where the scene is `still`, its mean has little noise, and groups see only what varies."""
    count = planes.shape[1]
    mean = planes.mean(axis=1)
    scene, _ = tuning.denoise(mean * count**0.5, noise)  # scaled to the noise of one frame
    scene = scene / count**0.5
    result, kept = tuning.denoise(planes - (still * mean)[:, None], noise, scene)
    result += (still * scene)[:, None]
    return result, kept
