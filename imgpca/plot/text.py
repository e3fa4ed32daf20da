"""Users' text in a figure: never read as maths, and never drawn as boxes."""

from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def set_plainly(artist: Text, text: str) -> None:
    """Other installed fonts stand in for missing letters. One that none has is spelled out."""
    own = str(font_manager.findfont(artist.get_fontproperties()))
    missing = {char for char in text if not (char.isascii() or _has(own, char))}
    families = {char: _family_with(char) for char in sorted(missing)}
    artist.set(
        text="".join(ascii(c)[1:-1] if c in missing and not families[c] else c for c in text),
        fontfamily=[*rcParams["font.family"], *dict.fromkeys(filter(None, families.values()))],
        parse_math=False,
    )


@cache
def _family_with(char: str) -> str | None:
    plain = (one for one in font_manager.fontManager.ttflist if one.style == "normal")
    # matplotlib's last resort has a box for every letter.
    usable = (one for one in plain if "Last Resort" not in one.name)
    ranked = sorted(usable, key=lambda one: (one.weight not in (400, "normal"), one.name))
    return next((one.name for one in ranked if _has(one.fname, char)), None)


def _has(path: str, char: str) -> bool:
    try:
        return bool(FT2Font(path).get_char_index(ord(char)))
    except (OSError, RuntimeError):  # matplotlib's list outlives a font that is uninstalled
        return False
