"""The passes that each effort makes. They were tuned on training photos and simulations."""

from functools import partial
from typing import NamedTuple

ALL = 99


class Pass(NamedTuple):
    """One sweep of groups over the image.

    With G the covariance of a group's pilot patches and B = ridge / (G + ridge), the filter is
    1 - cut[0] B - cut[1] B² - cut[2] B³. That scales each principal component by a function of
    its variance without computing the components. The default is the Wiener gain.
    """

    patch: int  # the side of a patch, at most 16
    members: int  # patches in a group, a multiple of 16
    step: int  # the stride between reference patches, at most `patch`
    radius: int  # of the search window
    ridge: float
    cut: tuple[float, float, float] = (1.0, 0.0, 0.0)
    across_patches: bool = True  # G is members x members, or else pixels x pixels
    joint: bool = False  # a vector holds all channels, or else each is filtered alone
    piloted: bool = True  # the pilot is the estimate so far, or else the noisy image
    nearness: float = 0.0006  # added to the mean squared difference for each pixel of distance
    pilot_mean: float = 0.0  # the share of a group's mean patch that comes from the pilot
    feedback: float = 1.0  # the input is the estimate plus this share of what it removed
    blend: float = 1.0  # the estimate moves this far towards the pass's result
    depth: int = 1  # the frames that a patch spans
    reach: int = 0  # the frames that are searched on either side
    finest: int = ALL  # the channels that it filters at the finest scale: none, the first, or all
    plain: float = 0.0  # in a first pass: the energy of detail under which a place is `Plain`


class Kept(NamedTuple):
    """The effective number of components `k`, a group's mean sum of gains, of `n_components`."""

    k: float
    n_components: int
    across_frames: bool = False  # whether any group reached into other frames

    @classmethod
    def mean(cls, parts: "list[Kept]") -> "Kept":
        k = sum(part.k for part in parts) / len(parts)
        return cls(k, parts[0].n_components, any(part.across_frames for part in parts))


class Schedule(NamedTuple):
    gray: tuple[Pass, ...]
    colour: tuple[Pass, ...]
    bayer: tuple[Pass, ...]  # for the four planes of a mosaic, whose pixels are twice as wide
    sequence: tuple[Pass, ...]  # across frames, for each channel
    # For colour as cameras leave it. Its noise is coarse, most of all in chroma, so the finest
    # scale needs little work.
    camera: tuple[Pass, ...]


def denser(passes: tuple[Pass, ...]) -> tuple[Pass, ...]:
    """With more groups to average, which helps under any noise."""
    return tuple(sweep._replace(step=sweep.step // 2 + 1) for sweep in passes)


# The first passes have only noisy patches, so they threshold the eigenvalues: this
# gain is about 0 up to twice the noise's variance, and near the Wiener gain from four times.
_threshold = partial(Pass, ridge=2.2, cut=(0.89, 3.08, -2.8), piloted=False, nearness=0.003)
_quick_threshold = partial(_threshold, ridge=1.93, cut=(2.53, -1.2, 0.0))
# The two sides of a group's matrix have different components, and their errors partly cancel.
_across_patches = partial(Pass, pilot_mean=1.0)
_across_pixels = partial(Pass, across_patches=False, pilot_mean=0.15, feedback=0.91)
_across_colours = partial(Pass, across_patches=False, joint=True, pilot_mean=0.3)
_across_planes = partial(_across_colours, ridge=0.4, nearness=0.025)
_deep_pixels = partial(Pass, across_patches=False, nearness=4e-5, pilot_mean=0.04, feedback=1.1)
_flat_patches = partial(Pass, nearness=0.036, pilot_mean=0.62)

# The four numbers are patch, members, step and radius.
_SEQUENCE = (
    _threshold(9, 32, 8, 4, depth=2, reach=6, ridge=2.05, nearness=0.0075),
    _threshold(5, 32, 5, 4, depth=5, reach=4, ridge=2.05, blend=0.34),
    _deep_pixels(7, 32, 6, 4, depth=5, reach=6, ridge=0.13),
    Pass(3, 32, 3, 4, depth=3, reach=4, ridge=1.1, pilot_mean=2.0, feedback=0.22, blend=0.89),
    _flat_patches(7, 64, 6, 4, reach=7, ridge=0.42, feedback=0.38, blend=1.1),
)
_FAST_COLOUR = _quick_threshold(10, 16, 10, 16), _across_pixels(8, 32, 8, 8, ridge=0.35)
_COLOUR = (
    _threshold(9, 32, 9, 24),
    _across_pixels(8, 32, 8, 8, ridge=0.22),
    _across_colours(5, 64, 5, 16, ridge=0.325, feedback=0.75, blend=1.36),
    _across_patches(7, 32, 7, 24, ridge=0.64, feedback=0.4, blend=0.86),
)
_CAMERA = (
    _COLOUR[0]._replace(radius=32, plain=0.12),
    _COLOUR[1]._replace(finest=1, radius=4, nearness=0.00024),
    _COLOUR[3]._replace(finest=1, nearness=0.023),
)
SCHEDULES = {
    "fast": Schedule(
        gray=(_quick_threshold(10, 16, 10, 8), _across_pixels(8, 32, 8, 8, ridge=0.35)),
        colour=_FAST_COLOUR,
        bayer=(
            _quick_threshold(7, 16, 7, 8),
            _across_planes(4, 32, 4, 6, ridge=0.5, nearness=0.06, pilot_mean=0.7),
        ),
        camera=(
            _FAST_COLOUR[0]._replace(nearness=0.00048, plain=0.12),
            _FAST_COLOUR[1]._replace(finest=1),
        ),
        sequence=(
            _quick_threshold(10, 16, 10, 4, depth=2, reach=5, ridge=1.5, nearness=0.03),
            _deep_pixels(8, 32, 8, 2, depth=3, reach=5, ridge=0.3, pilot_mean=0.48, blend=1.2),
            _flat_patches(8, 16, 8, 2, reach=6, ridge=0.78, feedback=0.22, pilot_mean=1.0),
        ),
    ),
    "normal": Schedule(
        gray=(
            _threshold(9, 32, 9, 24),
            _across_pixels(8, 48, 8, 24, ridge=0.17),
            _across_patches(7, 48, 7, 16, ridge=0.49, feedback=0.6, blend=1.1),
        ),
        colour=_COLOUR,
        bayer=(
            _threshold(5, 32, 5, 12, joint=True, ridge=1.6),
            _across_planes(4, 64, 4, 12, blend=1.3),
            _across_patches(6, 32, 6, 12, ridge=0.64, pilot_mean=1.5, feedback=0.26, blend=0.86),
        ),
        camera=_CAMERA,
        sequence=_SEQUENCE,
    ),
    "best": Schedule(
        gray=(
            _threshold(11, 32, 5, 40, cut=(0.81, 3.08, -2.8)),
            _threshold(7, 16, 5, 40, blend=0.33),
            _across_pixels(9, 64, 5, 40, ridge=0.17),
            _across_patches(7, 48, 5, 40, ridge=0.38, feedback=0.5, blend=1.1),
            _across_pixels(6, 48, 4, 40, ridge=0.13, feedback=0.5, blend=0.93),
            _across_patches(5, 32, 4, 40, ridge=0.22, feedback=0.0, blend=1.0),
        ),
        colour=(
            _threshold(11, 32, 5, 32, ridge=2.0, cut=(0.81, 3.08, -2.8)),
            _threshold(7, 16, 5, 24, blend=0.26),
            _threshold(5, 32, 4, 24, joint=True, blend=0.6),
            _across_pixels(9, 64, 6, 32, ridge=0.14),
            _across_colours(6, 96, 5, 32, ridge=0.3, feedback=0.8, blend=0.9),
            _across_patches(7, 48, 5, 32, ridge=0.36, feedback=0.35, blend=0.6),
            _across_colours(4, 64, 3, 24, ridge=0.18, feedback=0.4, blend=1.45),
            _across_patches(5, 32, 4, 32, ridge=0.28, feedback=0.0, blend=0.85),
        ),
        bayer=(
            _threshold(5, 32, 3, 20, joint=True, ridge=1.6),
            _threshold(8, 32, 5, 20, blend=0.3),
            _across_planes(4, 96, 3, 20, ridge=0.35, blend=1.2),
            _across_patches(6, 48, 4, 20, ridge=0.5, pilot_mean=1.5, feedback=0.26, blend=0.86),
        ),
        camera=denser(_CAMERA),
        sequence=denser(_SEQUENCE),
    ),
}
