"""Lines of document text: prose, form fields, receipt items and numbers."""

# ruff: noqa: RUF001

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from grcnn.gtn.symbols import normalize_nfc
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.vocabulary import Vocabulary
from grcnn.utils.text import read_text

# Templates: 9 is a digit, 1 a nonzero digit, 0 a digit that is usually zero, A a capital, a a lowercase letter,
# _ a space, and {name} one of `_CHOICES` or a word. A backslash escapes the next character.
_PRICES = "9.90 9.90 1.90 19.90 19.90 19.99 9.99 199.90 \\0.\\0\\0 \\0.99 1,999.00 19,999.99 1999.90 1.\\0\\0 19.\\0\\0"
_PRICES += " 9,90 19,90 199,90 1.999,00 1_999,00 1'999.90 1,999 19,900 199,000 1,999,000 19 199 19.\\0\\0\\0"
_PRICE_AFFIXES = ["{}"] * 16 + ["${}"] * 4 + ["{c}{}", "{c}_{}", "{iso}_{}", "{iso}{}", "{}_{iso}", "-{}", "{}_€"] * 2
_PRICE_AFFIXES += ["({})", "{}-", "+{}", "{}€", "{}_A", "{}_AA", "{}AA", "@{}", "@_{}", "{}*", "*{}", "{}/-", "-${}"]
_DATES = """
{dd}/{dd}/{yyyy} {dd}/{dd}/{yyyy} {dd}/{dd}/99 {d}/{d}/99 {d}/{d}/99 {dd}-{dd}-{yyyy} {dd}.{dd}.{yyyy} {d}/{d}
{d}-{d}-99 {yyyy}-{dd}-{dd} {dd}-{mon}-{yyyy} {dd}_{mon}_{yyyy} {month}_{d},_{yyyy} {mon}._{d},_{yyyy}
{d}_{month}_{yyyy} {yyyy} {yyyy} '99 {dd}:{mm} {dd}:{mm}:{mm} {d}:{mm}_{pm} {d}:{mm}{pm} {dd}:{mm}:{mm}_{pm}
{dd}/{dd}/{yyyy}_{dd}:{mm}:{mm}
"""
_NUMBERS = """
1 1 1 9 19 19 199 100 1990 19999 9.9 19.9 .99 9.999 1% 19% 19.9% 9.00% 1. 19. (1) (19) 1) #1 #199 [1] [19] 1/1 19-19
1st 2nd 3rd 19th 1_x 1_X 1x 1_@ x1 19{unit} 190{unit} 19_{unit} 1.9{unit} 1.9_{unit} 19_x_19 19_×_19 19°C 19° ±9.9 <19
>1 <_9.99 >_19 ~199 19+ §_19 1½ 19_m² 19" 100's A. A. a) (a) A._A. A.A.
"""
_CODES = """
(199)_199-9999 199-199-9999 199-9999 199/199-9999 \\09-1999_9999 \\09-19999999 +19_199_999999 1-8\\0\\0-199-9999 99999
19999-9999 99999999 0009999 000999999999 1999999999999 199999-A (199999-A) AA009999 AAA-99999 A9999 AA-199 A-19-1
AA9_9AA AAA/99/0099 9999-9999-9999 AA99_9999_9999 ****9999 XXXXXXXX9999 19AA9A99 A9A9A9 #009999 99-999 AA999A v1.9.9
"""
_SYMBOLS = """
{w}\\_{w} {w}\\_1 {w}=19 {w}_=_19 [{w}] <{w}> \\{{w}\\} {w}|{w} {w}\\\\{w} {w}^2 ©_{yyyy} {w}® {w}™ «{w}» «_{w}_»
¿{w}? ¡{w}! {w}+{w} {w}/{w} {w}/{w} {w}-{w} {w}-{w} `{w}` ‘{w}’ “{w}” “{w} {w}” {w}’s {w}(s) {w}() {w}.{w} /{w}/{w}
--{w} {w}@{w}.com www.{w}.com https://{w}.org/{w} {w}... {w}* *{w} ** *** - - – — : : & & + = / | • • * # % $ ☐ ☐ ☐ ☑
☒ ﬁ{w} {w}—{w} 19_µm 1.9_µl 19µF ₹199 ₹_1,999 a\\_a \\\\{w} \\{{w}\\} ~{w}
"""
_CODE = r"""
{w}({w}) {w}({w},_{w}) {w}(19) {w}("{w}") {w}({w}=1) {w}.{w}() {w}.{w} {w}.{w}.{w} {w}:{w} {w}::{w} {w}[1] {w}[[{w}]]
{w}[{w},_1] {w}\_{w} {w}-{w} {w}${w} {w}@{w} {w}/{w} /{w}/{w}/ ~/.{w} ./{w} ../{w} *.{w} \\{w} \\{w}\{{w}\} C:\\{w}
$\{{w}\} ${w} -a -aa --{w} --{w}={w} <{w}> </{w}> "{w}" '{w}' ‘{w}’ {w}; {w}, {w}: {w}(1) 1:19 19_/_199 1.9.9 \0x99
<- -> = = == != <= >= && || | > >> < + * / ~ # ## $ % \{ \} \}; ); ... – — {w} {w} {w} {w} {w} {w} {w} {w} {w} {w} 19
"""
_PLATES = (
    "AAA_999 AA99_AAA A_AA_1999 AA-999-AA 1AAA999 AAA-9999 9999_AAA AA_99999 AAA9A99 99-AAA-9 AA999AA A999AA AAA999"
)
_DISPLAYS = "19.9 9.99 199.9 19.99 1999 009999 {dd}:{mm} -19.9 19 199 99999.9 \\0.\\0\\0 199.99"
_MONTHS = "January February March April May June July August September October November December"
_CHOICES = {
    "d": [str(day) for day in (*range(1, 32), *range(1, 13))],
    "dd": [f"{day:02}" for day in (*range(1, 32), *range(1, 13))],
    "mm": [f"{minute:02}" for minute in range(60)],
    "yyyy": [str(year) for year in range(1955, 2040)],
    "month": _MONTHS.split(),
    "mon": [month[:3] for month in _MONTHS.split()],
    "pm": ["AM", "PM", "am", "pm"],
    "c": "$$€€££¥₹",
    "iso": ["USD", "EUR", "GBP", "CHF", "RM", "RM", "Rs.", "Rp", "kr", "R$", "S$"],
    "unit": ["g", "G", "kg", "KG", "mg", "ml", "ML", "L", "mm", "MM", "cm", "m", "oz", "lb", "pcs", "PCS", "µg", "¢"],
    "9": string.digits,
    "1": "111223456789",
    "0": "0000000000055123456789",
    "A": string.ascii_uppercase,
    "a": string.ascii_lowercase,
    "_": " ",
}
# The fraction of phrases that get a word with a uniformly sampled accented letter; in real text some are too rare.
_ACCENTED_WORD_PROBABILITY, _MIN_WORDS_PER_LETTER = 0.15, 10
_ACCENTED_LETTER = re.compile(r"[^\W\d\x00-\x7f]")
_TEMPLATE_SLOT = re.compile(r"\\(.)|\{(\w+)\}|([910Aa_])")
_PUNCTUATION = ["{},"] * 4 + ["{}.", "{}:", "({})", "({}", "{})"] * 2 + ["{};", "{}-", '"{}"', "{}),", "{}).", "{}?"]
UNKNOWN_CHARACTERS = "αβγδθλξπφψωΓΔΘΛΞΣΦΨΩбджилцчшщюяБДЖИЛЦЧШЩЮЯ†‡¶∞≈≠≤≥√∑∫←→↑↓♠♣♥♦■▲►★✓¤‰₩₪₽"


@cache
def _split_templates(templates: str) -> list[str]:
    return templates.split()


def _group_words_by_accented_letter(sentences: Sequence[str]) -> list[list[str]]:
    """A word that starts with its letter is also listed capitalized, and every word in uppercase."""
    groups: dict[str, list[str]] = defaultdict(list)
    for word in sorted({word for line in sentences if not line.isascii() for word in line.lower().split()}):
        for letter in dict.fromkeys(_ACCENTED_LETTER.findall(word)):
            groups[letter] += [word, word.capitalize() if word[0] == letter else word, word.upper()]
    return [words for words in groups.values() if len(words) >= 3 * _MIN_WORDS_PER_LETTER]


class DocumentTexts:
    """Samples lines as lists of space-separated tokens. Without `sentence_files`, prose is random words."""

    def __init__(self, sentence_files: Sequence[str], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        texts = (normalize_nfc(read_text(Path(name).expanduser())) for name in sentence_files)
        self._sentences = [line for text in texts for line in text.splitlines() if line.strip()]
        self._accented_words = _group_words_by_accented_letter(self._sentences)
        self._terms = re.split(r"[|\n]", Path(__file__).with_name("terms.txt").read_text("utf-8").strip())

    def sample_tokens(self, rng: Rng, length: int, prose_probability: float) -> list[str]:
        """At least `length` characters, counting spaces."""
        is_prose, case = rng.bernoulli(prose_probability), rng.random()
        uppercase_probability = (1.05 - prose_probability) * (0.3 if is_prose else 0.7)
        is_code = rng.bernoulli(0.06 if 0.4 < prose_probability <= 0.8 else 0)
        tokens: list[str] = []
        while length > 0:
            if is_code:
                text = self._expand(rng, _CODE)
            else:
                text = self._sample_prose(rng, length) if is_prose else self._sample_record(rng)
            if case < uppercase_probability or rng.bernoulli(0.03):
                text = text.upper()
            elif case > (0.94 if is_prose else 0.7):
                text = " ".join(word[:1].upper() + word[1:] for word in text.split())
            tokens += text.replace("Μ", "µ").split()  # the micro sign's uppercase is Greek
            length -= len(text) + 1
        return tokens

    def sample_plate(self, rng: Rng) -> list[str]:
        return self._expand(rng, _PLATES).split()

    def sample_display(self, rng: Rng) -> list[str]:
        return [self._expand(rng, _DISPLAYS)]

    def _expand(self, rng: Rng, templates: str) -> str:
        return self._fill_template(rng, rng.choice(_split_templates(templates)))

    def _fill_template(self, rng: Rng, template: str) -> str:
        def fill_slot(match: re.Match[str]) -> str:
            return match[1] or (
                self._sample_word(rng) if match[2] == "w" else rng.choice(_CHOICES[match[2] or match[3]])
            )

        return _TEMPLATE_SLOT.sub(fill_slot, template)

    def _sample_word(self, rng: Rng) -> str:
        length = 2 + rng.randrange(5) + rng.randrange(6)
        if self._vocabulary.lengths and rng.bernoulli(0.93):
            return self._vocabulary.sample_word(rng, length)
        return self._fill_template(rng, "a" * min(length, 6))

    def _sample_phrase(self, rng: Rng, word_count: int) -> list[str]:
        if not self._sentences or rng.bernoulli(0.12):
            return [self._sample_word(rng) for _ in range(min(word_count, 4))]
        words = rng.choice(self._sentences).split()
        start = rng.randrange(max(len(words) - word_count, 0) + 1)
        words = words[start : start + word_count]
        if self._accented_words and rng.bernoulli(_ACCENTED_WORD_PROBABILITY):
            words[rng.randrange(min(len(words), 3))] = rng.choice(rng.choice(self._accented_words))
        return words

    def _sample_prose(self, rng: Rng, length: int) -> str:
        words = self._sample_phrase(rng, 2 + length // 4)
        for edit in (rng.random(), rng.random()):
            index = rng.randrange(len(words))
            if edit < 0.12:
                words.insert(index, self._sample_value(rng))
            elif edit < 0.22:
                words.insert(index, self._expand(rng, _SYMBOLS))
            elif edit < 0.34 and words[index].isalnum():
                words[index] = rng.choice(_PUNCTUATION).format(words[index])
        text = " ".join(words)
        return text.replace("'", "’") if rng.bernoulli(0.5) else text

    def _sample_value(self, rng: Rng) -> str:
        kind = rng.random()
        if kind < 0.34:
            price = rng.choice(_split_templates(_PRICES)[: 15 if rng.bernoulli(0.5) else None])
            return self._fill_template(rng, rng.choice(_PRICE_AFFIXES).replace("{}", price))
        if kind < 0.93:
            return self._expand(rng, _DATES if kind < 0.52 else _NUMBERS if kind < 0.78 else _CODES)
        return self._fill_template(rng, "".join(rng.choice("AAAAA99999-/.a") for _ in range(3 + rng.randrange(9))))

    def _sample_record(self, rng: Rng) -> str:
        kind = rng.random()
        if kind < 0.36:
            term = rng.choice(self._terms) if rng.bernoulli(0.75) else self._sample_word(rng).capitalize()
            if rng.bernoulli(0.1):
                term += f" ({rng.choice(_CHOICES['iso']) if rng.bernoulli(0.4) else rng.choice(self._terms)})"
            term += rng.choice(("", "", "", "", ":", ":", ":", " :", " :"))
            return term + " " * rng.bernoulli(0.875) + self._sample_value(rng) if rng.bernoulli(0.4) else term
        if kind < 0.62:
            return " ".join(self._sample_phrase(rng, 1 + rng.randrange(5)))
        value = self._sample_value(rng) if kind < 0.92 else self._expand(rng, _SYMBOLS)
        return rng.choice(_PUNCTUATION).format(value) if rng.bernoulli(0.06) else value
