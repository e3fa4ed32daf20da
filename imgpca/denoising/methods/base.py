"""What a plan asks of a method of denoising."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from imgpca.arrays import Array
from imgpca.denoising.chunking import grid_of_rows, grid_of_squares
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.image.mosaic import Sensor
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows
from imgpca.models.fitting import Spectrum, decompose, describe
from imgpca.noise.choice import at_strength, estimate_stack_noise, given_noise, is_colour
from imgpca.noise.known import Known
from imgpca.noise.model import NO_NOISE, NoiseModel
from imgpca.options import DenoiseOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.moments import Moments
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import Grid, GridChunk

WIDE_MEAN_CELL = 64  # in pixels
DESCRIPTIONS = {
    "adaptive": "by a PCA of each group of similar patches",
    "patch": "by a PCA of their patches",
    "rows": "by a PCA of their rows",
    "image": "by a PCA of the whole images",
    "spectral": "by a PCA across their bands",
}

Cleaner = Callable[[Stack], Stack]


@dataclass(frozen=True, eq=False, kw_only=True)
class Method(ABC):
    """`grid` cuts the input, `fit` learns from a sample of it, and `apply` denoises a chunk.

    A method never changes: what it learns is in the copy that it returns. So it can be sent to
    the workers of a cluster, and be a node of a Dask graph.
    """

    # Whether the noise decides what is removed. If not, the result is the textbook's, and the
    # steps that protect noiseless areas, means and few counts are left out.
    follows_noise: ClassVar[bool] = True
    # Whether it filters values whose variance was stabilised, which shifts their mean.
    stabilises: ClassVar[bool] = True
    # Whether three equal channels may be denoised as one.
    merges_gray_copies: ClassVar[bool] = True

    options: DenoiseOptions
    mode: str
    shape: tuple[int, ...]  # NYXC; after `fit`, gray copies count as one channel
    known: Known
    colour: bool = False
    noise: NoiseModel = NO_NOISE

    def grid(self) -> Grid:
        if self.mode in ("rows", "image"):
            return grid_of_rows(self.shape, whole_frames=self.mode == "image")
        return grid_of_squares(self.shape, is_mosaic=self.period > 1)

    def fit(self, sample: Stack, clean: Cleaner) -> Self:
        """The method with the kind of channels and the noise that a sample shows."""
        options = self.options
        if sample.colour and not is_colour(sample, options.noise):
            sample = replace(sample, colour=False)
        method = replace(self, shape=self.shape_for(sample), colour=sample.colour)
        noise = given_noise(sample, options)
        if noise is not None:
            return replace(method, noise=noise)
        if options.despike or options.destripe:
            sample = clean(sample)
        return method.with_estimated_noise(sample)

    def with_estimated_noise(self, sample: Stack) -> Self:
        noise = estimate_stack_noise(sample, self.known)
        return replace(self, noise=at_strength(noise, sample, self.options.most_strength))

    @abstractmethod
    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, Kept | None]:
        """The denoised pixels of a chunk with its halo, and what its own PCAs kept, if any.

        `noise` is `filter_noise`, with the bounds of this chunk.
        """

    def shape_for(self, sample: Stack) -> tuple[int, ...]:
        """The shape of the input, with the channels of a sample."""
        return *self.shape[:3], sample.pixels.shape[3]

    @property
    def filter_noise(self) -> NoiseModel:
        """The noise in whose units the method filters."""
        return self.noise

    def noise_levels(self, chunk: GridChunk, stack: Stack) -> Array | float:
        """The factors on the noise's sigma that `apply` takes, for each value of a chunk."""
        return 1.0

    @property
    def needs_even_noise(self) -> bool:
        """Whether the values must be divided by those factors before `apply` sees them."""
        return False

    def reported_noise(self, read_sample: Callable[[], Stack]) -> NoiseModel:
        return self.noise

    @property
    def is_idle(self) -> bool:
        """Whether there is nothing to remove."""
        return self.follows_noise and not (self.noise.sigma and self.options.most_strength)

    @property
    def sensor(self) -> Sensor | None:
        return self.known.sensor

    @property
    def period(self) -> int:
        """That of the mosaic whose planes the channels are, or 1."""
        return self.sensor.period if self.sensor else 1

    @property
    def mean_cell(self) -> int:
        """The side of the squares whose means are restored."""
        return WIDE_MEAN_CELL

    @property
    def filters_patches(self) -> bool:
        return self.mode in ("adaptive", "patch")

    @property
    def filters_spectra(self) -> bool:
        return self.mode == "spectral"

    @property
    def is_approximate(self) -> bool:
        return False

    def spectrum(self, kept: Sequence[Kept]) -> Spectrum | None:
        """That of the one PCA behind the result, if there is one. `kept` is from the chunks."""
        return None

    def description(self) -> str:
        """How it works, as the end of a sentence."""
        origin = "as given" if self.options.states_noise else "estimated from the data"
        noise = f"{self.noise.kind} noise {origin}"
        details = [noise, *self.settings()[2:]] if self.follows_noise else self.settings()
        return f"{DESCRIPTIONS[self.mode]} ({', '.join(details)})"

    def settings(self) -> list[str]:
        """What a file's history says of the method."""
        options = self.options
        settings = [
            f"{self.noise.kind} noise",
            f"sigma {self.noise.sigma:.4g}",
            f"strength {options.strength:g}",
            f"effort {options.effort}",
        ]
        for name in options.look:
            settings.append(f"{name.replace('_', ' ')} {getattr(options, name):g}")
        return settings


@dataclass(frozen=True, eq=False, kw_only=True)
class OnePCA(Method):
    """A method with one PCA of the whole input, which takes a first pass over the chunks.

    That pass adds what `summarise` gives for each chunk to `new_stream()`, and calls `solve`.
    """

    holds_wide_samples: bool  # for an exact PCA, in place of a sketch
    pca: Decomposition | None = None  # with every component
    k: int = 0
    was_sketched: bool = False

    @abstractmethod
    def summarise(self, stack: Stack) -> Array | Moments:
        """The stack's windows as vectors, or the mean and scatter of those."""

    @abstractmethod
    def choose_components(self, pca: Decomposition) -> Self:
        """The method with `pca`, and with what it is to keep of that."""

    def windows(self, shape: tuple[int, ...]) -> Windows:
        return Windows.for_mode(self.mode, shape, self.options.patch_size, overlap=True)

    def own_windows(self, chunk: GridChunk, stack: Stack) -> Stack:
        """The part of a padded chunk that holds the windows whose corners lie in its core."""
        frames, rows, columns = chunk.inner
        reach = self.options.patch_size - 1 if self.filters_patches else 0
        rows = slice(rows.start, rows.stop + reach)
        columns = slice(columns.start, columns.stop + reach)
        return stack.crop(Region(frames, rows, columns).within(Region.whole(stack.pixels.shape)))

    def new_stream(self) -> StreamedFit:
        n_features = self.windows(self.shape).n_features
        return StreamedFit(n_features, self.options.k, exact=self.holds_wide_samples)

    def solve(self, stream: StreamedFit) -> Self:
        pca = decompose(stream, self.windows(self.shape).n_features)
        return replace(self.choose_components(pca), was_sketched=stream.is_approximate)

    @property
    def is_approximate(self) -> bool:
        return self.was_sketched

    def spectrum(self, kept: Sequence[Kept]) -> Spectrum | None:
        if self.pca is None:
            return None
        return describe(self.pca, self.k, self.windows(self.shape))
