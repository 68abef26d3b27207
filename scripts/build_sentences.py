"""Writes the texts that `words` is trained on: python scripts/build_sentences.py COMMON_VOICE_DATA OUTPUT_DIRECTORY

COMMON_VOICE_DATA is `server/data` of github.com/common-voice/common-voice, whose sentences are CC0. Needs `faker`.
The output is `sentences.txt`, with names and addresses among the sentences, and `frequent-words.txt`.
"""

import random
import re
import sys
from collections import Counter
from pathlib import Path

from faker import Faker

SENTENCE_COUNTS = {"en": 190_000, "fr": 12_000, "de": 12_000, "es": 8_000, "it": 5_000, "pt": 8_000, "nl": 4_000}
SENTENCE_COUNTS |= {"sv-SE": 3_000, "da": 3_000, "fi": 1_500, "ca": 1_500}
RECORD_COUNTS = {"en_US": 18_000, "en_GB": 5_000, "en_IN": 4_000, "en_AU": 2_000, "id_ID": 4_000, "de_DE": 3_000}
RECORD_COUNTS |= {"fr_FR": 3_000, "es_ES": 2_500, "it_IT": 1_500, "pt_BR": 2_000, "nl_NL": 1_500, "sv_SE": 1_000}
RECORD_KINDS = ["name"] * 4 + ["address"] * 4 + ["company"] * 3 + ["job", "email", "url", "phone_number", "iban"]


def main() -> None:
    data_directory, output_directory = map(Path, sys.argv[1:])
    rng, lines = random.Random(0), []
    word_counts: Counter[str] = Counter()
    for language, count in SENTENCE_COUNTS.items():
        paths = sorted(data_directory.glob(f"{language}/*.txt"))
        paths = [path for path in paths if path.name.startswith(("wiki", "sentence-collector"))]
        sentences = sorted({line.strip() for path in paths for line in path.read_text("utf-8").splitlines()} - {""})
        lines += rng.sample(sentences, min(count, len(sentences)))
        if language == "en":
            word_counts.update(re.findall(r"\b[a-z]+\b", " ".join(sentences).lower()))
    Faker.seed(0)
    for locale, count in RECORD_COUNTS.items():
        faker = Faker(locale)
        lines += [getattr(faker, rng.choice(RECORD_KINDS))().replace("\n", ", ") for _ in range(count)]
    rng.shuffle(lines)
    (output_directory / "sentences.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    rows = (f"{word}\t{round(count**0.7)}\n" for word, count in sorted(word_counts.items()))
    (output_directory / "frequent-words.txt").write_text("".join(rows), "utf-8")


if __name__ == "__main__":
    main()
