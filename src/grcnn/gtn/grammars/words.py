"""A word list as a prefix tree."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from os import PathLike

import numpy as np

from ..graph import Graph
from ..limits import MAX_ARCS, MAX_WEIGHT, GraphError, check_limit
from ..symbols import Alphabet, as_symbols, normalize_nfc
from ..textfile import FilePath, make_line_error, parse_number, read_numbered_lines

# A tree of this many nodes, in its CTC form, still fits in a graph.
MAX_LETTERS = MAX_ARCS // 5
_SPREADSHEET_ROW = re.compile(r"[^,;]+[,;] ?[0-9][0-9.]*")
_ONLY_A_WEIGHT = re.compile(r" *\t\s*[0-9.][0-9.eE+-]*")
_QUOTED = re.compile(r' *"((?:[^"]|"")*+)" *')


def lexicon(
    words: Iterable[str] | Mapping[str, float],
    symbols: Alphabet,
    *,
    ignore_case: bool = False,
    skip_unknown: bool = False,
) -> Graph:
    """The acceptor of `words`, which may map each word to a penalty; a repeated word takes its lowest.

    With `ignore_case`, each letter may be read in any case that `symbols` has. A word that cannot be
    spelled is an error, unless `skip_unknown` is set. Penalties are pushed toward the root,
    which guides a beam search.
    """
    if isinstance(words, str | PathLike):
        raise GraphError("words must be a list of words, not one string or path; read_words reads a file")
    table = as_symbols(symbols)
    spellings: dict[str, list[int]] = defaultdict(list)
    for character, label in table.characters().items():
        spellings[character.casefold() if ignore_case else character].append(label)
    known = set(spellings)

    children: dict[tuple[int, str], int] = {}
    minimum, end_penalties = [0.0], dict[int, float]()
    for word, raw_penalty in words.items() if isinstance(words, Mapping) else ((word, 0.0) for word in words):
        if not (isinstance(raw_penalty, (float, int, np.number)) and math.isfinite(penalty := float(raw_penalty))):
            raise GraphError(f"the penalty of {word!r} is {raw_penalty!r}, not a plain finite number")
        if not isinstance(word, str):
            raise GraphError(f"a word must be a string, not {word!r}")
        letters = list(map(str.casefold, normalize_nfc(word))) if ignore_case else normalize_nfc(word)
        if not known.issuperset(letters):
            if skip_unknown:
                continue
            missing = next(
                character for character, letter in zip(normalize_nfc(word), letters, strict=True) if letter not in known
            )
            raise GraphError(f"{missing!r} in the word {word!r} is not in the alphabet")
        node = 0
        for letter in letters:
            node = children.setdefault((node, letter), len(minimum))
            if node == len(minimum):
                minimum.append(penalty)
            elif penalty < minimum[node]:
                minimum[node] = penalty
        end_penalties[node] = min(penalty, end_penalties.get(node, math.inf))
        check_limit(len(minimum), MAX_LETTERS, "nodes in the prefix tree of a lexicon", "use fewer or shorter words")

    if not end_penalties:
        raise GraphError("the lexicon has no word that the alphabet can spell")
    arcs = [(tail, head, label) for (tail, letter), head in children.items() for label in spellings[letter]]
    source, target, labels = np.array(arcs, np.int32).reshape(-1, 3).T
    pushed_penalties, accepts = np.array(minimum, np.float64), np.array(list(end_penalties), np.int32)
    finals = np.array(list(end_penalties.values())) - pushed_penalties[accepts]
    penalties = pushed_penalties[target] - pushed_penalties[source]
    return Graph(source, target, labels, None, penalties, [0], accepts, final_penalties=finals, input_symbols=table)


def read_words(path: FilePath) -> dict[str, float]:
    """Read a word or phrase a line, as words with their penalties.

    Either no line has a weight and all penalties are 0, or each has a tab and then a count or
    probability, and a word's penalty is -log of its fraction of the total.
    """
    weights: dict[str, float] = defaultdict(float)
    weighted, first = None, 0
    for number, line in read_numbered_lines(path, MAX_LETTERS):
        first = first or number
        try:
            if _ONLY_A_WEIGHT.fullmatch(line):
                raise GraphError("there is no word before the tab; add it, or remove the line")
            word, tab, text = map(_unquote_cell, _strip_empty_columns(line.lstrip(" \t")).partition("\t"))
            weighted = bool(tab) if weighted is None else weighted
            if bool(tab) != weighted:
                raise GraphError("either every word has a tab and a weight after it, or none has")
            weight = parse_number(text, "the weight after a tab") if tab else 1.0
            if not 0 < weight <= MAX_WEIGHT:
                raise GraphError(
                    f"a weight is a count or probability above 0, up to {MAX_WEIGHT:g}, not {text.strip()}"
                )
        except GraphError as error:
            raise make_line_error(path, number, str(error)) from None
        if word := normalize_nfc(word.strip()):
            weights[word] += weight
    if not weights:
        raise GraphError(f"{path}: there are no words in it")
    if not weighted and _is_csv_with_weights(list(weights)):
        hint = "put a tab before each weight, or a tab and 1 after each line if they are all words"
        raise make_line_error(path, first, f"every line looks like a word and a weight; {hint}")
    log_total = math.log(math.fsum(weights.values()))
    return {word: log_total - math.log(weight) if weighted else 0.0 for word, weight in weights.items()}


def _strip_empty_columns(line: str) -> str:
    """Spreadsheets save empty cells as trailing separators. A line of punctuation alone is a word."""
    return line.rstrip(",; ") if any(map(str.isalnum, line)) or _QUOTED.match(line) else line


def _unquote_cell(cell: str) -> str:
    """Spreadsheets put quotes around a word with a comma, and some around every cell."""
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell


def _is_csv_with_weights(lines: list[str]) -> bool:
    """Of a spreadsheet, with or without a heading. Amounts such as 1,50 have no letters."""
    rows = lines[1:] if len(lines) > 2 and re.fullmatch(r"\w+[,;] ?\w+", lines[0]) else lines
    return len(rows) > 1 and all(map(_SPREADSHEET_ROW.fullmatch, rows)) and any(map(str.isalpha, "".join(rows)))
