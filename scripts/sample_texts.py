"""Prints lines of document text for a character language model: python scripts/sample_texts.py CORPUS LINE_COUNT"""

import sys
from pathlib import Path

from recognizer_data import ALPHABET

from grcnn.read.generator import GeneratorSettings
from grcnn.read.generator.documents.texts import DocumentTexts
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.vocabulary import Vocabulary, read_word_lists
from grcnn.read.typography import fold_typography

corpus, line_count = Path(sys.argv[1]), int(sys.argv[2])
settings = GeneratorSettings(word_lists=(str(corpus / "fonts/words.txt"), str(corpus / "frequent-words.txt")))
texts = DocumentTexts([str(corpus / "sentences.txt")], Vocabulary(read_word_lists(settings), frozenset(ALPHABET), 32))
rng = Rng("texts", 1.0)
for _ in range(line_count):
    line = fold_typography(" ".join(texts.sample_tokens(rng, round(rng.log_uniform(1, 80)), 0.6)))
    if set(line) <= set(ALPHABET):
        print(line)
