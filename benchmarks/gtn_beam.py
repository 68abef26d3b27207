"""Lexicon beam decoding beside flashlight-text: time a word, and agreement with exact search.

python benchmarks/gtn_beam.py --lexicon synth90k/lexicon.txt [--frames frames.npy]

`--frames` holds a recognizer's log probabilities as [words, frames, 37]: the blank, 0-9, then a-z.
Without it they are simulated.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from flashlight.lib.text import decoder as flashlight
from scipy.special import log_softmax

from grcnn import gtn

SYMBOLS = gtn.Symbols("0123456789abcdefghijklmnopqrstuvwxyz", first=1)
FRAMES, LABELS = 26, 37


def simulate_frames(word: str, error_count: int, rng: np.random.Generator) -> np.ndarray:
    """A CTC recognizer's output: spikes on a floor of blanks, with letters that are faint or mistaken."""
    logits = rng.normal(size=(FRAMES, LABELS)) * 1.5
    peaks = np.zeros(FRAMES, int)
    positions = ((np.arange(len(word)) + 0.5) * FRAMES / len(word)).astype(int)
    peaks[positions] = SYMBOLS.encode(word)
    peaks[rng.choice(positions, error_count)] = rng.integers(1, LABELS, error_count)
    clarity = rng.uniform(7, 14)
    logits[np.arange(FRAMES), peaks] += clarity
    for position in positions:
        logits[position, 0] += clarity / 3
        if rng.random() < 0.15:
            logits[position, peaks[position]] -= rng.uniform(0, 5)
            logits[position, rng.integers(LABELS)] += clarity - rng.uniform(0, 3)
    return log_softmax(logits, axis=1)


def create_flashlight_factory(words: list[str]) -> Callable[[int, float, int], Callable[[np.ndarray], str]]:
    """Flashlight reads sentences, so each word ends in a separator that only an added last frame allows."""
    separator = LABELS
    trie = flashlight.Trie(LABELS + 1, separator)
    for number, word in enumerate(words):
        trie.insert([*SYMBOLS.encode(word), separator], number, 0.0)
    trie.smear(flashlight.SmearingMode.MAX)

    def create_decoder(size: int, threshold: float, labels: int) -> Callable[[np.ndarray], str]:
        options = flashlight.LexiconDecoderOptions(
            size, labels, threshold, 0.0, 0.0, -np.inf, 0.0, False, flashlight.CriterionType.CTC
        )
        decoder = flashlight.LexiconDecoder(options, trie, flashlight.ZeroLM(), separator, 0, -1, [], False)

        def read(scores: np.ndarray) -> str:
            padded = np.full((len(scores) + 1, LABELS + 1), -1e4, np.float32)
            padded[:-1, :-1], padded[-1, -1] = scores, 0.0
            decoder.decode_begin()
            decoder.decode_step(padded.ctypes.data, *padded.shape)
            decoder.decode_end()
            word_indices = decoder.get_best_hypothesis(0).words
            return "".join(words[number] for number in word_indices if number >= 0)

        return read

    return create_decoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lexicon", required=True)
    parser.add_argument("--frames")
    parser.add_argument("--count", type=int, default=1000, help="how many words to simulate")
    parser.add_argument("--wrong", type=int, default=0, help="letters to replace outright in each word")
    parser.add_argument("--sizes", type=int, nargs="+", default=[5, 10, 15, 25, 50, 200])
    parser.add_argument("--thresholds", type=float, nargs="+", default=[5, 6, 7, 8, 10, 15])
    options = parser.parse_args()
    words, rng = list(gtn.read_words(options.lexicon)), np.random.default_rng(0)
    if options.frames:
        inputs = list(np.load(options.frames))
    else:
        inputs = [
            simulate_frames(word, options.wrong, rng)
            for word in rng.choice([w for w in words if len(w) <= 13], options.count)
        ]
    grammar = gtn.ctc(gtn.lexicon(words, SYMBOLS))

    def build_lattice(scores: np.ndarray) -> gtn.Graph:
        return gtn.compose(gtn.chain(-scores), grammar)

    def measure_decoder(read: Callable[[np.ndarray], str]) -> tuple[list[str], float]:
        read(inputs[0])
        start = time.perf_counter()
        return [read(scores) for scores in inputs], 1000 * (time.perf_counter() - start) / len(inputs)

    exact, cost = measure_decoder(lambda scores: gtn.viterbi(build_lattice(scores)).text)
    print(f"{len(words):,} words, {len(inputs):,} inputs; exact search takes {cost:.1f} ms")

    def decode_with_gtn(scores: np.ndarray, size: int, threshold: float) -> str:
        return gtn.viterbi(build_lattice(scores), beam=threshold, max_active=size).text

    decoders: dict[str, Callable[[np.ndarray], str]] = {
        "no lexicon": lambda s: SYMBOLS.decode(x for x, _ in itertools.groupby(s.argmax(1).tolist()) if x),
        "gtn decode, with confidence": lambda scores: gtn.decode(build_lattice(scores))[0].text,
    }
    create_decoder = create_flashlight_factory(words)
    for size, threshold in itertools.product(options.sizes, options.thresholds):
        decoders[f"gtn, {size} states within {threshold}"] = partial(decode_with_gtn, size=size, threshold=threshold)
        for labels in (10, 20, LABELS + 1):
            decoders[f"flashlight, {size} states within {threshold}, {labels} labels"] = create_decoder(
                size, threshold, labels
            )
    results = []
    for name, read in decoders.items():
        predictions, cost = measure_decoder(read)
        results.append((cost, np.mean(np.array(predictions) == exact), name))
        print(f"{name:50} {cost:6.3f} ms  {results[-1][1]:.1%} agree", flush=True)
    for level, side in itertools.product((0.95, 0.98, 0.995, 1.0), ("gtn,", "flashlight,")):
        if good := [row for row in results if row[1] >= level and row[2].startswith(side)]:
            cost, agreement, name = min(good)
            print(f"Fastest at {level:.1%} or more: {name}: {cost:.3f} ms, {agreement:.1%}")


if __name__ == "__main__":
    main()
