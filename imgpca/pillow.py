"""Import this module, and `PIL.Image.open` reads `.ipca` files.

Examples
--------
>>> import io
>>> import imgpca
>>> data = imgpca.compress(Image.new("RGB", (40, 30), "teal")).data
>>> with Image.open(io.BytesIO(data)) as image:
...     image.format, image.mode, image.size
('IPCA', 'RGB', (40, 30))
"""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from imgpca import limits
from imgpca.codec.format.container import MAGIC
from imgpca.errors import ImgpcaError
from imgpca.image.picture import SIGN_BITS, Metadata
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.io.previews import without_previews
from imgpca.io.registry import PACKED
from imgpca.io.tiff_tags import foreign_colour_space

# Pillow's mode for each pixel type and count of channels that it can hold without loss.
MODES = {
    ("bool", 1): "1",
    ("uint8", 1): "L",
    ("uint8", 2): "LA",
    ("uint8", 3): "RGB",
    ("uint8", 4): "RGBA",
    ("uint16", 1): "I;16",
    **{(name, 1): "I" for name in ("int8", "int16", "int32")},
    **{(name, 1): "F" for name in ("float16", "float32")},
}
SPACES = {"Lab": "LAB", "YCbCr": "YCbCr"}  # for three channels of bytes that are not RGB
RAW_TYPES = {"I;16": "<u2", "I": "=i4", "F": "=f4"}


class IpcaImageFile(ImageFile.ImageFile):
    """The images of a stack or archive are its frames. Errors are `OSError`s, as Pillow's are."""

    format = "IPCA"
    format_description = "imgpca"

    def _open(self) -> None:
        from imgpca.codec.format.decoder import only_section, open_packed

        assert self.fp is not None
        try:
            self._packed = only_section(open_packed(self.fp.read(), clips=False))
            # Pillow's own limit looks at one frame, but a part may hold many.
            self._source = self._packed.to_source(limits.MAX_PIXELS)
        except ImgpcaError as error:
            raise OSError(str(error)) from error
        self.n_frames, height, width, _ = self._packed.spec.nyxc
        self.is_animated = self.n_frames > 1
        self._mode = self._pillow_mode()
        self._size = width, height
        self._select(0)

    def _pillow_mode(self) -> str:
        spec = self._packed.spec
        channels = spec.nyxc[3] + spec.alpha
        mode = MODES.get((spec.dtype.name, channels))
        if mode in ("LA", "RGBA") and not spec.alpha:
            is_cmyk = mode == "RGBA" and self._packed.members[0].metadata.cmyk
            mode = "CMYK" if is_cmyk else None
        space = foreign_colour_space(self._packed.members[0].metadata)
        if space:
            mode = SPACES.get(space) if mode == "RGB" else None
        if mode is None:
            raise OSError(
                f"Pillow has no mode for {channels} {space or spec.dtype.name} channel(s); "
                "open the file with imgpca.read"
            )
        return mode

    def tell(self) -> int:
        return self._frame

    def seek(self, frame: int) -> None:
        if self._seek_check(frame):
            self._select(frame)

    def load(self) -> Any:
        if self.tile:
            data = self._decoded(0, 0, *self.size)
            if self.fp and self._exclusive_fp:
                self.fp.close()
            self.fp = io.BytesIO(data)  # for Pillow's raw decoder
        return super().load()

    def crop(self, box: tuple[float, float, float, float] | None = None) -> Image.Image:
        """Before `load`, only the parts that the box touches are decoded."""
        left, top, right, bottom = map(round, box or (0, 0, 0, 0))
        is_inside = 0 <= left < right <= self.width and 0 <= top < bottom <= self.height
        is_loaded = not self.tile
        if is_loaded or not is_inside:
            image = super().crop(box)
        else:
            data = self._decoded(left, top, right, bottom)
            size = (right - left, bottom - top)
            image = Image.frombytes(self.mode, size, data, "raw", self.tile[0].args)
            image.info = self.info.copy()
        if "exif" in image.info:
            image.info["exif"] = without_previews(Metadata(exif=image.info["exif"])).exif or b""
        return image

    def load_seek(self, position: int) -> None:
        """Its presence keeps Pillow from mapping the compressed file as if it were raw."""

    def _decoded(self, left: int, top: int, right: int, bottom: int) -> bytes:
        source = self._source
        frame = slice(self._frame, self._frame + 1)
        try:
            block = source.block(Region(frame, slice(top, bottom), slice(left, right)))
        except ImgpcaError as error:
            raise OSError(str(error)) from error
        if source.metadata.premultiplied and source.spec.alpha:  # Pillow's alpha is straight
            block = Stack.of(block, source.spec).divided_by_alpha().to_block()
        if self.mode == "LAB":
            block = block ^ SIGN_BITS
        return np.asarray(block).astype(RAW_TYPES.get(self.mode, "u1")).tobytes()

    def _select(self, frame: int) -> None:
        self._frame = frame
        members = self._packed.members
        ends = np.cumsum([member.frames for member in members])
        metadata = members[int(np.searchsorted(ends, frame, "right"))].metadata
        facts = {name: getattr(metadata, name) for name in ("exif", "icc_profile", "dpi")}
        self.info = {name: value for name, value in facts.items() if value}
        self._exif = None
        raw_mode = "1;8" if self.mode == "1" else self.mode
        self.tile = [ImageFile._Tile("raw", (0, 0, *self.size), 0, raw_mode)]


Image.register_open(IpcaImageFile.format, IpcaImageFile, lambda start: start.startswith(MAGIC))
Image.register_extension(IpcaImageFile.format, PACKED.suffixes)
