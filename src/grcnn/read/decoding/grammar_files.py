"""Reads lexicons and ARPA language models, and checks them against a model's alphabet."""

import csv
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from grcnn import gtn
from grcnn.errors import InputError, UsageError, format_list
from grcnn.gtn.constructors import build_relabeler
from grcnn.gtn.grammars.arpa import parse_arpa
from grcnn.gtn.symbols import normalize_nfc
from grcnn.read.decoding.grammars import Words, translate_errors
from grcnn.read.typography import build_folding_table
from grcnn.utils.logging import logger
from grcnn.utils.text import read_text

type PathLike = str | os.PathLike[str]
_SPREADSHEET_FILLER = re.compile(r"[\s,;]*|sep=.")  # an empty row, or Excel's separator declaration


def read_lexicon(lexicon: PathLike | Words, symbols: gtn.Symbols) -> Words:
    """`lexicon` is a file of words, or the words themselves."""
    with translate_errors(InputError):
        words = gtn.read_words(lexicon) if isinstance(lexicon, str | os.PathLike) else lexicon
    (words,) = fold_lexicons([words], symbols)
    if report_unencodable_words([words], symbols) != [True]:
        name = lexicon if isinstance(lexicon, str | os.PathLike) else "the lexicon"
        raise InputError(f"{name}: has no word that the model's alphabet can spell; use a model of its script")
    return words


def fold_lexicons(lexicons: Iterable[Words], symbols: gtn.Symbols) -> list[Words]:
    """Replace the curly quotes, dashes and ligatures that `symbols` lacks. Equal words keep their lowest penalty."""
    table, folded = build_folding_table(symbols.values()), list[Words]()
    for words in lexicons:
        if isinstance(words, str) or not all(isinstance(word, str) for word in words):
            raise UsageError(f"a lexicon must be a list of strings, got {words!r:.40}")
        penalties = dict[str, float]()
        for word, penalty in (words if isinstance(words, Mapping) else dict.fromkeys(words, 0.0)).items():
            key = word.translate(table)
            penalties[key] = min(penalty, penalties[key]) if key in penalties else penalty
        folded.append(penalties)
    return folded


def report_unencodable_words(lexicons: Iterable[Words], symbols: gtn.Symbols) -> list[bool]:
    """Log the words with characters outside `symbols`. Return whether each lexicon has any other word."""
    alphabet = {character.casefold() for character in symbols.values()}
    all_unencodable: dict[str, None] = {}
    is_usable = []
    for words in lexicons:
        unencodable = {word: None for word in words if not alphabet.issuperset(map(str.casefold, normalize_nfc(word)))}
        all_unencodable |= unencodable
        is_usable.append(any(word not in unencodable for word in words))
    if all_unencodable:
        examples = format_list(list(all_unencodable), 5)
        logger.warning(f"Skipping {len(all_unencodable):,} lexicon words that the alphabet cannot spell: {examples}")
    return is_usable


def read_lexicons(lexicons: PathLike | Iterable[Words]) -> list[Words]:
    """Return a lexicon for each image. `lexicons` is a file with one on each line, or the collections themselves."""
    if not isinstance(lexicons, str | os.PathLike):
        return [words if isinstance(words, str | Mapping) else list(words) for words in lexicons]
    numbered = enumerate(read_text(Path(lexicons)).splitlines(), 1)
    lines = {number: line for number, line in numbered if not _SPREADSHEET_FILLER.fullmatch(line)}
    # Words may contain commas, so an earlier separator wins if it is on half as many lines as the commonest.
    counts = {separator: sum(separator in line for line in lines.values()) for separator in "\t;, "}
    separator = next((name for name, count in counts.items() if count and 2 * count >= max(counts.values())), " ")
    rows: list[Words] = []
    for number, line in lines.items():
        try:
            row = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise InputError(f'{lexicons}, line {number}: {error}; write a quote in a word as "a""b"') from error
        rows.append([word.strip() for word in row if word.strip()])
    return rows


def read_language_model(path: PathLike, symbols: gtn.Symbols, weight: float) -> gtn.Graph:
    """Read a model of characters or of words, whichever most tokens are. A single-case model ignores case."""
    with translate_errors(InputError):
        vocabulary = [word for (word,) in parse_arpa(path, max_order=1)[0]]
    tokens = [token for token in vocabulary if not token.startswith("<")]
    is_word_model = 2 * sum(len(token) == 1 for token in tokens) < len(tokens)
    with translate_errors(InputError):
        model = gtn.read_arpa(path, symbols, unit="word" if is_word_model else "symbol", weight=weight)
    letters = "".join(tokens)
    fold_case = str.lower if letters.islower() else str.upper if letters.isupper() else str
    unseen = [name for name in symbols.values() if name.isalnum() and fold_case(name) not in letters]
    if unseen and not is_word_model and "<unk>" not in vocabulary:
        logger.warning(f"{path}: has no <unk>, and so all but forbids {format_list(unseen)}")
    if fold_case is str:
        return model
    case_transducer = build_relabeler(
        symbols, [symbols.find(fold_case(name)) or label for label, name in symbols.items()]
    )
    with translate_errors(InputError):
        return gtn.project(gtn.compose(case_transducer, model), "input")
