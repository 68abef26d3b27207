"""Converts UNIPEN's train_r01_v07 release into the writer-disjoint splits that benchmarks/pen.py reads.

python benchmarks/unipen_data.py --unipen DIRECTORY --words WORD_LIST --out DIRECTORY
"""

import argparse
import random
import re
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from grcnn.errors import InputError
from grcnn.io.strokes.types import Strokes, compute_reference_height
from grcnn.io.strokes.unipen import parse_unipen

LEXICON_SIZE = 25_000
MAX_SCORED_WORDS_PER_WRITER = 60
HEIGHT, MIN_STEP = 100, 5  # stored coordinates are integers, in ink this high, and at least this far apart


def read_category(root, category, label_pattern):
    """Return the (points, label) pairs of each writer."""
    by_writer = defaultdict(list)
    for path in sorted(path for path in (root / "data" / category).rglob("*") if path.is_file()):
        try:
            text = re.sub(
                r"(?m)^\.INCLUDE\s+(\S+)",
                lambda match: (root / "include" / match[1]).read_text("latin-1"),
                path.read_text("latin-1"),
            )
            samples = list(parse_unipen(text.encode(), path.name))
        except (InputError, FileNotFoundError) as error:
            print(f"Skipping {path}: {error}")
            continue
        writer = (re.findall(r"(?m)^\.WRITER_ID[ \t]+(\S+)", text) or [path.parent.name])[-1].lower()
        by_writer[writer] += [
            (quantize_points(strokes.points), label)
            for strokes, label in samples
            if len(strokes.points) > 2 and re.fullmatch(label_pattern, label or "")
        ]
    return by_writer


def quantize_points(points):
    """Scale to HEIGHT, and keep each stroke's ends and a point for each MIN_STEP of its length."""
    xy = (points[:, :2] - points[:, :2].min(0)) * HEIGHT / compute_reference_height(points[:, :2])
    steps = np.hypot(*np.diff(xy, axis=0, prepend=xy[:1]).T).cumsum() // MIN_STEP
    is_start = points[:, 2] == 0
    keep = is_start | np.append(is_start[1:], True) | (np.diff(steps, prepend=0) > 0)
    return np.column_stack([xy.round(), points[:, 2]])[keep].astype(np.int16)


def choose_split(writer):
    return {0: "test", 1: "val"}.get(zlib.crc32(writer.encode()) % 12, "train")


def save_split(path, samples):
    points, labels = zip(*samples, strict=True)
    deltas = np.diff(np.concatenate(points), axis=0, prepend=np.int16(0)).T.copy()
    np.savez_compressed(path, deltas=deltas, lengths=list(map(len, points)), labels=labels)


def load_split(path):
    """Return (Strokes, label) pairs."""
    with np.load(path) as file:
        points = np.split(file["deltas"].cumsum(1).T.astype(float, order="C"), file["lengths"].cumsum()[:-1])
        pairs = enumerate(zip(points, file["labels"].tolist(), strict=True))
        return [(Strokes(word, f"{path.stem}#{index}"), label) for index, (word, label) in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--unipen", "--words", "--out"):
        parser.add_argument(name, type=Path, required=True)
    options, rng = parser.parse_args(), random.Random(0)
    splits, writer_counts = defaultdict(list), defaultdict(int)
    for writer, words in read_category(options.unipen, "6", "[A-Za-z]{2,}").items():
        split = choose_split(writer)
        splits[split] += words if split == "train" else rng.sample(words, min(len(words), MAX_SCORED_WORDS_PER_WRITER))
        writer_counts[split] += bool(words)
    for writer, characters in read_category(options.unipen, "3", "[A-Za-z]").items():
        if choose_split(writer) == "train":
            splits["characters"] += characters
            writer_counts["characters"] += bool(characters)
    options.out.mkdir(parents=True, exist_ok=True)
    for split, samples in splits.items():
        save_split(options.out / f"{split}.npz", samples)
        print(f"{split}: {len(samples):,} samples by {writer_counts[split]} writers")
    lexicon = {label.lower() for split in ("val", "test") for _, label in splits[split]}
    distractors = sorted(set(re.findall(r"(?m)^[a-z]{2,}(?=\s)", options.words.read_text("utf-8"))) - lexicon)
    lexicon.update(rng.sample(distractors, LEXICON_SIZE - len(lexicon)))
    (options.out / "lexicon.txt").write_text("\n".join(sorted(lexicon)) + "\n", "utf-8")


if __name__ == "__main__":
    main()
