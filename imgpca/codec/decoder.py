"""From the bytes of a file to its pixels."""

from imgpca.codec import container, exact, header, members, top_k_decoder
from imgpca.codec.header import Header
from imgpca.codec.members import Member
from imgpca.picture import Metadata
from imgpca.vectorize.stack import Stack

KNOWN_CHUNKS = (header.TAG, top_k_decoder.TAG, exact.ALPHA_TAG, exact.GAPS_TAG, members.TAG)


class Packed:
    """A file whose checksum and header are sound. Pixels are decoded only on request."""

    def __init__(self, data: bytes) -> None:
        self._chunks = container.unpack(data, KNOWN_CHUNKS)
        self.header = Header.from_bytes(container.required(self._chunks, header.TAG))
        self._factors = container.required(self._chunks, top_k_decoder.TAG)
        self.windows, self.k = top_k_decoder.read_windows_and_k(
            container.Reader(self._factors), self.header.shape
        )
        frames = self.header.shape[0]
        self.members = [Member("", frames, Metadata())]
        if members.TAG in self._chunks:
            self.members = members.read_members(self._chunks[members.TAG], frames)

    def decode(self, workers: int | None) -> Stack:
        factors = top_k_decoder.read_factors(self._factors, self.header.shape)
        pixels = factors.to_pixels(self.header.dtype, workers)
        return exact.complete(pixels, self.header, self._chunks)
