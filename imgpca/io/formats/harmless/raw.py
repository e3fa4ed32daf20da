"""Of a DNG's tags, those that a raw converter needs."""

from imgpca.image.mosaic import DNG_TAGS, SENSOR
from imgpca.image.picture import Header
from imgpca.io.exif import exif_bytes, exif_directory
from imgpca.io.formats.raw.tags import BORDER, BYTE_ORDER, Tag

TAGS = {
    *(Tag.WIDTH, Tag.HEIGHT, Tag.SAMPLES, Tag.PHOTOMETRIC, Tag.CFA_SHAPE, Tag.CFA_PATTERN),
    *(Tag.MAKE, Tag.MODEL, Tag.UNIQUE_MODEL, Tag.VERSION, Tag.BACKWARD_VERSION),
    *range(50710, 50735),  # the mosaic, levels, crop, colour matrices, white balance and baselines
    *(50737, 50738, 50739, 50935, Tag.NOISE_PROFILE),  # how much to smooth
    *(50780, Tag.ACTIVE_AREA, 50830, 51125),  # scale and areas
    *(Tag.ILLUMINANT, 50779, 50879, 50964, 50965, *range(52529, 52536), 52538),  # more of colour
    *(*range(50937, 50942), 50981, 50982, *range(51107, 51111)),  # the camera profile's tables
    *(52525, 52537, 52543, 52544, 52551),  # and those of later versions
    *(Tag.OPCODES_1, Tag.OPCODES_2, Tag.OPCODES_3),
}


def harmless_parts(header: Header) -> tuple[dict[str, bytes], list[str]]:
    kept = header.parts.keys() & {SENSOR, BORDER, BYTE_ORDER}
    parts = {name: header.parts[name] for name in sorted(kept)}
    if DNG_TAGS in header.parts:
        tags = exif_directory(header.parts[DNG_TAGS])
        parts[DNG_TAGS] = exif_bytes({code: tags[code] for code in tags.keys() & TAGS})
    return parts, []
