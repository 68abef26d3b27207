"""The word lists, and the alphabet that follows from them."""

import math
import string
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from grcnn.errors import InputError, UsageError
from grcnn.gtn import GraphError, read_words
from grcnn.gtn.symbols import normalize_nfc
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings

SYSTEM_WORDS = Path("/usr/share/dict/words")
PUNCTUATION = "!\"#$%&'()*+,-./:;?@"


def read_word_lists(settings: GeneratorSettings) -> dict[str, float]:
    """Words with their sampling weights. Each list has the same total, however long it is."""
    paths = [Path(name).expanduser() for name in settings.word_lists]
    if not paths and SYSTEM_WORDS.is_file():
        paths = [SYSTEM_WORDS]
    if not paths and not settings.alphabet:
        raise UsageError(
            f"there is no {SYSTEM_WORDS}; set `word_lists` to a file with a word a line, or set `alphabet`"
        )
    word_weights: dict[str, float] = defaultdict(float)
    for path in paths:
        try:
            weights = {word: math.exp(-penalty) for word, penalty in read_words(path).items()}
        except GraphError as error:
            raise InputError(str(error)) from error
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; check `word_lists`") from error
        total = sum(weights.values())
        for word, weight in weights.items():
            word_weights[" ".join(word.split())] += weight / total
    return word_weights


def get_companion_characters(characters: Iterable[str]) -> set[str]:
    """The characters that accompany `characters`: their other case, digits, punctuation and the space."""
    cases = "".join(normalize_nfc(character.upper()) + normalize_nfc(character.lower()) for character in characters)
    return set(cases + string.digits + PUNCTUATION + " ")


class Vocabulary:
    """Words by length, each in a spelling that the alphabet holds."""

    def __init__(self, word_weights: dict[str, float], alphabet: frozenset[str], longest: int) -> None:
        by_length: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.skipped_count = 0
        for word, weight in word_weights.items():
            if not alphabet.issuperset(word):
                word = next(filter(alphabet.issuperset, (normalize_nfc(word.lower()), normalize_nfc(word.upper()))), "")
            if 0 < len(word) <= longest:
                by_length[len(word)][word] += weight
            else:
                self.skipped_count += 1
        self.lengths = sorted(by_length)
        self._words = {length: (list(words), list(accumulate(words.values()))) for length, words in by_length.items()}
        self._near = [self._weigh_nearby_lengths(length) for length in range(longest + 1)] if by_length else []

    def _weigh_nearby_lengths(self, target_length: int) -> tuple[list[int], list[float]]:
        """Downweight a length with few words in favor of its neighbors, so that those words are not oversampled."""
        weights = [self._words[n][1][-1] ** 0.5 * math.exp(-2.0 * abs(n - target_length)) for n in self.lengths]
        return self.lengths, list(accumulate(weights))

    def sample_word(self, rng: Rng, length: int) -> str:
        """A word of about `length` characters."""
        near = self._near[min(max(length, 1), len(self._near) - 1)]
        return rng.weighted_choice(*self._words[rng.weighted_choice(*near)])
