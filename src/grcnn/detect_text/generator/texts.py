"""The strings that pages and signs show."""

import string
from collections.abc import Sequence
from itertools import accumulate

from grcnn.detect_text.generator.sampling import Sampler

# Lowercase letters by falling frequency in English. The reading direction is learned from their shapes.
_LETTERS = "etaoinsrhldcumfpgwybvkxjqz"
_LETTER_TOTALS = list(accumulate(0.87**rank for rank in range(len(_LETTERS))))
# `#` is a digit and `A` a capital.
_AMOUNTS = ("#.##", "##.##", "###.##", "$#.##", "$#,###", "#,##", "AA ##.##", "-#.##", "##%", "#.#", "(#.##)", "€##")
_CODES = (
    *("##/##/##", "##/##/####", "##-##-####", "##:##", "##:##:## AA", "(###) ###-####", "##-### ####", "####"),
    *("########", "#############", "AA-####", "A###", "(######-A)", "AAA#####", "##.##.####", "###", "#/#"),
)
_SYMBOLS = ("#", "#", "#", "##", "##", "A", "A", "#.", "A.", "AA", "(#)", "x", "X", "# x", "a)", "A#", "$", "&", "#%")


class TextSource:
    """Consecutive words of a corpus, or pseudo-words where there is none."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words

    def sample_words(self, rng: Sampler, word_count: int) -> list[str]:
        if len(self._words) > word_count and rng.bernoulli(0.85):
            start = rng.randrange(len(self._words) - word_count)
            return list(self._words[start : start + word_count])
        words = []
        for _ in range(word_count):
            word = "".join(rng.choices(_LETTERS, cum_weights=_LETTER_TOTALS, k=int(rng.triangular(1, 12, 3))))
            word = word.title() if rng.bernoulli(0.12) else word
            words.append(word + rng.choice(",.,.;:") if rng.bernoulli(0.12) else word)
        return words

    def sample_phrase(self, rng: Sampler, max_word_count: int, case: str | None = None) -> str:
        """A label or title in the `case` "upper", "title" or "capitalize"; None samples the case."""
        words = [word.strip(string.punctuation) for word in self.sample_words(rng, max_word_count + 5)]
        words = [word for word in words if len(word) > 2 or (word and rng.bernoulli(0.25))] or ["No"]
        return getattr(" ".join(words[: rng.randint(1, max_word_count)]), case or sample_case(rng))()

    def sample_value(self, rng: Sampler, max_word_count: int = 3, kind: str | None = None) -> str:
        """The content of a field or cell, of a `kind` from `sample_value_kind`."""
        kind = kind or sample_value_kind(rng)
        if kind == "phrase":
            return self.sample_phrase(rng, max_word_count)
        pattern = rng.choice({"amount": _AMOUNTS, "code": _CODES, "symbol": _SYMBOLS}[kind])
        alphabets = {"#": "0001123456789", "A": string.ascii_uppercase}
        return "".join(rng.choice(alphabets.get(character, character)) for character in pattern)


def sample_case(rng: Sampler) -> str:
    return rng.choose_weighted({"upper": 5, "title": 4, "capitalize": 1.5})


def sample_value_kind(rng: Sampler) -> str:
    return rng.choose_weighted({"phrase": 4, "amount": 2, "code": 2, "symbol": 2})
