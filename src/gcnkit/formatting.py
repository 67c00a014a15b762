"""Formatting of counts, sizes, names and users' text for messages and reports."""

import unicodedata
from collections.abc import Sequence

_MAX_LISTED_NAMES = 12
_BIDI_CONTROL_CLASSES = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def format_names(names: Sequence[str]) -> str:
    """Quote and join `names`. A long list is shortened to its first and last entries."""
    quoted = [repr(name) for name in names]
    if len(quoted) > _MAX_LISTED_NAMES:
        quoted = [*quoted[: _MAX_LISTED_NAMES - 3], "...", *quoted[-2:]]
    return ", ".join(quoted)


def format_count(count: int, noun: str) -> str:
    """Format `count` with its noun, as in ``1 edge`` or ``5,278 edges``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_size(size: float) -> str:
    """Format `size` bytes in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):,.0f} MB"


def shorten_text(text: str, width: int) -> str:
    """Shorten `text` to `width` characters in the middle, since either end may identify it.

    >>> shorten_text("https://example.org/people/ann", 15)
    'https:/…ple/ann'
    """
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"


def escape_control_characters(text: str) -> str:
    r"""Replace control characters and bidirectional overrides by their escape sequences.

    >>> print(escape_control_characters("a\nb"))
    a\nb
    """
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs")
        or unicodedata.bidirectional(character) in _BIDI_CONTROL_CLASSES
        else character
        for character in text
    )
