"""Label texts: words, phrases, numbers and random strings."""

import string
import unicodedata
from collections import defaultdict

from grcnn.gtn.symbols import normalize_nfc
from grcnn.read.bidi import has_right_to_left
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.read.generator.vocabulary import Vocabulary

# 9 is a digit, 1 a digit above zero, A a capital, and ¤ a currency sign.
_FORMS = """
¤9 9% 1A A1 #1 1. 19% ¤19 1.9 9.99 ¤199 (19) 19. 19, #19 -19% 19+ 1/1 19/1 1st 2nd 3rd 19th 1pm 1am A19 19A A-19 AA9
199A 1999 ¤9.99 19.99 19,99 1:39 19:39 1,999 19-19 A199 No.1 No.19 (199) 19kg 199g 199m 19km 199ml 1x19 ¤19.99 ¤1,999
19,999 199.99 9,99¤ 1.99% AA-199 AAA199 1AAA999 AA99AAA AAA-9999 AA_9999 AA99_AAA 199-9999 199.9999 1:39pm 19/09/99
19.09.99 1999-99 ¤199.99 199,999 ¤19,999 1,999.99 19/09/1999 1999-09-19 19.09.1999 1999-1999 1,999,999 099-9999999
199-199-9999 199.199.9999 0999_999999 1-800-199-9999 (199)_199-9999 +19_199_999999 1999_9999_9999 +1_199_199_9999
"""
_MARKS = ["{}."] * 8 + ["{},"] * 7 + ["{}!", "{}:", "{}'s"] * 3 + ["{}?", "{}-", "({})", '"{}"'] * 2
_MARKS += ["{};", "{}'", "{}...", "({}", "{})", '"{}', '{}"', "'{}'", "-{}", "{}*", "*{}", "#{}", "@{}", "{}/", ".{}"]
_ENDINGS = (".com", ".com", ".com", ".org", ".net", ".co.uk", ".in", ".de", ".edu", ".gov", ".info")
_MAX_COMMON_WORD_LENGTH = 12


def is_combining_mark(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf")


class TextSampler:
    def __init__(self, settings: GeneratorSettings, alphabet: str, vocabulary: Vocabulary) -> None:
        self._settings, self._vocabulary = settings, vocabulary
        self._allowed = frozenset(alphabet)
        visible = [character for character in alphabet if not character.isspace() and not is_combining_mark(character)]
        # Where directions mix, an image has more than one logical order.
        right_to_left = list(filter(has_right_to_left, visible))
        self._symbols = [character for character in visible if not has_right_to_left(character)] or right_to_left
        self._letters = right_to_left or [character for character in visible if character.isalpha()] or visible
        self._digits = [digit for digit in string.digits if digit in alphabet] or list(filter(str.isdecimal, visible))
        self._slots = {
            "9": self._digits,
            "1": self._digits[1:] or self._digits,
            "A": [letter for letter in visible if letter.isupper()] or ["A"],
            "¤": [sign for sign in visible if unicodedata.category(sign) == "Sc"] or ["$"],
            "_": [" "],
        }
        self._forms: dict[int, list[str]] = defaultdict(list)
        for form in _FORMS.split():
            self._forms[len(form)].append(form)
        self._phrases = settings.phrase_share > 0 and " " in alphabet
        only_words = bool(vocabulary.lengths) and settings.number_share + settings.random_share == 0
        self.shortest = vocabulary.lengths[0] if only_words else 1
        self.longest = settings.longest_text
        if vocabulary.lengths and not self._phrases:
            self.longest = min(self.longest, max(vocabulary.lengths[-1], 1 if only_words else _MAX_COMMON_WORD_LENGTH))

    def is_label(self, text: str) -> bool:
        return 0 < len(text) <= self._settings.longest_text and self._allowed.issuperset(text)

    def sample_text(self, rng: Rng, length: int, kind: float) -> str:
        """A label of about `length` characters. `kind`, from 0 to 1, selects the type of text."""
        settings, length = self._settings, min(max(length, 1), self.longest)
        for _ in range(8):
            if kind < settings.number_share and self._digits:
                text = self._sample_number(rng, length)
            elif 0 <= kind - settings.number_share < settings.random_share or not self._vocabulary.lengths:
                text = self._sample_random_string(rng, length)
            elif self._phrases and length > 4 and (1 - kind <= settings.phrase_share or self._is_line(rng, length)):
                text = self._sample_phrase(rng, length)
            else:
                text = self._sample_word(rng, length)
            if self.is_label(text := normalize_nfc(text)):
                return text
        return self.sample_plain_text(rng, length)

    def sample_plain_text(self, rng: Rng, length: int) -> str:
        """Return a label without added digits, punctuation or case changes, so that any alphabet has one."""
        if self._vocabulary.lengths:
            return self._vocabulary.sample_word(rng, length)
        text = "".join(rng.choice(self._letters) for _ in range(min(max(length, 1), self.longest)))
        return text if text == normalize_nfc(text) else text[0]

    def _is_line(self, rng: Rng, length: int) -> bool:
        return length > self._vocabulary.lengths[-1] + 1 or rng.bernoulli((length - _MAX_COMMON_WORD_LENGTH + 2) / 6)

    def _apply_random_case(self, rng: Rng, text: str) -> str:
        draw = rng.random()
        if draw < 0.5:
            cased = text.upper()
        elif draw < 0.77:
            cased = " ".join(word[:1].upper() + word[1:] for word in text.split(" "))
        else:
            cased = text.lower() if draw < 0.9 else text
        return cased if self._allowed.issuperset(cased) else text

    def _sample_word(self, rng: Rng, length: int) -> str:
        word = self._vocabulary.sample_word
        if not rng.bernoulli(self._settings.punctuation_share):
            return self._apply_random_case(rng, word(rng, length))
        if length > 4 and rng.bernoulli(0.2):
            first = word(rng, 1 + rng.randrange(length - 2))
            return self._apply_random_case(rng, first + rng.choice("----/&.'") + word(rng, length - len(first) - 1))
        form = rng.choice(_MARKS)
        text = word(rng, length - (len(form) - 2) // 2)
        return self._apply_random_case(rng, form.format(text) if text.isascii() or "s" not in form else text)

    def _sample_phrase(self, rng: Rng, length: int) -> str:
        words: list[str] = []
        while length > 1 or len(words) < 2:
            size = min(2 + rng.randrange(7), length if words else length - 3)
            if self._digits and rng.bernoulli(self._settings.number_share):
                word = self._sample_number(rng, min(size, 5))
            else:
                word = self._vocabulary.sample_word(rng, size)
            if rng.bernoulli(self._settings.punctuation_share):
                word += rng.choice((",", ",", ".", ":", "!", " &", " -"))
            words.append(word)
            length -= len(word) + 1
        return self._apply_random_case(rng, " ".join(words))

    def _sample_number(self, rng: Rng, length: int) -> str:
        if length > 7 and self._vocabulary.lengths and rng.bernoulli(0.35 if length < 15 else 1):
            address = self._sample_web_address(rng, length)
            if self.is_label(address):
                return address
        forms = self._forms.get(length + rng.randrange(2))
        if forms and rng.bernoulli(0.4 if length < 5 else 0.75):
            slots = self._slots
            return "".join(rng.choice(slots[slot]) if slot in slots else slot for slot in rng.choice(forms))
        return "".join(rng.choice(self._digits) for _ in range(length))

    def _sample_web_address(self, rng: Rng, length: int) -> str:
        start, end = "www." * (length > 10 and rng.bernoulli(0.6)), rng.choice(_ENDINGS)
        capacity = length - len(start + end)
        name = self._vocabulary.sample_word(rng, capacity if capacity < 9 else capacity // 2)
        if capacity - len(name) > 2:
            name += "" if start else rng.choice(("@", "@", "-", ""))
            name += self._vocabulary.sample_word(rng, capacity - len(name))
        address = start + name.replace(" ", "") + end
        return address.upper() if rng.bernoulli(0.2) else address.lower()

    def _sample_random_string(self, rng: Rng, length: int) -> str:
        draw = rng.random()
        if draw < 0.55 and length > 3 and self._vocabulary.lengths:
            return self._sample_pseudoword(rng, length)
        if draw < 0.8:
            return self._apply_random_case(rng, "".join(rng.choice(self._letters) for _ in range(length)).lower())
        return "".join(rng.choice(self._symbols) for _ in range(length))

    def _sample_pseudoword(self, rng: Rng, length: int) -> str:
        """Pieces of words joined, as names and brands are: they sound right but cannot be guessed."""
        text, camel = "", rng.bernoulli(0.1)
        while len(text) < length:
            word = self._vocabulary.sample_word(rng, 4 + rng.randrange(5)).replace(" ", "")
            size = min(2 + rng.randrange(3), length - len(text))
            piece = word[-size:] if text and not camel and not is_combining_mark(word[-size:][0]) else word[:size]
            text += piece.capitalize() if camel else piece.lower()
        return text if camel else self._apply_random_case(rng, text)
