"""DICOM through pydicom: a file, or the folder of a series, as physical values."""

from imgpca.io.formats.dicom.reader import open_sections
from imgpca.io.formats.dicom.series import slices_among

__all__ = ["open_sections", "slices_among"]
