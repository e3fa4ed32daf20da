"""Of a JPEG 2000 file's boxes, the colours, the resolution and the place on a map."""

import io

import numpy as np
import tifffile

from imgpca.image.picture import Header
from imgpca.io import tiff_tags as tags
from imgpca.io.formats.boxes import box, read_boxes
from imgpca.io.stripping.markup import pruned_xml

GEO_JP2 = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
GML_LABELS = (b"gml.data", b"gml.root-instance")
# The grid of a coverage, and the elements around it in the versions 1 and 2 of GMLJP2.
GML = {
    **dict.fromkeys(("FeatureCollection", "GMLJP2CoverageCollection", "featureMember"), ""),
    **dict.fromkeys(("RectifiedGridCoverage", "GMLJP2RectifiedGridCoverage"), "dimension"),
    **dict.fromkeys(("rectifiedGridDomain", "domainSet", "limits", "GridEnvelope", "origin"), ""),
    **dict.fromkeys(("RectifiedGrid", "Point"), "dimension srsName"),
    **dict.fromkeys(("low", "high", "axisName", "pos", "coordinates"), "#text"),
    "offsetVector": "srsName #text",
}


def harmless_parts(header: Header) -> tuple[dict[str, bytes], list[str]]:
    boxes = b""
    for name, content in read_boxes(header.parts["boxes"]):
        if name == b"uuid" and content.startswith(GEO_JP2):
            boxes += box(name, GEO_JP2 + _georeferencing(content.removeprefix(GEO_JP2)))
        elif name == b"asoc":
            boxes += _gml_boxes(content)
    return header.parts | {"boxes": boxes}, []


def _georeferencing(geotiff: bytes) -> bytes:
    """GeoJP2 is a TIFF of one pixel, which may have any other tags too."""
    with tifffile.TiffFile(io.BytesIO(geotiff)) as tiff:
        found = [tags.raw_tag(tag) for tag in tiff.pages.first.tags if tag.code in tags.GEO]
    entries = [
        (tag.code, tag.type, 0, tag.value, True) for tag in found if tag.code != tags.GDAL_METADATA
    ]
    content = io.BytesIO()
    pixel = np.zeros((1, 1), np.uint8)
    tifffile.imwrite(
        content, pixel, byteorder="<", extratags=entries, metadata=None, software=False
    )
    return content.getvalue()


def _gml_boxes(association: bytes) -> bytes:
    """An association is a label and the boxes that it names."""
    inner = list(read_boxes(association))
    label = dict(inner).get(b"lbl ", b"")
    if label.rstrip(b"\0") not in GML_LABELS:
        return b""
    kept = box(b"lbl ", label)
    for name, content in inner:
        if name == b"asoc":
            kept += _gml_boxes(content)
        elif name == b"xml ":
            kept += box(name, pruned_xml(content, GML))
    return box(b"asoc", kept)
