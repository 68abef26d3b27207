"""Fits a recognizer's decoding to validation data, and stores it in the model's `config.json`.

    python scripts/calibrate.py RUN --data VALIDATION... [--texts LINES.txt]

With `--texts`, it builds the character language model and selects its weights by character error. It then fits the
Platt scaling of the confidence. The network's weights are not changed.
"""

import argparse
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein
from scipy.optimize import minimize

import grcnn
from grcnn.datasets.samples import Samples
from grcnn.datasets.text_layouts import read_text_source
from grcnn.models.model_config import CONFIG_FILE, Calibration, LanguageModel, ModelConfig
from grcnn.models.paths import resolve_checkpoint_directory
from grcnn.read.decoding.char_ngram import count_ngrams, encode_ngrams
from grcnn.read.decoding.rejection import compute_calibration_features
from grcnn.read.metrics import normalize_text
from grcnn.read.predictor import TextPredictor
from grcnn.read.typography import fold_typography
from grcnn.runtime.predictor import Runner
from grcnn.utils.atomic import encode_json

NORMALIZERS: dict[str, Callable[[str], str]] = {
    "data": str,
    "caseless_data": str.casefold,
    "alphanumeric_data": lambda text: normalize_text(text, "paper"),
    "tokenized_data": lambda text: re.sub(r" *([^\w ]) *", r"\1", text),
}
type Dataset = tuple[Samples, Callable[[str], str]]


class CachingRunner:
    """Runs the network once for each distinct input, so that trying decoding settings is cheap."""

    def __init__(self, runner: Runner) -> None:
        self.network_config, self.run_part, self._runner = runner.network_config, runner.run_part, runner
        self.warm_up = runner.warm_up
        self._outputs: dict[bytes, np.ndarray] = {}

    def run_batch(self, inputs: np.ndarray) -> np.ndarray:
        keys = [hashlib.sha256(line.tobytes()).digest() for line in inputs]
        if missing := [index for index, key in enumerate(keys) if key not in self._outputs]:
            outputs = self._runner.run_batch(inputs[missing])
            self._outputs |= {keys[index]: output for index, output in zip(missing, outputs, strict=True)}
        return np.stack([self._outputs[key] for key in keys])


def predict_datasets(config: ModelConfig, runner: CachingRunner, datasets: Sequence[Dataset]) -> list[tuple]:
    """Return each sample's `Reading`, its edit distance from the label, and the label's length."""
    predictor = TextPredictor(config, None, runner)
    return [
        (reading, Levenshtein.distance(normalize(reading.text or ""), normalize(label)), len(normalize(label)))
        for samples, normalize in datasets
        for reading, label in zip(predictor(samples.images), samples.labels, strict=True)
    ]


def fit_calibration(predictions: Sequence[tuple]) -> Calibration:
    """Fit a logistic regression of correctness on the uncalibrated confidences."""
    kept = [(reading, not distance) for reading, distance, _ in predictions if reading.confidence > 1e-4]
    features = np.array([(*compute_calibration_features(item.confidence, len(item.text)), 1) for item, _ in kept])
    signs = np.where([is_correct for _, is_correct in kept], 1, -1)
    identity = np.array([1.0, 0.0, 0.0])

    def compute_loss(weights: np.ndarray) -> float:
        """A Gaussian prior keeps the fit near the identity when there are few errors."""
        return np.logaddexp(0, -signs * (features @ weights)).sum() + 2 * np.square(weights - identity).sum()

    fit = minimize(compute_loss, identity)
    slope, length_slope, intercept = fit.x.round(3).tolist()
    return Calibration(slope=slope, length_slope=length_slope, intercept=intercept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--texts", type=Path, help="a UTF-8 file with a text on each line")
    parser.add_argument("--data", nargs="+", default=[], help="data sets that are scored by exact match")
    parser.add_argument("--caseless-data", nargs="+", default=[], help="data sets whose labels ignore case")
    parser.add_argument("--alphanumeric-data", nargs="+", default=[], help="data sets with letters and digits only")
    parser.add_argument("--tokenized-data", nargs="+", default=[], help="data sets with spaces around punctuation")
    parser.add_argument("--order", type=int, default=6, help="of the language model")
    parser.add_argument("--ngram-count", type=int, default=450_000)
    parser.add_argument("--min-label-ratio", type=float, default=0.01, help="see `LanguageModel`")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.7, 1.0, 1.5])
    parser.add_argument("--bonuses", type=float, nargs="+", default=[2.5, 3.5])
    options = parser.parse_args()
    original = grcnn.load(options.run)
    config, runner = replace(original.config, calibration=None), CachingRunner(original.runner)
    datasets = [
        (sum(read_text_source(path, pen=config.takes_strokes).values(), Samples()), normalize)
        for name, normalize in NORMALIZERS.items()
        for path in getattr(options, name)
    ]
    configs = [config]
    if options.texts:
        ngrams = encode_ngrams(
            count_ngrams(
                Counter(fold_typography(options.texts.read_text("utf-8")).splitlines()),
                options.order,
                options.ngram_count,
            )
        )
        models = (
            LanguageModel(ngrams=ngrams, scale=a, character_bonus=b, min_label_ratio=options.min_label_ratio)
            for a, b in product(options.scales, options.bonuses)
        )
        configs = [replace(config, language_model=model, spelling={}) for model in models]
    trials = []
    for config in configs:
        predictions = predict_datasets(config, runner, datasets)
        distances, lengths = np.array([item[1:] for item in predictions]).T
        trials.append((distances.sum() / lengths.sum(), config, predictions))
        model = config.language_model
        print(
            f"accuracy {np.mean(distances == 0):.2%}, CER {trials[-1][0]:.2%}",
            f"with scale {model.scale}, bonus {model.character_bonus}" if model else "",
        )
    _, config, predictions = min(trials, key=lambda trial: trial[0])
    config = replace(config, calibration=fit_calibration(predictions))
    print(config.calibration)
    (resolve_checkpoint_directory(options.run) / CONFIG_FILE).write_bytes(encode_json(config))


if __name__ == "__main__":
    main()
