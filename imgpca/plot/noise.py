"""A noise model against what the flattest blocks of an image show."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from imgpca.image.stack import Stack
from imgpca.noise.level_function import fit_levels
from imgpca.noise.model import FREQUENCIES, NoiseModel, amplitudes, band_model, variance_at
from imgpca.plot.display import RGB
from imgpca.plot.text import set_plainly

SHOWN_CHANNELS = 3
FINE_FREQUENCIES = np.linspace(0.42, 0.6, 8)  # in which the points are measured
FINE_PART = slice(8, 25)  # the same, of a table of directions


def draw_noise(axes: Axes, stack: Stack, noise: NoiseModel) -> None:
    """For a few channels, the measured sigma against the value as dots, and the model as a line."""
    count = stack.pixels.shape[3] if len(noise.gains) > 1 else 1
    channels = np.unique(np.linspace(0, count - 1, SHOWN_CHANNELS, dtype=int))
    for number, channel in enumerate(channels):
        band = np.s_[..., channel : channel + 1]
        missing = None if stack.missing is None else stack.missing[band]
        fits = fit_levels(stack.filled[band], missing)
        if not fits:
            continue
        points = fits[0].points
        colour = RGB[number] if count > 1 else "black"
        name = "" if count == 1 or noise.colour else f", band {channel}"
        label = f"flattest blocks{name}" if name or number == 0 else None
        sigmas = np.sqrt(points.variances)
        axes.plot(points.means, sigmas, "o", color=colour, markersize=4, label=label)

        model = band_model(noise, channel)
        fine_power = np.mean(amplitudes(noise if noise.colour else model, FINE_FREQUENCIES) ** 2)
        if model.directions:
            fine_power *= np.mean(np.array(model.directions[0])[FINE_PART, FINE_PART] ** 2)
        values = np.linspace(points.means.min(), points.means.max())
        sigmas = np.sqrt(variance_at(model, values[:, None]) * fine_power)
        axes.plot(values, sigmas, color=colour, label="model" if number == 0 else None)
    axes.set(xlabel="value", ylabel="sigma of the finest detail", title=f"noise: {noise.kind}")
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    if axes.lines:
        axes.legend(fontsize=8)


def noise_figure(stack: Stack, noise: NoiseModel, title: str) -> Figure:
    """The model's growth and its spectrum, and any directions and map that it has."""
    maps = {}
    if noise.directions:
        maps["directions, around zero frequency"] = np.fft.fftshift(noise.directions[0])
    if noise.level_map:
        maps["level over the frame"] = np.array(noise.level_map)
    figure = Figure(figsize=(4.5 * (2 + len(maps)), 4), layout="constrained")
    set_plainly(figure.suptitle(""), f"{title}: sigma {noise.sigma:.3g}")
    growth, spectrum, *others = figure.subplots(1, 2 + len(maps))
    draw_noise(growth, stack, noise)
    _draw_spectrum(spectrum, noise)
    for axes, (name, factors) in zip(others, maps.items(), strict=True):
        figure.colorbar(axes.imshow(factors, vmin=0), label="factor on sigma")
        axes.set(title=name, xticks=[], yticks=[])
    return figure


def _draw_spectrum(axes: Axes, noise: NoiseModel) -> None:
    rows = amplitudes(noise, np.array(FREQUENCIES))
    axes.plot(FREQUENCIES, rows.T, "o-", markersize=4)
    axes.set(xlabel="cycles per pixel", ylabel="amplitude over white noise", title="spectrum")
    axes.set_ylim(0, 1.2 * rows.max())
    if noise.colour and len(rows) == 3:
        axes.legend(["luma", "red against blue", "green against magenta"], fontsize=8)
