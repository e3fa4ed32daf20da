"""A file holds its frames in parts: a chunk of one of the coders, and the chunks that finish it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from imgpca.codec.container import Chunk, Reader, damaged, newer

TOP_K, MODEL, BLOCKS, PIXELS = b"TOPK", b"MODL", b"BLKS", b"PIXL"
CODERS = {TOP_K: "top-k", MODEL: "model", BLOCKS: "blocks", PIXELS: "pixels"}
CORRECTIONS, KEPT, ALPHA = FINISHES = b"CORR", b"KEPT", b"ALPH"
MODEL_ID_BYTES = 8


@dataclass(frozen=True)
class Part:
    coded: Chunk
    finishes: dict[bytes, bytes] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return Reader(self.coded.payload).varint()

    @property
    def k(self) -> int | None:
        """The number of components in its one PCA, of windows or of channels."""
        reader = Reader(self.coded.payload)
        reader.varint()
        return None if self.coded.tag == PIXELS else reader.varint()

    @property
    def model_id(self) -> str | None:
        if self.coded.tag != MODEL:
            return None
        reader = Reader(self.coded.payload)
        reader.varint(), reader.varint()
        return reader.take(MODEL_ID_BYTES).hex()

    def chunks(self) -> list[Chunk]:
        finishes = (Chunk(tag, self.finishes[tag]) for tag in FINISHES if tag in self.finishes)
        return [self.coded, *finishes]

    def with_finishes(self, *chunks: Chunk) -> "Part":
        return Part(self.coded, self.finishes | dict(chunks))


def group_parts(chunks: Iterable[Chunk]) -> list[Part]:
    parts: list[Part] = []
    for chunk in chunks:
        if chunk.tag in CODERS:
            parts.append(Part(chunk))
        elif chunk.tag in FINISHES:
            if not parts or chunk.tag in parts[-1].finishes:
                raise damaged(f"chunk {chunk.tag!r} is out of place")
            parts[-1].finishes[chunk.tag] = chunk.payload
        elif chunk.required:
            raise newer(f"chunk {chunk.tag!r}")
    return parts
