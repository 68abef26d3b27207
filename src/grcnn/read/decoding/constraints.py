"""The caller's constraints on a text, and a cache of the grammars built from them."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from grcnn import gtn
from grcnn.errors import UsageError
from grcnn.read.decoding.grammar_files import (
    PathLike,
    fold_lexicons,
    read_language_model,
    read_lexicon,
    report_unencodable_words,
)
from grcnn.read.decoding.grammars import Grammar, Words, build_grammar, create_amount_format


class Constraints(NamedTuple):
    """Hashable: `lexicon` and `lm` come from `create_cache_key`."""

    lm_weight: float
    decimals: int
    lexicon: Any = None
    pattern: str | None = None
    amounts: str | None = None
    lm: Any = None


class _FileKey(NamedTuple):
    path: str
    version: tuple[int, int] | None  # modification time and size


def create_cache_key(source: PathLike | Words | None) -> _FileKey | tuple[tuple[str, float], ...] | None:
    """Return a key that changes whenever the words in `source`, a collection or a file, do."""
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        status = Path(source).stat() if Path(source).exists() else None
        return _FileKey(os.fspath(source), status and (status.st_mtime_ns, status.st_size))
    return tuple(source.items() if isinstance(source, Mapping) else ((word, 0.0) for word in source))


class GrammarCache:
    """`skips_code_spaces` is passed to `build_grammar`. Pages disable it, since there a space may end a value."""

    def __init__(self, symbols: gtn.Symbols, *, skips_code_spaces: bool = False) -> None:
        self._symbols, self._skips_code_spaces = symbols, skips_code_spaces
        self.get_grammar = lru_cache(64)(self._build_grammar)  # a large lexicon takes longer to build than to use

    def build_per_image(
        self, lexicons: list[Words], image_count: int, constraints: Constraints
    ) -> Iterator[Grammar | None]:
        if constraints.lexicon is not None or len(lexicons) != image_count:
            counts = f"got {len(lexicons):,} lexicons for {image_count:,} images"
            raise UsageError(f"{counts}; `lexicons` needs one for each image, and excludes `lexicon`")
        model, amounts = self._read_model(constraints), create_amount_format(constraints.amounts, constraints.decimals)
        lexicons = fold_lexicons(lexicons, self._symbols)
        empty = Grammar(gtn.Graph([], [], [], None, None, [0], [], input_symbols=self._symbols))
        return (
            build_grammar(self._symbols, words, constraints.pattern, model, amounts) if is_usable else empty
            for words, is_usable in zip(lexicons, report_unencodable_words(lexicons, self._symbols), strict=True)
        )

    def _build_grammar(self, constraints: Constraints) -> Grammar | None:
        words = constraints.lexicon
        if words is not None:
            words = read_lexicon(words.path if isinstance(words, _FileKey) else dict(words), self._symbols)
        amounts = create_amount_format(constraints.amounts, constraints.decimals)
        model = self._read_model(constraints)
        return build_grammar(
            self._symbols, words, constraints.pattern, model, amounts, skips_code_spaces=self._skips_code_spaces
        )

    def _read_model(self, constraints: Constraints) -> gtn.Graph | None:
        if constraints.lm is None:
            return None
        return read_language_model(constraints.lm.path, self._symbols, constraints.lm_weight)
