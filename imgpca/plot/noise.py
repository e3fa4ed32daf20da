"""A noise model against what the flattest blocks of an image show."""

import numpy as np
from matplotlib.axes import Axes

from imgpca.image.stack import Stack
from imgpca.noise.estimation import fit_levels
from imgpca.noise.model import NoiseModel, amplitudes, band_model, variance_at

SHOWN_CHANNELS = 3
FINE_FREQUENCIES = np.linspace(0.42, 0.6, 8)  # in which the points are measured


def draw_noise(axes: Axes, stack: Stack, noise: NoiseModel) -> None:
    count = stack.pixels.shape[3] if len(noise.gains) > 1 else 1
    for number, channel in enumerate(
        np.unique(np.linspace(0, count - 1, SHOWN_CHANNELS, dtype=int))
    ):
        band = np.s_[..., channel : channel + 1]
        _, fits = fit_levels(
            stack.filled[band], None if stack.missing is None else stack.missing[band]
        )
        if not (fits and fits[0]):
            continue
        own, points = band_model(noise, channel), fits[0].points
        fine = np.mean(amplitudes(noise if noise.colour else own, FINE_FREQUENCIES) ** 2)
        values = np.linspace(points.means.min(), points.means.max())
        colour = ("tab:red", "tab:green", "tab:blue")[number] if count > 1 else "black"
        name = "" if count == 1 or noise.colour else f", band {channel}"
        is_named = bool(name) or not number
        axes.plot(
            points.means,
            np.sqrt(points.variances),
            "o",
            color=colour,
            markersize=4,
            label=f"flattest blocks{name}" if is_named else None,
        )
        axes.plot(
            values,
            np.sqrt(variance_at(own, values[:, None]) * fine),
            color=colour,
            label=None if number else "model",
        )
    axes.set(xlabel="value", ylabel="sigma of the finest detail", title=f"noise: {noise.kind}")
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    if axes.lines:
        axes.legend(fontsize=8)
