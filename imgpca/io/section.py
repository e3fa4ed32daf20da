"""One array of a file, with its metadata."""

from dataclasses import replace
from typing import NamedTuple

from imgpca.image.picture import Metadata, Picture
from imgpca.image.stack import Stack


class Section(NamedTuple):
    """Most files have one; a TIFF has another wherever its pages change in size or type."""

    stack: Stack
    metadata: Metadata

    def to_picture(self) -> Picture:
        return replace(self.stack.to_picture(), metadata=self.metadata)
