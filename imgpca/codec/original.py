"""The stack that is being compressed, as every coder sees it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.tiles import SIDE_UNIT, Tile
from imgpca.image.stack import Stack, avoid_nodata
from imgpca.pipeline.metrics import mean_squared_error
from imgpca.runtime.caching import cached_property

WHOLE = (slice(None),) * 3


@dataclass(frozen=True, eq=False)
class Original:
    stack: Stack

    @property
    def pixels(self) -> Array:
        return self.stack.filled

    @cached_property
    def lowest(self) -> float:
        return float(self.pixels.min())

    @cached_property
    def highest(self) -> float:
        return float(self.pixels.max())

    @property
    def magnitude(self) -> float:
        return max(self.highest, -self.lowest)

    @property
    def middle(self) -> float:
        return self.lowest / 2 + self.highest / 2

    @property
    def spread(self) -> float:
        """A constant image counts its one value, so that there is a scale for steps."""
        return (self.highest - self.lowest) or abs(self.highest) or 1.0

    @property
    def resolution(self) -> float:
        return 0.0 if self.pixels.dtype.kind == "f" else 1.0

    def error_of(self, decoded: Array, tile: Tile = WHOLE) -> float:
        """What a tile adds to the mean squared error. `decoded` is finished in place."""
        if self.stack.nodata is not None:
            avoid_nodata(decoded, self.stack.nodata)
        missing = None if self.stack.missing is None else self.stack.missing[tile]
        count = decoded.size - (0 if missing is None else int(np.count_nonzero(missing)))
        share = count / max(self.stack.valid_count, 1)
        return share * mean_squared_error(self.pixels[tile], decoded, missing)

    def sample(self, values: int) -> "Original":
        """About this many values from all over the stack, in whole frames or in squares."""
        _, height, width, channels = self.pixels.shape
        if self.pixels.size <= 2 * values:
            return self
        if 16 * height * width * channels > values:
            side = 2 * SIDE_UNIT if channels <= 4 else SIDE_UNIT // 2
            height, width = min(height, side), min(width, side)
        count = max(values // (height * width * channels), 4)
        room = np.subtract(self.pixels.shape[:3], (1, height, width))
        # Multiples of irrational numbers spread evenly without falling on a grid.
        shares = (np.arange(count)[:, None] + 0.5) * [1 / count, math.sqrt(2), math.sqrt(3)] % 1
        corners = np.rint(shares * room).astype(int)
        pixels = np.stack([self.pixels[n, y : y + height, x : x + width] for n, y, x in corners])
        return replace(self, stack=Stack(pixels))
