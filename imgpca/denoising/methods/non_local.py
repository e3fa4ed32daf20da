"""Mode "adaptive": a PCA for each group of similar patches, within a frame or across frames.

Groups are matched and their estimates blended as in BM3D (Dabov, Foi, Katkovnik and Egiazarian,
2007). Each is filtered along its own principal components, as in NL-Bayes (Lebrun, Buades and
Morel, 2013). `adaptive` prepares the planes, and `nonlocal_pca` has the passes.
"""

from dataclasses import dataclass

from imgpca.arrays import Array
from imgpca.denoising.adaptive import denoise_adaptive, noise_levels
from imgpca.denoising.chunking import grid_of_runs
from imgpca.denoising.methods.base import WIDE_MEAN_CELL, Method
from imgpca.denoising.mosaic import denoise_sensor
from imgpca.denoising.nonlocal_pca.pyramid import CONTEXT
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Tuning
from imgpca.image.stack import Stack
from imgpca.noise.model import NoiseModel, is_uneven
from imgpca.pipeline.grid import Grid, GridChunk

MEAN_CELL = 16  # in pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class NonLocal(Method):
    tuning: Tuning

    def grid(self) -> Grid:
        if self.tuning.across_frames and self.shape[0] > 1:
            return grid_of_runs(self.shape, self.tuning.slices, is_cube=False)
        return super().grid()

    @property
    def mean_cell(self) -> int:
        return MEAN_CELL if self.period == 1 else WIDE_MEAN_CELL

    def noise_levels(self, chunk: GridChunk, stack: Stack) -> Array | float:
        if not is_uneven(self.noise):
            return 1.0
        tuning = self.tuning.placed_at(chunk.corner)
        return noise_levels(stack.filled, stack.missing, self.colour, self.noise, tuning)

    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, Kept | None]:
        tuning = self.tuning.placed_at(chunk.corner)
        # The far part of a halo may stay noisy, unless the restored means reach into it.
        if 2 * self.mean_cell <= CONTEXT:
            tuning = tuning._replace(halos=chunk.halos[1:])
        # For a mosaic, only a model that was given is of other kinds. It describes separate bands.
        is_white = not (noise.correlated or is_uneven(noise))
        if self.sensor and self.sensor.is_mosaic and is_white:
            return denoise_sensor(stack.filled, self.sensor, noise, tuning)
        return denoise_adaptive(stack.filled, stack.missing, self.colour, noise, tuning)
