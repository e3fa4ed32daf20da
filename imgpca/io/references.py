"""Load the clean images that others are measured against, so that they lie as those do."""

from collections.abc import Sequence
from dataclasses import replace

from imgpca.errors import ImgpcaError, InputError
from imgpca.image.picture import Picture
from imgpca.image.source import Member, Source
from imgpca.io.exif import orientation_of, turned_source
from imgpca.io.load import ImageLike, images_of_set, load_set, only_real, pictures_of
from imgpca.locations import is_path
from imgpca.notes import Sentence
from imgpca.options import AS_STATED, InputOptions


def load_references(
    reference: ImageLike, sources: Sequence[Source], options: InputOptions
) -> list[Source]:
    """A reference for each of an image's sections."""
    images = images_of_set(reference)
    if images is not None:
        references = [_load_set(images, sources[0], options)]
    else:
        try:
            references = _load_sections(reference, sources, options)
        except ImgpcaError as error:
            if not is_path(reference):
                raise
            raise InputError(Sentence("{}: {}", reference, error)) from error
    if len(references) != len(sources):
        raise InputError(
            f"the reference has {len(references)} section(s) but the image {len(sources)}; give a "
            "reference with the same pages"
        )
    return only_real(references)


def _load_sections(
    reference: ImageLike, sources: Sequence[Source], options: InputOptions
) -> list[Source]:
    pictures = pictures_of(reference, options)
    if len(pictures) == len(sources):
        wholes = [Member("", source.spec, source.metadata) for source in sources]
        pictures = list(map(_laid_like, pictures, wholes))
    return [Source.of(picture, options) for picture in pictures]


def _load_set(images: Sequence[ImageLike], source: Source, options: InputOptions) -> Source:
    members = source.members
    if len(source.spec.axes) > 2 and options.channel_axis is None:
        options = replace(options, axes=source.spec.axes)
    if len(images) != len(members) or len(images) == 1:
        return load_set(images, options)
    return load_set(images, options, prepare=lambda n, picture: _laid_like(picture, members[n]))


def _laid_like(reference: Picture, image: Member) -> Picture:
    """A bare array takes the image's axes. Of two files, one is turned by their EXIF data."""
    if reference.axes is None and len(reference.shape) == len(image.spec.axes):
        reference = replace(reference, axes=image.spec.axes)
    are_files = reference.metadata.format and image.metadata.format
    if not are_files or orientation_of(reference.metadata) == orientation_of(image.metadata):
        return reference
    turned = turned_source(Source.of(reference, AS_STATED), image.metadata)
    # Where the sizes deny it, a tool has dropped the tag without turning the pixels.
    has_size = turned.spec.nyxc[1:3] == image.spec.nyxc[1:3]
    return turned.to_picture() if has_size else reference
