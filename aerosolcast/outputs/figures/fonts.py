"""Font fallback for users' text in figures, which may be in any script."""

import unicodedata
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from aerosolcast.core.progress import logger

_DEFAULT_FONT = "DejaVu Sans"  # Ships with matplotlib, and has Latin, Greek, Cyrillic and Arabic.
_EXCLUDED_FONT_NAMES = ("lastresort", "last resort", "emoji")  # Their glyphs are not letters.

# Unicode's general categories.
_CONTROL_CATEGORY = "Cc"
_FORMAT_CATEGORY = "Cf"  # Invisible characters, such as a zero-width joiner.


def prepare_text(text: str) -> tuple[str, dict[str, Any]]:
    """Return the text to draw, and the keywords that select its fonts and disable formulas.

    A character that no installed font has is transliterated to ASCII, instead of being drawn as
    an empty box.
    """
    text = "".join(map(_replace_control_character, text))
    fonts_by_character = {character: _find_font(character) for character in text}
    if None in fonts_by_character.values():
        from anyascii import anyascii

        _warn_of_missing_fonts()
        text = "".join(
            character if fonts_by_character[character] else anyascii(character)
            for character in text
        )
    fallback_fonts = [font for font in fonts_by_character.values() if font is not None]
    families = list(dict.fromkeys([_DEFAULT_FONT, *fallback_fonts]))
    return text, {"fontfamily": families, "parse_math": False}


def _replace_control_character(character: str) -> str:
    if character != "\n" and unicodedata.category(character) == _CONTROL_CATEGORY:
        return " "
    return character


@cache
def _find_font(character: str) -> str | None:
    """Return the family name of a font that has `character`, or None."""
    if character.isascii() or unicodedata.category(character) == _FORMAT_CATEGORY:
        return _DEFAULT_FONT
    if _has_glyph(font_manager.findfont(_DEFAULT_FONT), character):
        return _DEFAULT_FONT
    for path in _list_system_fonts():
        if _has_glyph(path, character):
            _register_font(path)
            return font_manager.ttfFontProperty(FT2Font(path)).name
    return None


def _register_font(path: str) -> None:
    """Add a font to matplotlib's cached list, which lacks those installed after it was built."""
    if not any(font.fname == path for font in font_manager.fontManager.ttflist):
        font_manager.fontManager.addfont(path)


@cache
def _list_system_fonts() -> list[str]:
    """Return the paths of the installed text fonts, with regular sans-serif faces first."""
    paths = [
        path
        for path in font_manager.findSystemFonts()
        if not any(name in path.lower() for name in _EXCLUDED_FONT_NAMES)
    ]
    return sorted(
        paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path)
    )


def _has_glyph(font_path: str, character: str) -> bool:
    try:
        font = font_manager.get_font(font_path)
    except OSError, RuntimeError:
        return False
    return bool(font.scalable and font.get_char_index(ord(character)))


@cache  # So that the warning appears once.
def _warn_of_missing_fonts() -> None:
    logger.warning(
        "No installed font has the characters of some names, so the figure transliterates them. "
        "Install the Noto fonts: on Debian or Ubuntu, fonts-noto-core and fonts-noto-cjk."
    )
