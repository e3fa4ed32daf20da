"""Of a store of plain arrays, the images with their scaling and units. The writer resizes them."""

import json
import posixpath
from typing import Any

from imgpca.image.picture import Header
from imgpca.image.spec import Box
from imgpca.io.formats.zarr import DESCRIPTIONS, FILE, LEVELS
from imgpca.io.stripping.attributes import OF_ANY_REGION


def cropped_parts(header: Header, box: Box) -> dict[str, bytes]:
    files = {
        name.removeprefix(FILE): content
        for name, content in header.parts.items()
        if name.startswith(FILE)
    }
    values = [path for path in files if posixpath.basename(path) not in DESCRIPTIONS]
    parts = {LEVELS: header.parts[LEVELS]}
    for path, content in files.items():
        folder, name = posixpath.split(path)
        if name not in DESCRIPTIONS or name == ".zmetadata":
            continue
        is_array = posixpath.join(folder, ".zarray") in files or "shape" in json.loads(content)
        # The arrays of the sections have no values here.
        if not (is_array and folder and any(other.startswith(f"{folder}/") for other in values)):
            parts[FILE + path] = _description(name, json.loads(content))
    return parts


def _description(name: str, stated: dict[str, Any]) -> bytes:
    if name == ".zattrs":
        stated = _lasting(stated)
    elif name == "zarr.json":
        stated["attributes"] = _lasting(stated.get("attributes", {}))
        stated.pop("consolidated_metadata", None)
    return json.dumps(stated).encode()


def _lasting(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name in OF_ANY_REGION}
