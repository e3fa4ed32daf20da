"""The average of overlapping windows."""

import numpy as np

from imgpca.arrays import Array
from imgpca.runtime.kernels import kernel


@kernel
def average_windows(windows: Array, channels: int) -> tuple[Array, Array]:
    """Average windows (frame, down, across, height, width x channels) that lie one pixel apart.

    A running mean gives equal values back to the last bit, which a sum and a division do not.
    """
    frames, down, across, height, run = windows.shape
    means = np.zeros((frames, down + height - 1, (across - 1) * channels + run))
    cover = np.zeros(means.shape)
    for frame in range(frames):
        for y in range(down):
            for x in range(across):
                for row in range(height):
                    source = windows[frame, y, x, row]
                    mean = means[frame, y + row, x * channels :]
                    count = cover[frame, y + row, x * channels :]
                    for i in range(run):
                        count[i] += 1
                        mean[i] += (source[i] - mean[i]) / count[i] if source[i] != mean[i] else 0
    return means, cover
