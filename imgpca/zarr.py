"""A Zarr 3 codec. An entry point names it, so any program that uses zarr reads such arrays.

Examples
--------
>>> array = zarr.create_array(
...     {}, shape=(2, 50, 60), dtype="u2", serializer=Codec(max_error=0), compressors=None
... )
>>> array[1] = np.tile(np.arange(60), (50, 1))
>>> array[1, 7, :3]
array([0, 1, 2], dtype=uint16)
"""

import asyncio
import io
import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import zarr
from zarr.abc.codec import ArrayBytesCodec, ArrayBytesCodecPartialEncodeMixin
from zarr.abc.store import ByteSetter
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from imgpca import limits
from imgpca.arrays import Array, Mask
from imgpca.codec.format.patches import Patch, read_patches, write_patches
from imgpca.codec.section import Section
from imgpca.errors import InputError, OptionError
from imgpca.image.picture import Picture
from imgpca.image.source import Source
from imgpca.image.spec import MAX_COLOUR_CHANNELS, Box
from imgpca.noise.model import NoiseModel
from imgpca.option_checks import FRAME_AXES
from imgpca.options import TARGETS, CompressOptions
from imgpca.runtime.threads import thread_budget

NAME = "imgpca"
SETTINGS = (*TARGETS, "tune", "sigma", "noise", "peak", "effort", "mode", "axes", "alpha", "nodata")
MAX_EQUAL_SHARE = 0.5  # of written values that equal the stored ones, for a write of new data


@dataclass(frozen=True, init=False)
class Codec(ArrayBytesCodec, ArrayBytesCodecPartialEncodeMixin):
    """Stores each chunk as an `.ipca` file. Give it as `serializer`, with `compressors=None`.

    Parameters
    ----------
    psnr, ratio, max_bytes, max_error, noise_error : optional
        As in `compress`. The target holds for each chunk, however often that is written to.
    tune, sigma, noise, peak, effort, mode, alpha, nodata : optional
        As in `compress`. Without `noise`, `sigma` or `peak`, each chunk finds its own.
    axes : str, optional
        By default the last two are Y and X, or the last three YXC if there are up to four of C.
    """

    is_fixed_size = False
    _settings: str  # as JSON, so that the codec can be hashed

    def __init__(self, **settings: Any) -> None:
        for name in settings:
            if name not in SETTINGS:
                raise OptionError(f"{name} is not a setting; use one of {', '.join(SETTINGS)}")
        CompressOptions.of(settings)  # which checks them
        given = {name: value for name, value in settings.items() if value is not None}
        if "noise" in given:
            file = io.BytesIO()
            given["noise"].save(file)
            given["noise"] = json.loads(file.getvalue())
        if not np.isfinite(given.get("nodata", 0)):  # JSON has none, and they are gaps anyway
            del given["nodata"]
        object.__setattr__(self, "_settings", json.dumps(given, default=np.generic.item))

    def __repr__(self) -> str:
        settings = json.loads(self._settings)
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        return f"Codec({arguments})"

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Reading needs no setting, so those of a later version are kept as they are."""
        codec = cls()
        object.__setattr__(codec, "_settings", json.dumps(data.get("configuration", {})))
        return codec

    def to_dict(self) -> dict[str, Any]:
        return {"name": NAME, "configuration": json.loads(self._settings)}

    def validate(self, *, shape: tuple[int, ...], dtype: Any, chunk_grid: Any) -> None:
        native = dtype.to_native_dtype()
        if native.kind not in "biuf":
            raise InputError(f"values of type {native} are not supported; use integers or floats")
        axes = json.loads(self._settings).get("axes")
        is_image = len(axes) == len(shape) if axes else 0 < len(shape) <= len(FRAME_AXES) + 2
        if not is_image:
            raise InputError(
                f"the shape {shape} is not that of an image; give its axes, up to NTZCYX"
            )

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError  # as zarr asks of a codec whose size varies

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        chunk = await asyncio.to_thread(_decode, chunk_data.to_bytes(), _blank(chunk_spec))
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk.reshape(chunk_spec.shape))

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        """Beside other codecs, zarr hands over old and new values as one, and says not which."""
        chunk = np.atleast_2d(chunk_data.as_numpy_array())
        data = await asyncio.to_thread(self._writer(chunk_spec).whole, chunk)
        return chunk_spec.prototype.buffer.from_bytes(data)

    async def _encode_partial_single(
        self,
        byte_setter: ByteSetter,
        chunk_array: NDBuffer,
        selection: Any,
        chunk_spec: ArraySpec,
    ) -> None:
        values = chunk_array.as_numpy_array()
        stored = await byte_setter.get(chunk_spec.prototype)
        old = None if stored is None else stored.to_bytes()
        data = await asyncio.to_thread(self._writer(chunk_spec).edited, old, selection, values)
        if data is None:
            await byte_setter.delete()
        else:
            await byte_setter.set(chunk_spec.prototype.buffer.from_bytes(data))

    def _writer(self, chunk_spec: ArraySpec) -> "_ChunkWriter":
        settings = json.loads(self._settings)
        if "noise" in settings:
            file = io.BytesIO(json.dumps(settings["noise"]).encode())
            settings["noise"] = NoiseModel.load(file)
        defaults = {"axes": _usual_axes(_blank(chunk_spec).shape), "alpha": False}
        return _ChunkWriter(CompressOptions.of(defaults | settings), chunk_spec)


@dataclass(frozen=True)
class _ChunkWriter:
    """Codes what is new in a chunk, so that the loss in what is old does not pile up."""

    options: CompressOptions
    chunk_spec: ArraySpec

    def edited(self, data: bytes | None, selection: Any, values: Array) -> bytes | None:
        """The bytes after `values` are written to a `selection`; None if it is all fill."""
        from imgpca.codec.targets import choose_target

        blank = _blank(self.chunk_spec)
        is_written = np.zeros(blank.shape, bool)
        is_written.reshape(self.chunk_spec.shape)[selection] = True
        loss_accumulates = choose_target(self._section(blank), self.options).loss_accumulates
        needs_old_values = loss_accumulates or not is_written.all()
        before = _decode(data, blank) if data and needs_old_values else blank
        after = np.array(before, order="C")
        view = after.reshape(self.chunk_spec.shape)
        view[selection] = values.reshape(view[selection].shape) if values.ndim else values

        is_all_fill = not _differ(after, blank).any()
        if is_all_fill and not self.chunk_spec.config.write_empty_chunks:
            return None
        if loss_accumulates:
            return self._patched(data, before, after, is_written)
        return self.whole(after, is_written)

    def _patched(self, data: bytes | None, before: Array, after: Array, is_written: Mask) -> bytes:
        """The stored patches and one more, which is exact wherever it covers older values."""
        from imgpca.codec.targets import lossless

        is_changed = _differ(after, before)
        if data and not is_changed.any():
            return data

        box = self._box_around(is_written)
        is_old = _differ(before, _blank(self.chunk_spec))
        # A few equal values may be chance. Many were read from here, and have had their loss.
        was_read_back = (is_old & ~is_changed)[box].mean() > MAX_EQUAL_SHARE
        covers_old_values = (is_old & ~is_written)[box].any()
        if was_read_back or covers_old_values:
            box = self._box_around(is_changed)
            patch = self._patch(after, box, lossless(self.options))
        else:
            patch = self._patch(after, box, self.options, is_written)

        is_old[box] = False
        patches = [patch]
        if data and is_old.any():
            patches = [*read_patches(data, after.ndim), patch]
        size = sum(len(patch.data) for patch in patches)
        if len(patches) > limits.MAX_ZARR_PATCHES or size > after.nbytes:
            return self.whole(after)
        return write_patches(patches)

    def whole(self, chunk: Array, is_written: Mask | None = None) -> bytes:
        """One file, without the fill values at the far edges, which would dilute the error."""
        from imgpca.codec.targets import choose_target, lossless, with_ratio_as_bytes

        if choose_target(self._section(chunk), self.options).loss_accumulates:
            options = lossless(self.options)
        else:
            options = with_ratio_as_bytes(self.options, chunk.nbytes)
        used = self._box_around(_differ(chunk, _blank(self.chunk_spec)))
        from_corner = tuple(slice(0, run.stop) for run in used)
        return self._patch(chunk, from_corner, options, is_written).data

    def _patch(
        self, chunk: Array, box: Box, options: CompressOptions, is_written: Mask | None = None
    ) -> Patch:
        from imgpca.codec.writing import compress_sections

        section = self._section(chunk[box])
        fill = self.chunk_spec.fill_value
        # Zero is the fill of any array that names none, so a written zero is a value like others.
        if fill != 0 or is_written is None or not is_written[box].all():
            section = section._replace(fill=fill)
        file = io.BytesIO()
        with thread_budget(1):  # zarr runs the chunks side by side
            compress_sections(file, [section], options)
        return Patch(tuple(run.start for run in box), file.getvalue())

    def _section(self, values: Array) -> Section:
        noise = self.options.noise
        is_colour = noise is None or len(noise.gains) == 1 or noise.colour
        source = Source.of(Picture(values, colour=is_colour), self.options.input)
        source = source.with_(shows_hidden=True)  # Zarr knows no alpha
        is_one_band = "C" in source.spec.axes and source.spec.length("C") == 1
        return Section(source, is_measured=is_one_band)

    def _box_around(self, marked: Mask) -> Box:
        """The smallest box around the marked values, with all channels and at least one value."""
        box = []
        for axis, letter in enumerate(self.options.input.axes or ""):
            if letter == "C":
                box.append(slice(0, marked.shape[axis]))
                continue
            other_axes = tuple(other for other in range(marked.ndim) if other != axis)
            indices = np.flatnonzero(marked.any(axis=other_axes)).tolist() or [0]
            box.append(slice(indices[0], indices[-1] + 1))
        return tuple(box)


def _usual_axes(shape: tuple[int, ...]) -> str:
    """Frames are taken for a volume's or a movie's, which by default lose nothing."""
    inner = "YXC" if len(shape) > 2 and shape[-1] <= MAX_COLOUR_CHANNELS else "YX"
    return (FRAME_AXES + inner)[-len(shape) :]


def _blank(chunk_spec: ArraySpec) -> Array:
    """A chunk of the fill value, with at least two axes."""
    fill = np.array(chunk_spec.fill_value, chunk_spec.dtype.to_native_dtype())
    return np.atleast_2d(np.broadcast_to(fill, chunk_spec.shape))


def _differ(first: Array, second: Array) -> Mask:
    """Bit for bit, so that NaN equals itself."""
    bits = f"u{first.itemsize}"
    differ: Mask = first.view(bits) != second.astype(first.dtype, copy=False).view(bits)
    return differ


def _decode(data: bytes, blank: Array) -> Array:
    chunk = np.array(blank, order="C")
    with thread_budget(1):
        for patch in read_patches(data, chunk.ndim):
            patch.paint(chunk)
    return chunk


zarr.registry.register_codec(NAME, Codec)  # where imgpca runs without being installed
