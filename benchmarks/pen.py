"""Section IX of LeCun et al. (1998) on UNIPEN words, with disjoint writers. unipen_data.py writes --data.

python benchmarks/pen.py --data DIRECTORY --out runs/pen CONDITION...
python benchmarks/pen.py --data DIRECTORY --out runs/pen --model MODEL [--split val]
"""

import argparse
import json
import random
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from rapidfuzz.distance import Levenshtein
from unipen_data import HEIGHT, load_split

import grcnn
from grcnn.io.strokes.types import Strokes
from grcnn.read.generator.handwriting.glyph_sources import load_spline_glyphs
from grcnn.transforms import amap

ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
ABLATION_WORD_COUNT = 25_000
ABLATION = {"epochs": 2, "batch_size": 64, "variation": 0}
CONDITIONS = {
    "sdnn": ABLATION,
    "sdnn-unnormalized": ABLATION,
    "segmenter-characters": ABLATION | {"reader": "segmenter"},
    "segmenter-characters-words": ABLATION | {"reader": "segmenter", "epochs": 1},
    "full": {"epochs": 3, "batch_size": 48, "variation": 0, "lr": 0.008},
}


def position_in_word_frame(strokes, label, rng):
    """Return an isolated character at the size and height that it has in a random word of height 1, centered on 0."""
    extents = [load_spline_glyphs().get_vertical_extent(c) for c in label + "".join(rng.choices(ALPHABET[26:], k=4))]
    (top, bottom), word_top, word_bottom = extents[0], min(min(extents)), max(bottom for _, bottom in extents)
    points = strokes.points.copy()
    points[:, :2] *= (bottom - top) * rng.uniform(0.8, 1.2) / HEIGHT
    points[:, 1] += top + rng.uniform(-0.08, 0.08) - (word_top + word_bottom) / 2
    points[:, :2] /= word_bottom - word_top
    return Strokes(points, strokes.name)


def disable_normalization(stack, *, keep_scale):
    stack.enter_context(patch.object(amap, "remove_skew_and_curvature", lambda points: points))
    if keep_scale:
        stack.enter_context(patch.object(amap, "scale_points", lambda points, size: points * (size, size, 1)))


def train_condition(name, options):
    rng, settings, patches = random.Random(0), CONDITIONS[name] | {"alphabet": ALPHABET, "validation": 0}, ExitStack()
    if name == "segmenter-characters":
        characters = load_split(options.data / "characters.npz")
        data = {"train": [(position_in_word_frame(strokes, label, rng), label) for strokes, label in characters]}
        disable_normalization(patches, keep_scale=True)
    elif name == "full":
        data = {"train": load_split(options.data / "train.npz")}
    else:
        data = {"train": rng.sample(load_split(options.data / "train.npz"), ABLATION_WORD_COUNT)}
    if options.limit:
        data = {split: samples[: options.limit] for split, samples in data.items()}
    source = {"segmenter-characters-words": options.out / "segmenter-characters", "full": options.source}.get(name)
    with patches:
        return grcnn.train("pen", data, options.out / name, init_from=source, settings=settings, device=options.device)


def score_model(model, options):
    """Return word and character error rates, ignoring case. The best text counts even if it is rejected."""
    words, labels = zip(*load_split(options.data / f"{options.split}.npz")[: options.limit], strict=True)
    labels, recognizer = [label.lower() for label in labels], grcnn.load(model, device=options.device)
    lexicon = (options.data / "lexicon.txt").read_text("utf-8").split()

    def recognize_words(**constraints):
        return [(reading.text or "").lower() for reading in recognizer.stream(list(words), **constraints)]

    metrics = {"words": len(labels)}
    for name, texts in (("free", recognize_words()), ("lexicon", recognize_words(lexicon=lexicon))):
        distances = list(map(Levenshtein.distance, labels, texts, strict=True))
        metrics[f"{name}_wer"] = sum(map(bool, distances)) / len(labels)
        metrics[f"{name}_cer"] = sum(distances) / sum(map(len, labels))
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", choices=list(CONDITIONS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", help="a trained model to score")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--source", default="pen-words", help="the model that `full` starts from")
    parser.add_argument("--limit", type=int, help="samples of each split, for a smoke test")
    parser.add_argument("--device")
    options = parser.parse_args()
    if options.model:
        print(options.model, score_model(options.model, options))
    for name in options.conditions:
        if not (result_path := options.out / f"{name}.json").exists():
            with ExitStack() as patches:
                if name == "sdnn-unnormalized":
                    disable_normalization(patches, keep_scale=False)
                result_path.write_text(json.dumps(score_model(train_condition(name, options), options)))
        print(name, result_path.read_text(), flush=True)


if __name__ == "__main__":
    main()
