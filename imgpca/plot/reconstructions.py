"""Images rebuilt from more and more components."""

import math

import numpy as np
from matplotlib.figure import Figure

from imgpca.arrays import Floats
from imgpca.image.windows import Windows
from imgpca.models.analysis import Analysis, examples_of
from imgpca.plot.display import mosaic, shown_channels, to_screen, value_range
from imgpca.plot.scree import MARK

COLUMNS = 4
SHOWN_SIDE = 600
EXACT_PSNR = 200  # beyond it there is only rounding error


def ladder(analysis: Analysis, *, title: str = "") -> Figure:
    """Draw examples at rising k, each step with its value ratio and its error over all samples.

    Parameters
    ----------
    analysis : Analysis
        From `imgpca.analyze`.
    title : str
        Shown as plain text.

    Returns
    -------
    matplotlib.figure.Figure
    """
    examples = examples_of(analysis).pixels
    pictures = [_laid_out(_rebuilt(analysis, rung.k)) for rung in analysis.ladder]
    pictures.append(_laid_out(examples.astype(float)))
    low, high = value_range(examples.dtype, pictures[-1])
    columns = len(pictures) if len(examples) > 1 else min(len(pictures), COLUMNS)
    rows, inches = math.ceil(len(pictures) / columns), 1.5 if len(examples) > 1 else 3
    aspect = min(max(pictures[0].shape[0] / pictures[0].shape[1], 0.3), 6 / inches / rows + 1)
    size = max(inches * columns, 6), rows * (inches * aspect + 0.7) + 0.6
    figure = Figure(size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    chosen = f"; the chosen k = {analysis.k} is in red" if analysis.k else ""
    figure.supxlabel(f"Ratios and errors are of the whole input{chosen}.", fontsize=9)
    for index, picture in enumerate(pictures):
        axes = figure.add_subplot(rows, columns, index + 1, xticks=[], yticks=[])
        axes.imshow(to_screen(picture, low, high))
        axes.set_title("original", fontsize=10)
    for axes, rung in zip(figure.axes, analysis.ladder, strict=False):
        error = f"RMSE {rung.rmse:.3g}, {rung.psnr:.1f} dB" if rung.psnr < EXACT_PSNR else "exact"
        axes.set_title(
            f"k = {rung.k}\nvalue ratio {rung.value_ratio:.1f}\n{error}",
            fontsize=9,
            color=MARK if rung.k == analysis.k else "black",
        )
    return figure


def _rebuilt(analysis: Analysis, k: int) -> Floats:
    examples = examples_of(analysis)
    windows = Windows(examples.pixels.shape, analysis.sample_shape[:2])
    pieces = (
        windows.scatter(analysis.pca.reconstruct(windows.gather(examples.filled, block), k), block)
        for block in windows.blocks()
    )
    return examples.with_pixels(windows.assemble(pieces, np.float64)).pixels


def _laid_out(frames: Floats) -> Floats:
    step = slice(None, None, max(1, max(frames.shape[1:3]) // SHOWN_SIDE))
    return mosaic(frames[:, step, step][..., shown_channels(frames.shape[3])], 1)
