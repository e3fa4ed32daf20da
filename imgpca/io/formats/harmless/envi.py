"""Of an ENVI header, the layout, the calibration, the bands and the map."""

from imgpca.image.picture import Header
from imgpca.io.formats.envi import FIELD, key_of, text_of

KEYS = {
    *("samples", "lines", "bands", "file type", "data type", "interleave", "byte order"),
    *("data ignore value", "data gain values", "data offset values", "data units"),
    *("data reflectance gain values", "data reflectance offset values", "reflectance scale factor"),
    *("band names", "wavelength", "wavelength units", "fwhm", "bbl", "default bands"),
    *("classes", "class names", "class lookup"),
    *("map info", "projection info", "coordinate system string", "geo points", "rpc info"),
    *("pixel size", "x start", "y start"),
}


def harmless_parts(header: Header) -> tuple[dict[str, bytes], list[str]]:
    fields = FIELD.findall(text_of(header.parts["text"]))
    lines = [f"{key} = {value}" for key, value in fields if key_of(key) in KEYS]
    text = "\n".join(["ENVI", *lines, ""])
    return {"text": text.encode("latin-1"), "name": header.parts["name"]}, []
