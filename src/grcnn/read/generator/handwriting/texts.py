"""Text sampling for the handwriting generators: amounts, other numbers, dates and words."""

import string

from grcnn.gtn.grammars.amounts import CURRENCIES
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.read.generator.vocabulary import Vocabulary

MARKS = ".,-='/*#$€£"
AMOUNT_ALPHABET = frozenset(string.digits + MARKS + "+()" + "".join(CURRENCIES))
RAISED_CENTS = "\u2064"  # not drawn: the digits after it are superscripts, and the label has a decimal point
NOVEL_SYMBOL = "\ue000"  # drawn as a random glyph that is no known character
_SEPARATORS = [(".", ",")] * 6 + [(",", ".")] * 4 + [(".", "'")]  # decimal and grouping
_CLOSERS = ["-", "-", ".", ".", ".-", ".-", ",-", "=", ".=", ",", "#"]
_COMMON_CURRENCIES = ("$", "$", "$", "€", "€", "£", "¥", "₹", "₹", "RM", "RM", "Rs", "Rs.", "R$")


class TextSampler:
    def __init__(self, settings: GeneratorSettings, alphabet: str, vocabulary: Vocabulary) -> None:
        self._settings, self._vocabulary, self._alphabet = settings, vocabulary, alphabet
        self._allowed = frozenset(alphabet + " " + RAISED_CENTS * ("." in alphabet))
        self._has_digits = self._allowed.issuperset(string.digits)
        # The letters of the amount alphabet only spell currency codes.
        self.is_numeric = self._has_digits and (
            set(alphabet) == AMOUNT_ALPHABET or not any(map(str.isalpha, set(alphabet) - set(MARKS)))
        )
        self._random_characters = [character for character in alphabet if character not in MARKS] or list(alphabet)
        self._punctuation = [character for character in ".,!?:;" if character in alphabet]

    def sample_text(self, rng: Rng, length: int, printed: bool) -> str:
        """Return about `length` characters, not counting marks. Spaces are drawn, but omitted from the label."""
        if self._settings.longest_text == 1:
            return rng.choice(self._alphabet)
        if self._vocabulary.lengths and rng.bernoulli(1 - self._settings.random_share):
            if not (self._has_digits and rng.bernoulli(self._settings.number_share)):
                return self._sample_word(rng, length)
        elif not self._has_digits or (not self.is_numeric and rng.bernoulli(0.8)):
            return "".join(rng.choice(self._random_characters) for _ in range(length))
        # Removing characters that the alphabet lacks would leave part of a currency code, so sample again.
        for _ in range(8):
            if self._allowed.issuperset(text := self._sample_number(rng, length, printed)):
                return text
        return sample_digits(rng, length)

    def _sample_word(self, rng: Rng, length: int) -> str:
        word = self._vocabulary.sample_word(rng, length)
        cased = rng.choice([word] * 7 + [word.capitalize()] * 2 + [word.upper()])
        word = cased if self._allowed.issuperset(cased) else word
        if self._punctuation and rng.bernoulli(self._settings.punctuation_share):
            return word + rng.choice(self._punctuation)
        return word

    def _sample_number(self, rng: Rng, length: int, printed: bool) -> str:
        if rng.bernoulli(self._settings.amount_share):
            return sample_decorated_amount(rng, length, printed)
        if length in (6, 8) and rng.bernoulli(0.4):
            return sample_date(rng, length)
        text = sample_digits(rng, length)
        for _ in range(rng.randrange(3) * (length > 1)):
            index = 1 + rng.randrange(len(text) - 1)
            if text[index - 1 : index + 1].isdigit():
                text = text[:index] + rng.choice("...,,-" + "/" * printed) + text[index:]
        return rng.choice(("-", ".", ",", "$.")) * rng.bernoulli(0.06 + 0.2 * (length == 2)) + text


def sample_digits(rng: Rng, count: int) -> str:
    return "".join(rng.choice(string.digits) for _ in range(count))


def sample_date(rng: Rng, length: int) -> str:
    """Return a date of `length` digits, 6 or 8."""
    day, month, year = 1 + rng.randrange(28), 1 + rng.randrange(12), 1985 + rng.randrange(50)
    return rng.choice("//-.").join((f"{day:02}", f"{month:02}", str(year)[8 - length :]))


def sample_amount(rng: Rng, length: int, printed: bool) -> str:
    """Return an amount of `length` digits with separators, closers and guards, but no currency or sign."""
    return _add_guards(rng, _add_closer(rng, *_sample_value(rng, length, printed), printed), printed)


def sample_decorated_amount(rng: Rng, length: int, printed: bool) -> str:
    """Return an amount that may also have a currency, a sign, parentheses, `/-`, or raised or fractional cents."""
    currency = ""
    if length > 1 and rng.bernoulli(0.3 if printed else 0.1):
        currency = rng.choice(_COMMON_CURRENCIES if rng.bernoulli(0.65) else CURRENCIES)
    whole, fraction = _sample_value(rng, max(length - len(currency) + 1, 2) if currency else length, printed)
    variant = rng.random() / (1 if printed else 0.35)
    if fraction and variant < 0.03:
        return f"{whole} {fraction[1:]}/100"
    if fraction and variant < 0.12:
        text = whole + RAISED_CENTS + fraction[1:]
    elif rng.bernoulli(0.25 if currency.startswith(("Rs", "₹")) else 0.02 if fraction else 0.06):
        text = whole + fraction + rng.choice(("/-", "/-", "/="))
    else:
        text = _add_guards(rng, _add_closer(rng, whole, fraction, printed), printed)
    space = " " * rng.bernoulli(0.55 if len(currency) > 1 else 0.2)
    is_suffix = currency[-1:] not in "$£¥₹." and rng.bernoulli(0.45 if currency in ("€", "kr") else 0.15)
    text = text + space + currency if is_suffix else (currency + space + text).strip()
    if rng.bernoulli(0.15 if printed else 0.04):
        return rng.choice(("-{}", "-{}", "- {}", "+{}", "+{}", "({})", "({})", "{}-", "{}-", "{} -")).format(text)
    return text


def _sample_value(rng: Rng, length: int, printed: bool) -> tuple[str, str]:
    """Return the grouped integer part, and the fraction with its separator, of `length` digits in all."""
    digits = rng.choice(string.digits[1:]) + sample_digits(rng, length - 1)
    if length > 2 and rng.bernoulli(0.25):
        digits = digits[: max(1, length - 2 - rng.randrange(3))].ljust(length, "0")
    decimal, grouping = rng.choice(_SEPARATORS)
    whole, fraction = digits, ""
    if length > 2 and rng.bernoulli(0.75 if printed else 0.42):
        whole, fraction = "0" if length == 3 and rng.bernoulli(0.3) else digits[:-2], decimal + digits[-2:]
    return f"{int(whole):,}".replace(",", grouping) if rng.bernoulli(0.6) else whole, fraction


def _add_closer(rng: Rng, whole: str, fraction: str, printed: bool) -> str:
    probability = 0.0 if len(whole + fraction) == 1 else (0.05 if fraction else 0.35) * (0.2 if printed else 1)
    return whole + fraction + rng.choice(_CLOSERS) * rng.bernoulli(probability)


def _add_guards(rng: Rng, text: str, printed: bool) -> str:
    if len(text) == 1 or not rng.bernoulli(0.1 if printed else 0.02):
        return text
    guard = rng.choice("***#=")
    return guard * (1 + rng.randrange(3 if printed else 1)) + text + guard * rng.randrange(2)
