"""What a DICOM header says of each of its frames."""

from typing import Any, NamedTuple

import pydicom

from imgpca.locations import Location, reading


class Frame(NamedTuple):
    location: Location
    header: Any
    number: int  # in its file

    def group(self, name: str) -> Any:
        """The frame's own functional group, or the one that all frames share.

        Only enhanced files have such groups. The others have the same keys at the top.
        """
        own = self.header.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.header.get("SharedFunctionalGroupsSequence") or []
        for groups in (*own[self.number : self.number + 1], *shared):
            if groups.get(name):
                return groups.get(name)[0]
        return self.header


def header_of(location: Location) -> Any:
    with reading(location) as file:
        return pydicom.dcmread(file, stop_before_pixels=True)


def frames_of(location: Location) -> list[Frame]:
    """Empty for a file without an image, such as a report."""
    header = header_of(location)
    count = int(header.get("NumberOfFrames") or 1) if "Rows" in header else 0
    return [Frame(location, header, number) for number in range(count)]
