"""Users' text, made safe to show."""

import unicodedata


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which a terminal would act on."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )
