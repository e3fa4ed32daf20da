"""An ICC profile in the header of a JPEG XL codestream, for which imagecodecs has no call.

ISO/IEC 18181-1 predicts a profile and entropy-codes the rest. This is the plainest form of that:
one command that copies the profile, and a prefix code in which each byte stands for itself.
Bits are strings here, in the order of the codestream.
"""

HEADER_BYTES = 128  # of a profile; they are always predicted
USUAL_FIELDS = {
    8: b"\4",
    12: b"mntrRGB XYZ ",
    36: b"acsp",
    68: bytes.fromhex("0000f6d6 00010000 0000d32d"),  # the white point D50
}
CMM = slice(4, 8)
CREATOR = 80  # which is predicted to be the CMM
PLATFORM = 40
PLATFORMS = {b"A": b"APPL", b"M": b"MSFT", b"SG": b"SGI ", b"SU": b"SUNW"}  # by how they begin
NO_TAG_LIST = b"\0"
INSERT = b"\1"
PLAIN_CODE = (
    "0"  # no LZ77
    "100"  # one histogram for all contexts
    "1"  # a prefix code
    "1111"  # each symbol is a whole value
    "111101111111"  # 256 symbols
    "00"  # their lengths are coded
    f"{'00' * 10}1110{'00' * 7}"  # of all lengths, only 8 occurs
)
SIZE_BITS = 36  # 12, and three further bytes
SIZE_FIELD_BITS = 42


def bits_of(value: int, count: int) -> str:
    """The lowest first, as the codestream has them."""
    return "".join(str((value >> place) & 1) for place in range(count))


def bits_in(data: bytes) -> str:
    return f"{int.from_bytes(data, 'little'):0{8 * len(data)}b}"[::-1]


def encoded(profile: bytes) -> str:
    pairs = zip(profile, _prediction(profile, len(profile)), strict=False)
    residuals = bytes((value - predicted) % 256 for value, predicted in pairs)
    content = _opening(len(profile)) + residuals + profile[HEADER_BYTES:]
    return _size_field(len(content)) + PLAIN_CODE + "".join(f"{byte:08b}" for byte in content)


def decoded(stream: bytes, position: int) -> bytes | None:
    """The profile at this bit of a codestream; None unless it has the form of `encoded`."""
    start = position + SIZE_FIELD_BITS + len(PLAIN_CODE)
    bits = bits_in(stream[: start // 8 + 1])[position:start]
    if bits[SIZE_FIELD_BITS:] != PLAIN_CODE:
        return None
    count = int((bits[2:14] + bits[15:23] + bits[24:32] + bits[33:41])[::-1], 2)
    end = start + 8 * count
    if end > 8 * len(stream) or count <= HEADER_BYTES:
        return None
    content = int(bits_in(stream[: end // 8 + 1])[start:end], 2).to_bytes(count)
    # The opening states the size, and takes a few bytes itself.
    for size in range(count, max(count - 16, HEADER_BYTES), -1):
        if content[: count - size] == _opening(size):
            return _restored(content[-size:])
    return None


def _restored(data: bytes) -> bytes:
    header = b""
    for place, residual in enumerate(data[:HEADER_BYTES]):
        header += bytes([(residual + _prediction(header, len(data))[place]) % 256])
    return header + data[HEADER_BYTES:]


def _prediction(profile: bytes, size: int) -> bytes:
    """Of the profile's header. Each byte is predicted only from those before it."""
    fields = USUAL_FIELDS | {0: size.to_bytes(4), CREATOR: profile[CMM]}
    for start, name in PLATFORMS.items():
        if profile.startswith(start, PLATFORM):
            fields[PLATFORM + len(start)] = name.removeprefix(start)
    header = bytearray(HEADER_BYTES)
    for place, value in fields.items():
        header[place : place + len(value)] = value
    return bytes(header)


def _opening(size: int) -> bytes:
    commands = NO_TAG_LIST + INSERT + _varint(size - HEADER_BYTES)
    return _varint(size) + _varint(len(commands)) + commands


def _varint(value: int) -> bytes:
    rest, low = divmod(value, 128)
    return bytes([low + 128]) + _varint(rest) if rest else bytes([low])


def _size_field(size: int) -> str:
    """The standard's U64 in its longest form, where a 1 announces each further byte."""
    bits = bits_of(size, SIZE_BITS)
    return f"11{bits[:12]}1{bits[12:20]}1{bits[20:28]}1{bits[28:]}0"
