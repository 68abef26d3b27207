"""Curly quotes, dashes and ligatures, which are labeled and recognized as their ASCII forms."""

# ruff: noqa: RUF001

from collections.abc import Collection

_ASCII_FORMS = dict(zip("‘’‚“”„–—−‐", "'''\"\"\"----", strict=True))
_ASCII_FORMS |= {"ﬁ": "fi", "ﬂ": "fl", "…": "...", "☒": "☑", "º": "°"}
_TABLE = str.maketrans(_ASCII_FORMS)


def fold_typography(text: str) -> str:
    return text.translate(_TABLE)


def get_typographic_variants(alphabet: Collection[str]) -> set[str]:
    """Return the characters whose `fold_typography` form is in `alphabet`."""
    characters = set(alphabet)
    return {variant for variant, form in _ASCII_FORMS.items() if characters.issuperset(form)}


def build_folding_table(alphabet: Collection[str]) -> dict[int, str]:
    """Return the `str.translate` table of the variants that `alphabet` can spell only in their ASCII forms."""
    return {ord(variant): _ASCII_FORMS[variant] for variant in get_typographic_variants(alphabet) - set(alphabet)}
