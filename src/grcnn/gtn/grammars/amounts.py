"""The grammar of money amounts, and their exact values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import product
from typing import NamedTuple

import numpy as np

from ..graph import Graph
from ..limits import GraphError
from ..symbols import Alphabet, as_symbols
from .patterns import pattern


class _Convention(NamedTuple):
    decimal: str  # Any one of these starts the fraction.
    grouping: str  # One of these, used throughout, may group the integer part.
    group_size: int = 3  # Of all groups but the last.


_SPACES = " \u00a0\u202f"
_THREE_DECIMALS = re.compile(r"\D*\d{1,3}\.\d{3}[^\d.,/=*#-]*")
CONVENTIONS = {
    "point": [_Convention(".", ",")],  # 1,234.56
    "comma": [_Convention(",", ".")],  # 1.234,56
    "space": [_Convention(".,", _SPACES)],  # 1 234,56
    "swiss": [_Convention(".,", "'\u2019")],  # 1'234.56
    "indian": [_Convention(".", ",", 2)],  # 1,23,456.78
}
CONVENTIONS["any"] = [convention for (convention,) in CONVENTIONS.values()]
CURRENCIES = (
    *("$", "€", "£", "¥", "₹", "R$", "US$", "HK$", "RM", "Rs", "Rs.", "Rp", "kr"),
    *("USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "MYR", "SGD", "AUD", "CAD", "NZD", "HKD"),
    *("AED", "SEK", "DKK", "PLN", "MXN", "BRL", "ZAR", "PHP", "THB"),
)


class Amounts:
    """The amounts of one separator convention: "point", "comma", "space", "swiss", "indian" or "any".

    The integer part has up to `max_digits` digits and no leading zero, and is grouped properly or not at all.
    A fraction has exactly `decimals` digits, or is a dash. The characters of `fillers`, such as asterisks that
    guard a field, may appear on both sides, and one of `currencies` on either side. An amount may start with "+",
    and end in "/-", "/=", or up to three of `closers`, as in a handwritten "1.500.-". A dash directly after the
    fraction is a minus sign, and no negative amount is legal. With `over_hundred`, cents may be written as in
    "125 50/100".
    """

    def __init__(
        self,
        convention: str = "point",
        *,
        decimals: int = 2,
        max_digits: int = 9,
        currencies: tuple[str, ...] = CURRENCIES,
        fillers: str = "*#=",
        closers: str = "",
        over_hundred: bool = False,
    ) -> None:
        if convention not in CONVENTIONS:
            raise GraphError(f"convention must be one of {', '.join(CONVENTIONS)}, not {convention!r}")
        if not (0 <= decimals <= 30 and 1 <= max_digits <= 30):
            raise GraphError(
                f"decimals must be from 0 to 30 and max_digits from 1 to 30, not {decimals} and {max_digits}"
            )
        if isinstance(currencies, str):
            raise GraphError(f"currencies must be a tuple of signs, such as ({currencies!r},), not one string")
        if re.search(r"[0-9.,]", fillers) or re.search("[0-9]", "".join(currencies) + closers):
            raise GraphError("fillers cannot contain digits or separators, nor currencies or closers digits")
        self.decimals, self._rules = decimals, CONVENTIONS[convention]
        filler = f"[{re.escape(fillers)}]*" if fillers else ""
        currency = f"(?:{'|'.join(map(re.escape, currencies))})"
        prefix = f"{filler}(?:{currency} ?{filler})?" if currencies else filler
        suffix = f"{filler}(?: ?{currency}{filler})?" if currencies else filler
        self._affixes = [(rf"\+?{prefix}", filler), (rf"\+?{filler}", suffix)]
        self._numbers = [
            _build_number_pattern(rule, max_digits, decimals, closers, over_hundred) for rule in self._rules
        ]
        self._parsers = [re.compile(start + number + end) for number in self._numbers for start, end in self._affixes]

    def graph(self, symbols: Alphabet) -> Graph:
        """Return the acceptor of the well-formed amounts that `symbols` can spell."""
        return pattern("|".join(f"{start}(?:{'|'.join(self._numbers)}){end}" for start, end in self._affixes), symbols)

    def value(self, text: str) -> Decimal:
        """Return the exact value. Raise GraphError if `text` is malformed, or could have two values."""
        values = set()
        for match in filter(None, (parser.fullmatch(text) for parser in self._parsers)):
            fraction = next(filter(None, match.groups()[1:]), "0" * self.decimals)
            values.add(Decimal(f"{re.sub('[^0-9]', '', match[1])}.{fraction}"))
        if not values:
            raise GraphError(f"{text!r} is not a well-formed amount")
        if len(values) > 1:
            raise GraphError(f"{text!r} could be {' or '.join(map(str, sorted(values)))}; name the convention")
        return values.pop()

    def has_ambiguous_point(self, text: str) -> bool:
        """Return whether `text` is like "1.117", which is thousands here, but a fuel price or a weight elsewhere.

        A named convention, `decimals=0` or a mark after the digits, as in "1.117.-", resolves it.
        """
        return len(self._rules) > 1 and self.decimals > 0 and bool(_THREE_DECIMALS.fullmatch(text))

    def spellings(self, value: Decimal, symbols: Alphabet) -> Graph:
        """Return the acceptor that, intersected with `graph`, leaves exactly the spellings of `value`.

        It is a prefix tree of the ways to write the digits and separators, with any other symbols before and after.
        """
        table = as_symbols(symbols)
        characters = table.characters()
        non_digits = [label for character, label in characters.items() if character not in "0123456789"]
        numbers = sorted(self._list_numbers(value, set(characters)))
        prefixes = sorted({"", *(number[:end] for number in numbers for end in range(1, len(number) + 1))})
        nodes, suffix_node = {prefix: node for node, prefix in enumerate(prefixes)}, len(prefixes)
        accepts = [suffix_node, *(nodes[number] for number in numbers)]
        tree = np.array([(nodes[prefix[:-1]], nodes[prefix], characters[prefix[-1]]) for prefix in prefixes[1:]], int)
        affixes = np.repeat([(0, 0, 0), *((node, suffix_node, 0) for node in accepts)], len(non_digits), axis=0)
        affixes[:, 2] = non_digits * (1 + len(accepts))
        source, target, labels = np.vstack([tree.reshape(-1, 3), affixes]).T
        return Graph(source, target, labels, accepts=accepts, input_symbols=table)

    def _list_numbers(self, value: Decimal, alphabet: set[str]) -> Iterator[str]:
        """Yield the spellings of `value` that start and end with a digit."""
        whole, _, fraction = f"{value:.{self.decimals}f}".partition(".")
        candidates: set[str] = set()
        for rule in self._rules:
            integers = [
                re.sub(rf"(?<=\d)(?=(?:\d{{{rule.group_size}}})*\d{{3}}$)", mark, whole) for mark in rule.grouping
            ]
            tails = ["", f"{fraction}/100", f" {fraction}/100", *(mark + fraction for mark in rule.decimal if fraction)]
            candidates.update(map("".join, product([whole, *integers], tails)))
        for number in filter(alphabet.issuperset, candidates):
            with suppress(GraphError):
                if self.value(number) == value:
                    yield number


def _build_number_pattern(rule: _Convention, max_digits: int, decimals: int, closers: str, over_hundred: bool) -> str:
    """Group 1 captures the integer part, and any other group the fraction's digits."""
    ending = fraction_ending = "/[-=]"
    if closers:
        ending += f"|[{re.escape(closers)}]{{1,3}}"
    if unsigned_closers := closers.replace("-", ""):
        fraction_ending += f"|[{re.escape(unsigned_closers)}][{re.escape(closers)}]{{0,2}}"
    tails = [f"(?:{ending})?"]
    if decimals:
        cents = "| ?([0-9]{2})/100" * (over_hundred and decimals == 2)
        tails.append(f"(?:[{rule.decimal}]([0-9]{{{decimals}}}){cents})(?:{fraction_ending})?")
        tails.append(f"[{rule.decimal}]--?(?:{ending})?")
    return f"({_build_integer_pattern(rule, max_digits)})(?:{'|'.join(tails)})"


def _build_integer_pattern(rule: _Convention, max_digits: int) -> str:
    alternatives = [f"0|[1-9][0-9]{{0,{max_digits - 1}}}"]
    for inner_group_count, remaining_digits in enumerate(range(max_digits - 3, 0, -rule.group_size)):
        leading_group = f"[1-9][0-9]{{0,{min(remaining_digits, rule.group_size) - 1}}}"
        alternatives += [
            f"{leading_group}(?:{mark}[0-9]{{{rule.group_size}}}){{{inner_group_count}}}{mark}[0-9]{{3}}"
            for mark in map(re.escape, rule.grouping)
        ]
    return "|".join(alternatives)
