"""A NIfTI header's geometry, timing and scaling, with the origin moved."""

import io

import numpy as np

from imgpca.image.picture import Header
from imgpca.image.spec import Box
from imgpca.io.formats.harmless.nifti import harmless_parts
from imgpca.io.formats.nifti import parsed


def cropped_parts(header: Header, box: Box) -> dict[str, bytes]:
    parts, _ = harmless_parts(header)  # an extension may hold a picture
    fields, _ = parsed(io.BytesIO(parts["header"]))
    corner = np.array([box[0].start, box[1].start, 0, 1])
    if fields["qform_code"]:
        for axis, place in zip("xyz", fields.get_qform() @ corner, strict=False):
            fields[f"qoffset_{axis}"] = place
    if fields["sform_code"]:
        for axis, place in zip("xyz", fields.get_sform() @ corner, strict=False):
            fields[f"srow_{axis}"][3] = place
    content = io.BytesIO()
    fields.write_to(content)
    return {"header": content.getvalue()}
