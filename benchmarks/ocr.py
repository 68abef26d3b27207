"""The figures of docs/ocr.md. Each command prints one JSON line for each measurement.

  python benchmarks/ocr.py clean FILE.pdf... [--pages 3]     character error on born-digital pages, scanned at 300 dpi
  python benchmarks/ocr.py mixed LINE_DIRECTORY              character error on pages of print and handwritten lines
  python benchmarks/ocr.py photos IMAGE...                   words reported in photographs that have no text
  python benchmarks/ocr.py rotation SPLIT_DIRECTORY          word F1 on rotated and skewed copies of labelled pages
  python benchmarks/ocr.py fields SPLIT_DIRECTORY            dates and totals, against the directory's fields.json
  python benchmarks/ocr.py scaling IMAGE...                  time and peak memory on PDFs of 50 and 500 pages
  python benchmarks/ocr.py startup IMAGE                     the whole command on one page, beside rapidocr's

SPLIT_DIRECTORY has labels.txt in PaddleOCR's format, and LINE_DIRECTORY has gt.txt: a path, a tab and the text.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections import Counter
from decimal import Decimal
from importlib.resources import files
from itertools import batched, cycle, islice
from pathlib import Path

import numpy as np
import pikepdf
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

import grcnn
from grcnn.io.pdf import count_pages, read_layout, render_page
from grcnn.ocr.sources import iter_pages

RECEIPT_FIELDS = Path(__file__).parents[1] / "examples/fields/receipt.toml"
TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")
MIN_CHARACTER_COUNT = 1000
SPECIAL_CHARACTER = re.compile(r"[\u00c0-\u024f#$%&*+/<=>@_~\u00a3\u00a7\u00a9\u00ae\u00b0\u20ac]")
PRINTED_LINE = "Please copy the next sentence in your own handwriting:"


def report(**metrics):
    rounded = {name: round(value, 4) if isinstance(value, float) else value for name, value in metrics.items()}
    print(json.dumps(rounded), flush=True)


def normalize_text(words):
    return unicodedata.normalize("NFKC", " ".join(words)).translate(TYPOGRAPHY)


def iter_reference_pages(path):
    """Pages with little text, dot leaders or unmapped glyphs have no usable reference, and are skipped."""
    for page_index in np.random.default_rng(0).permutation(count_pages(path)).tolist():
        layout = read_layout(path, page_index)
        text = normalize_text(word.text for word in layout.words)
        if len(text) >= MIN_CHARACTER_COUNT and not re.search("\ufffd|(\\. ?){6}", text):
            yield render_page(path, page_index, layout.size), text


def count_special_words(text):
    """The words that have an accent or a symbol, without the punctuation around them."""
    words = (word.strip(".,:;!?()'\"") for word in text.split())
    return Counter(word for word in words if SPECIAL_CHARACTER.search(word))


def report_clean_counts(name, counts):
    report(
        file=name,
        **{key: counts[key] for key in ("pages", "characters", "special_words")},
        cer=counts["errors"] / max(counts["characters"], 1),
        special_word_accuracy=counts["special_matches"] / max(counts["special_words"], 1),
    )


def measure_clean_pages(arguments):
    """The reference is the text layer in content order, so a wrong reading order counts as errors."""
    pipeline, totals = grcnn.load_ocr(), Counter()
    for path in arguments.paths:
        counts = Counter()
        for image, expected in islice(iter_reference_pages(path), arguments.pages):
            predicted = normalize_text(word.text for word in pipeline(image)[0].words)
            special_words = count_special_words(expected)
            counts.update(pages=1, characters=len(expected), errors=Levenshtein.distance(predicted, expected))
            counts.update(
                special_words=special_words.total(),
                special_matches=(special_words & count_special_words(predicted)).total(),
            )
        report_clean_counts(path.name, counts)
        totals += counts
    report_clean_counts("all", totals)


def draw_mixed_page(line_paths):
    """Each handwritten line is pasted under a printed one. Returns the page and the y range of each pasted line."""
    font = ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSerif.ttf"), 42)
    lines = [Image.open(path).convert("L") for path in line_paths]
    page, top, ranges = Image.new("L", (2480, 200 + sum(line.height + 150 for line in lines)), 255), 100, []
    for line in lines:
        ImageDraw.Draw(page).text((100, top), PRINTED_LINE, 0, font)
        page.paste(line, (100, top + 90))
        ranges.append((top + 90, top + 90 + line.height))
        top += line.height + 150
    return page, ranges


def measure_mixed_pages(arguments):
    """Spaces around punctuation are ignored, because IAM's labels are tokenized."""
    pipeline, (directory,), counts = grcnn.load_ocr(), arguments.paths, Counter()
    rows = [line.split("\t") for line in (directory / "gt.txt").read_text().splitlines()][: arguments.limit]
    for page_rows in batched(rows, 10, strict=False):
        image, ranges = draw_mixed_page([directory / name for name, _ in page_rows])
        (page,) = pipeline(image)
        counts["printed"] += page.text.count(PRINTED_LINE)
        for (top, bottom), (_, label) in zip(ranges, page_rows, strict=True):
            words = [word for word in page.words if top <= np.mean(word.polygon, 0)[1] < bottom]
            texts = " ".join(word.text for word in words), label
            predicted, expected = (re.sub(r" *([^\w ]) *", r"\1", text) for text in texts)
            counts.update(errors=Levenshtein.distance(predicted, expected), length=len(expected), missing=not words)
    report(
        lines=len(rows),
        handwriting_cer=counts["errors"] / counts["length"],
        missing_lines=int(counts["missing"]),
        print_accuracy=counts["printed"] / len(rows),
    )


def measure_photos(arguments):
    texts = {page.input: page.text for page in grcnn.load_ocr()(arguments.paths)}
    report(photos=len(texts), with_words={Path(name).name: text for name, text in texts.items() if text})


def measure_rotation(arguments):
    """Bag-of-words F1, without regard to case."""
    pipeline, (directory,) = grcnn.load_ocr(), arguments.paths
    rows = [line.split("\t") for line in (directory / "labels.txt").read_text().splitlines()][: arguments.limit]
    for degrees in (0, 90, 180, 270, -10, 5, 10):
        match_count = word_count = 0
        for name, label in rows:
            image = Image.open(directory / name).convert("RGB")
            (page,) = pipeline(image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white"))
            texts = [region["transcription"] for region in json.loads(label) if region["transcription"] != "###"]
            predicted, expected = Counter(page.text.upper().split()), Counter(" ".join(texts).upper().split())
            match_count += (predicted & expected).total()
            word_count += predicted.total() + expected.total()
        report(degrees=degrees, pages=len(rows), f1=2 * match_count / word_count)


def is_field_correct(name, text, expected):
    if name == "total":
        values = [Decimal(re.sub(r"[^\d.]", "", item).strip(".") or "NaN") for item in (text, expected)]
        return values[0] == values[1]
    return re.sub(r"\s", "", text).upper() == re.sub(r"\s", "", expected).upper()


def measure_fields(arguments):
    """A field whose label is empty is left out. `ece` is that of the best reading, accepted or not, in 10 bins."""
    pipeline, (directory,) = grcnn.load_ocr(), arguments.paths
    options, outcomes = pipeline.create_options(fields=RECEIPT_FIELDS), {"date": [], "total": []}
    for image, labels in json.loads((directory / "fields.json").read_text()).items():
        page = pipeline.read_page(next(iter_pages(directory / image)), options)
        for name, result in page.fields.items():
            if expected := labels.get(name):
                is_correct = is_field_correct(name, result.text or "", expected)
                outcomes[name].append((result.confidence, is_correct, not result.rejected))
    for name, rows in outcomes.items():
        confidences, is_correct, is_accepted = map(np.array, zip(*rows, strict=True))
        gaps = np.bincount((10 * confidences).astype(int).clip(0, 9), confidences - is_correct)
        report(
            field=name,
            receipts=len(rows),
            correct=np.mean(is_correct & is_accepted),
            wrong=np.mean(~is_correct & is_accepted),
            rejected=np.mean(~is_accepted),
            ece=np.abs(gaps).sum() / len(rows),
        )


def run_command(*command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed with wait status {status}")
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss // 1024}


def measure_scaling(arguments):
    """The images repeat in turn, each page with its own copy, and the output is a searchable PDF."""
    with tempfile.TemporaryDirectory() as directory:
        path, page_paths = Path(directory, "scan.pdf"), []
        for index, image_path in enumerate(arguments.paths):
            page_paths.append(Path(directory, f"{index}.pdf"))
            Image.open(image_path).convert("RGB").save(page_paths[-1], resolution=150)
        for page_count in (50, 500):
            with pikepdf.new() as document:
                for page_path in islice(cycle(page_paths), page_count):
                    document.add_pages_from(pikepdf.open(page_path))
                document.save(path)
            output_path = Path(directory, "searchable.pdf")
            report(pages=page_count, **run_command(sys.executable, "-m", "grcnn", "ocr", path, "--out", output_path))


def measure_startup(arguments):
    """The fastest of three runs each."""
    (image,) = arguments.paths
    models = ("--detector", arguments.models[0], "--recognizer", arguments.models[1]) if arguments.models else ()
    commands = {
        "grcnn": (sys.executable, "-m", "grcnn", "ocr", image, *models),
        "rapidocr": (Path(sys.executable).with_name("rapidocr"), "--img_path", image),
    }
    for engine, command in commands.items():
        report(engine=engine, **min((run_command(*command) for _ in range(3)), key=lambda run: run["seconds"]))


MEASUREMENTS = {
    "clean": measure_clean_pages,
    "mixed": measure_mixed_pages,
    "photos": measure_photos,
    "rotation": measure_rotation,
    "fields": measure_fields,
    "scaling": measure_scaling,
    "startup": measure_startup,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--pages", type=int, default=3, help="clean: the number of pages from each file")
    parser.add_argument("--limit", type=int, help="rotation, mixed: the maximum number of pages or lines")
    parser.add_argument("--models", nargs=2, metavar=("DETECTOR", "RECOGNIZER"), help="startup: other models")
    arguments = parser.parse_args()
    MEASUREMENTS[arguments.measurement](arguments)
