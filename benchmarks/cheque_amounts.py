"""Fine-tunes a recognizer on ORAND-CAR, selects its threshold by cross-validation, and scores the test split.

python benchmarks/cheque_amounts.py --data orand --hands mnist pendigits --out runs/orand
"""

import argparse
from pathlib import Path

import numpy as np

import grcnn
from grcnn.engine.metrics import compute_rejection_metrics
from grcnn.read.metrics import normalize_text

MAX_ERROR, FOLD_COUNT = 0.01, 3
SETTINGS = {"batch_size": 32, "lr": 0.005, "generated": 100, "printed_share": 0, "rubbish_share": 0.02, "validation": 0}
# Model-labelled digits for the lines of gt.txt, from 0, whose labels plainly differ from their images.
CORRECTIONS = {
    131: 89800, 186: 7393, 221: 47604, 260: 30800, 315: 1568, 371: 22107, 515: 157946, 518: 32712, 614: 17146,
    649: 39300, 663: 1119, 665: 671, 731: 40000, 811: 13543, 821: 3411233, 823: 19620, 837: 4759, 873: 15775,
    883: 110820, 914: 28304, 932: 97060, 1009: 5965, 1011: 15371, 1013: 109, 1038: 198, 1044: 1895, 1055: 11574,
}  # fmt: skip


def fine_tune_recognizer(name, samples, options):
    """Return the run directory, training it unless it has a model."""
    run = options.out / name
    if not (run / "model").exists():
        label_list = options.out / f"{name}.txt"
        label_list.write_text("".join(f"{path}\t{label}\n" for path, label in samples), "utf-8")
        settings = SETTINGS | {"epochs": options.epochs, "hands": options.hands}
        grcnn.train("sdnn", [label_list, "generated"], run, init_from=options.source, settings=settings)
    return run


def predict_digits(run, paths):
    """Return the digits, and confidences that are -1 where no threshold would accept. Pesos have no cents."""
    readings = grcnn.load(run)(list(paths), decimals=0, min_confidence=0)
    confidences = [-1 if reading.rejected else reading.confidence for reading in readings]
    return np.array([normalize_text(reading.text or "", "paper") for reading in readings]), np.array(confidences)


def print_metrics(name, confidences, is_correct, threshold):
    metrics = compute_rejection_metrics(confidences, is_correct, None, threshold)
    print(f"{name}: accuracy {is_correct.mean():.4f},", ", ".join(f"{key} {metrics[key]:.4f}" for key in metrics))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--hands", nargs="*", default=[], help="data sets of digits, for the generated samples")
    parser.add_argument("--source", default="amounts")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    names, original = np.loadtxt(options.data / "gt.txt", object, delimiter="\t", unpack=True)
    paths = np.array([str((options.data / name).resolve()) for name in names], object)
    corrected = np.array([str(CORRECTIONS.get(index, label)) for index, label in enumerate(original)], object)
    samples, is_test = np.column_stack([paths, corrected]), np.arange(len(paths)) % 5 == 0

    # Each sample is predicted by a model that did not train on it. The test split is the last fold.
    folds = np.where(is_test, FOLD_COUNT, np.arange(len(paths)) % FOLD_COUNT)
    digits, confidences = np.empty(len(paths), object), np.empty(len(paths))
    for fold in range(FOLD_COUNT + 1):
        name, is_held_out = "final" if fold == FOLD_COUNT else f"fold{fold}", folds == fold
        run = fine_tune_recognizer(name, samples[~is_test & ~is_held_out], options)
        digits[is_held_out], confidences[is_held_out] = predict_digits(run, paths[is_held_out])

    for name, labels in (("original", original), ("corrected", corrected)):
        is_correct = digits == labels
        threshold = compute_rejection_metrics(confidences[~is_test], is_correct[~is_test], MAX_ERROR)["min_confidence"]
        print(f"Threshold from the {name} labels")
        print_metrics("  cross-validation", confidences[~is_test], is_correct[~is_test], threshold)
        for test_name, test_labels in (("original", original), ("corrected", corrected)):
            print_metrics(f"  test, {test_name}", confidences[is_test], (digits == test_labels)[is_test], threshold)


if __name__ == "__main__":
    main()
