"""What the network reads in pixels that were stabilised under a model of their noise."""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask, block_means, either
from imgpca.noise.clipping import observed_variance
from imgpca.noise.directions import undirected
from imgpca.noise.features import RING_SIZES, block_features, cut_grid, quantum, ring_energies
from imgpca.noise.known import Known
from imgpca.noise.model import NoiseModel, grows, photon_scale, terms_of
from imgpca.noise.network import TRAINED_BLOCKS, WEIGHTS_FILE, Odds, forward, trained_weights
from imgpca.noise.repeats import find_partners
from imgpca.noise.stabilisation import StabilisedPlanes
from imgpca.runtime.threads import ordered_map

BATCH_PIXELS = 2**18
MIN_PHOTONS = 1.0  # fewer are too far from Gaussian to be measured as a level
CELL = 8  # pixels whose mean stands for their true value
SHARED_ODDS = 2.0  # the most that the other frames add to a large frame's log odds
DOUBTFUL_ODDS = 1.0, 4.0  # between them, the energy that is removed rises from none to all
MAX_CORRECTION = 1.5  # a factor on the energy
FINE_RINGS = slice(-3, None)
NO_NOISE = 1e-4  # the multiple that stands for none


class Reading(NamedTuple):
    """For each frame. A block's log noise energy in a ring is `spectra` plus `levels`."""

    spectra: Array  # frame, channel, ring
    levels: Array  # frame, row, column, channel
    live: Mask  # frame, row, column: the blocks that show anything
    odds: Odds
    is_noisy: Mask  # for each frame

    @property
    def noisy(self) -> Mask:
        """The live blocks of the noisy frames."""
        return self.live & self.is_noisy[:, None, None]

    def suggests(self, odds: Array) -> bool:
        """Whether one of the `odds` is favourable, over all noisy frames."""
        return bool(odds @ self.noisy.sum(axis=(1, 2)) > 0)

    def spectrum(self) -> Floats:
        """The energy in each channel and ring, with a mean of 1. Noisier frames count for more."""
        levels = (np.exp(self.levels) * self.noisy[..., None]).sum(axis=(1, 2))
        energies = (np.exp(self.spectra) * levels[..., None]).sum(axis=0, dtype=float)
        shape: Floats = energies / (energies @ RING_SIZES / RING_SIZES.sum()).mean()
        return shape.clip(1e-6)

    def energies(self, spectrum: Floats) -> Floats:
        """Each block's noise as a multiple of a spectrum of energies, with the channels last."""
        weights = np.sqrt(RING_SIZES) * spectrum
        weights /= weights.sum(axis=-1, keepdims=True)
        excess = (self.spectra - np.log(spectrum)) * weights
        multiples: Floats = np.exp(self.levels + excess.sum(axis=-1)[:, None, None])
        return multiples


def read_noise(
    pixels: Array, planes: StabilisedPlanes, model: NoiseModel, gaps: Mask | None, known: Known
) -> Reading:
    """For NYXC pixels of at least a block, and their planes under the model."""
    shares, is_dim = _stabilised_variances(pixels, model)
    unusable = either(None if gaps is None else gaps.mean(axis=-1) > 0.5, is_dim)
    values = planes.values
    if model.directions:
        values = undirected(values, np.array(model.directions[0]))
    partners = find_partners(pixels, known.slices)
    step = quantum(pixels) * planes.slope
    weights = trained_weights("imgpca.noise", WEIGHTS_FILE)

    def read_batch(frames: Array) -> tuple[Array, ...]:
        shown, sums = noise_in_view(values, frames, partners)
        hidden = None if unusable is None else unusable[frames] | unusable[partners[frames]]
        features = block_features(shown, step, hidden, sums, known.hints)
        spectra, levels, odds = forward(weights, features.values, features.live.astype(np.float32))
        spectra = spectra[:, : len(values)] + features.units[:, None, None]
        levels = levels[..., : len(values)]
        measured = np.moveaxis(ring_energies(shown), 0, 3)
        ratios = measured / np.exp(spectra[:, None, None] + levels[..., None])
        if sums is not None:
            spectra += _log_excess(ratios[features.live])
        elif not grows(model):
            spectra += (odds.white > 0)[:, None, None] * _log_shortfall(ratios, features.live)
        return frames, spectra, levels, features.live, *odds

    parts = ordered_map(read_batch, _batches(partners, values[0, 0].size))
    frames, *fields = map(np.concatenate, zip(*parts, strict=True))
    spectra, levels, live, *all_odds = (field[np.argsort(frames)] for field in fields)
    live &= cut_grid(is_dim).mean(axis=(-2, -1)) < 0.5
    odds = Odds(*all_odds)
    # Evidence adds up over frames, but one that is clearly unlike the others is judged by itself.
    most = SHARED_ODDS * max(TRAINED_BLOCKS / live[0].size, 1) ** 0.5
    shared = np.clip(odds.removable.mean(), -most, most)
    evidence = odds.removable + shared * (len(pixels) > 1) + known.odds
    # Many scenes pass for correlated noise, so less of that is removed while the odds are poor.
    # Few of them have it at one level all over.
    if_correlated = np.interp(evidence + odds.even.clip(-1, 1), DOUBTFUL_ODDS, (0, 1))
    trust = np.where(odds.white > 0, evidence > 0, if_correlated)
    levels += np.log(trust.clip(NO_NOISE)[:, None, None, None] / shares)
    return Reading(spectra, levels, live, odds, trust > 0)


def _log_shortfall(ratios: Array, live: Mask) -> Array:
    """For each frame. White noise cannot have more energy than the finest rings hold in all."""
    fine = ratios[..., FINE_RINGS].mean(axis=-2) @ RING_SIZES[FINE_RINGS]
    blocks = np.ma.array(fine / RING_SIZES[FINE_RINGS].sum(), mask=~live).reshape(len(live), -1)
    shares: Array = np.ma.median(blocks, axis=1).filled(1).clip(NO_NOISE, 1)
    return np.log(shares)[:, None, None]


def _log_excess(ratios: Array) -> Array:
    """For each channel and ring, from what blocks of differences hold over their estimates.

    They show the noise more exactly than the network reads it, but any change of the scene too. So
    blocks with a clear excess are left out, and the correction is bounded.
    """
    if not ratios.size:
        return np.zeros(())
    excess = ratios[:, 0] @ np.sqrt(RING_SIZES)
    is_still = excess <= MAX_CORRECTION * np.median(excess)
    means = ratios[is_still].mean(axis=0)
    changes_all_over = means[0, 1:].max() > MAX_CORRECTION
    logs: Array = np.log(means.clip(1 / MAX_CORRECTION, 1 if changes_all_over else MAX_CORRECTION))
    return logs


def noise_in_view(planes: Array, frames: Array, partners: Array) -> tuple[Array, Array | None]:
    """Some frames of CNYX planes; or, if they have partners, the differences and the luma's sums.

    Either has the noise of one frame.
    """
    own = planes[:, frames]
    if np.array_equal(partners[frames], frames):
        return own, None
    others = planes[:, partners[frames]]
    return (own - others) / 2**0.5, (own[0] + others[0]) / 2**0.5


def _batches(partners: Array, frame_pixels: int) -> list[Array]:
    """The numbers of the frames that are read together: all with a partner, or all without."""
    size = max(1, BATCH_PIXELS // frame_pixels)
    is_paired = partners != np.arange(len(partners))
    groups = np.flatnonzero(is_paired), np.flatnonzero(~is_paired)
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]


def _stabilised_variances(pixels: Array, model: NoiseModel) -> tuple[Floats, Mask]:
    """What clipping and few photons leave of each block's noise, and where photons are too few."""
    quadratics, _, variances = terms_of(model, pixels.shape[3])
    gains, darks = photon_scale(model, pixels.shape[3])
    means = block_means(pixels, (1, CELL, CELL))
    shares = np.ones(means.shape)
    is_dim = np.zeros(means.shape[:3], bool)
    for channel, variance in enumerate(variances):
        if gains[channel]:
            photons = np.maximum((means[..., channel] - darks[channel]) / gains[channel], 0)
            shares[..., channel] = 1 - np.exp(-1.25 * photons)  # within 0.02 of Poisson's own
            is_dim |= photons < MIN_PHOTONS
        elif variance > 0 and not quadratics[channel]:
            observed = observed_variance(means[..., channel], variance**0.5, model.clip)
            shares[..., channel] = observed / variance

    def by_pixel(cells: Array) -> Array:
        _, height, width, _ = pixels.shape
        return cells.repeat(CELL, axis=1)[:, :height].repeat(CELL, axis=2)[..., :width]

    by_block = cut_grid(by_pixel(shares.mean(axis=-1, dtype=np.float32))).mean(axis=(-2, -1))
    return by_block[..., None].clip(0.1), by_pixel(is_dim)
