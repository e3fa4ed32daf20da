"""A file holds its pixels in parts: each is a chunk of one of the coders, and its side chunks."""

from dataclasses import dataclass, field

from imgpca.codec.container import Chunk, Reader

TOP_K, MODEL, BLOCKS, PIXELS = b"TOPK", b"MODL", b"BLKS", b"PIXL"
CODERS = {TOP_K: "top-k", MODEL: "model", BLOCKS: "blocks", PIXELS: "pixels"}
CORRECTIONS, KEPT, ALPHA, MASK = SIDE_CHUNKS = b"CORR", b"KEPT", b"ALPH", b"mask"
MODEL_ID_BYTES = 8


@dataclass(frozen=True)
class Part:
    coded: Chunk
    side_chunks: dict[bytes, bytes] = field(default_factory=dict)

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
        side_chunks = (
            Chunk(tag, self.side_chunks[tag]) for tag in SIDE_CHUNKS if tag in self.side_chunks
        )
        return [self.coded, *side_chunks]

    def with_side_chunks(self, *chunks: Chunk) -> "Part":
        return Part(self.coded, self.side_chunks | dict(chunks))
