"""Converts between logical order (labels and results) and visual order (what a network sees)."""

from collections.abc import Container
from unicodedata import bidirectional

from bidi import get_display

_BRACKETS = {"(": ")", "[": "]", "{": "}", "<": ">", "«": "»", "\u2039": "\u203a", "≤": "≥"}
_MIRRORS = _BRACKETS | {closing: opening for opening, closing in _BRACKETS.items()}
_DIRECTION_MARKS = {"L": "\u200e", "R": "\u200f", "AL": "\u061c"}
# Unicode's tag characters are boundary neutrals: they take the level of the preceding character and affect no other.
_FIRST_TAG, _TAG_COUNT = 0xE0020, 96
_WORD_JOINER = "\u2060"
_RIGHT_TO_LEFT_BLOCKS = range(0x0590, 0x0900)  # Hebrew to Arabic Extended-A


def has_right_to_left(text: str) -> bool:
    return not text.isascii() and any(bidirectional(character) in ("R", "AL") for character in text)


def mirror_character(character: str, alphabet: Container[str]) -> str:
    """Return the glyph that `character` has in right-to-left text, if that glyph is in `alphabet`."""
    return mirrored if (mirrored := _MIRRORS.get(character)) and mirrored in alphabet else character


def reorder_characters(text: str, alphabet: Container[str], *, inverse: bool = False) -> list[tuple[int, str]]:
    """Apply the Unicode bidirectional algorithm; return each character with its index in `text`.

    The base direction is that of most letters. With `inverse`, `text` is in visual order and the result in logical
    order. `get_display` returns no permutation, so two tags after each character carry its index.
    """
    if not has_right_to_left(text):
        return list(enumerate(text))
    classes = [bidirectional(character) for character in text]
    direction = "R" if classes.count("R") + classes.count("AL") >= classes.count("L") else "L"
    right_to_left_mark = _DIRECTION_MARKS["AL" if "AL" in classes else "R"]
    # `last` keeps the last tags from counting as trailing whitespace. Digits that follow Arabic letters in logical
    # order precede them in visual order, so the inverse starts with a mark of their class.
    last = _DIRECTION_MARKS[direction]
    first = right_to_left_mark if inverse and direction == "R" else last
    # Combining marks are reversed with their run, which is the order that networks learn, so they get stand-ins.
    bases = (
        base if name != "NSM" else right_to_left_mark if ord(base) in _RIGHT_TO_LEFT_BLOCKS else _WORD_JOINER
        for base, name in zip(text, classes, strict=True)
    )
    tagged = "".join(_append_index(base, index) for index, base in enumerate(bases))
    display = get_display(first + tagged + last, base_dir=direction)[1:-1]
    characters = []
    for start in range(0, len(display), 3):
        is_reversed = not _is_tag(display[start + 2])
        _, high, low = display[start : start + 3][:: -1 if is_reversed else 1]
        index = (ord(high) - _FIRST_TAG) * _TAG_COUNT + ord(low) - _FIRST_TAG
        characters.append((index, mirror_character(text[index], alphabet) if is_reversed else text[index]))
    return characters


def reorder_text(text: str, alphabet: Container[str], *, inverse: bool = False) -> str:
    if not has_right_to_left(text):
        return text
    return "".join(character for _, character in reorder_characters(text, alphabet, inverse=inverse))


def _append_index(character: str, index: int) -> str:
    return character + chr(_FIRST_TAG + index // _TAG_COUNT % _TAG_COUNT) + chr(_FIRST_TAG + index % _TAG_COUNT)


def _is_tag(character: str) -> bool:
    return _FIRST_TAG <= ord(character) < _FIRST_TAG + _TAG_COUNT
