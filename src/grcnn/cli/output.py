"""Printing results to stdout, as text or JSON."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from grcnn.io.images import ImageSource
from grcnn.runtime.predictor import Failure, Result
from grcnn.utils.text import escape_control_characters

_CLASS_COLUMNS = {name: f"{name}_by_class" for name in ("samples", "precision", "recall", "f1")}
_MAX_LINE_LENGTH = 100
_MAX_PRINTED_CLASSES = 20


def print_metrics(metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(metrics))
        return
    for name, value in metrics.items():
        if name == "confusion_matrix":
            _print_class_report(metrics)
        elif name in _CLASS_COLUMNS.values():
            continue
        elif isinstance(value, dict):
            print(
                name,
                *(f"  {escape_control_characters(label):<12} {fraction:.2%}" for label, fraction in value.items()),
                sep="\n",
            )
        elif name in ("samples", "min_confidence"):  # rounding the threshold could accept one more error
            print(f"{name:<18} {value:,}")
        else:
            print(f"{name:<18} {'none' if value is None else f'{value:.2%}'}")


def _print_class_report(metrics: dict[str, Any]) -> None:
    """Print the per-class metrics and the confusion matrix; of many classes, the worst and their commonest errors."""
    confusion, labels = metrics["confusion_matrix"], list(metrics["confusion_matrix"])
    names = {label: escape_control_characters(label) for label in labels}
    if is_truncated := len(labels) > _MAX_PRINTED_CLASSES:
        print(f"\nThe {_MAX_PRINTED_CLASSES} of {len(labels):,} classes with the lowest F1; --json has all.", end="")
        labels = sorted(labels, key=metrics["f1_by_class"].get)[:_MAX_PRINTED_CLASSES]
    width = max(5, *(len(names[label]) for label in labels))
    print(f"\n{'class':<{width}}", *(f"{heading:>9}" for heading in _CLASS_COLUMNS))
    for label in labels:
        count, *scores = (metrics[key][label] for key in _CLASS_COLUMNS.values())
        print(f"{names[label]:<{width}} {count:>9,}", *(f"{score:>9.2%}" for score in scores))
    if is_truncated:
        errors = Counter(
            {(true, other): n for true, row in confusion.items() for other, n in row.items() if true != other}
        )
        print("\nThe commonest errors (true -> predicted):")
        for (true, predicted), count in errors.most_common(_MAX_PRINTED_CLASSES):
            print(f"{count:>7,}  {names[true]} -> {names[predicted]}")
        return
    _print_confusion_matrix(confusion, list(names.values()), width)


def _print_confusion_matrix(confusion: dict[str, dict[str, int]], names: list[str], name_width: int) -> None:
    """If the class names do not fit in one line, the rows are numbered, and the numbers head the columns."""
    row_names = headings = names
    if (name_width + 1) * (len(names) + 1) > _MAX_LINE_LENGTH:
        headings = [str(number) for number in range(1, len(names) + 1)]
        row_names, name_width = [f"{number:>2} {name}" for number, name in enumerate(names, 1)], name_width + 3
    rows = [headings, *([str(counts.get(label, 0)) for label in confusion] for counts in confusion.values())]
    cell_width = max(len(cell) for row in rows for cell in row)
    print("\nConfusion matrix (rows: true; columns: predicted):")
    for name, row in zip(["", *row_names], rows, strict=True):
        print(f"{name:<{name_width}}", *(f"{cell:>{cell_width}}" for cell in row))


def print_models(entries: list[dict[str, str]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(entries))
        return
    for kind, heading in (("architecture", "Architectures, for train --model"), ("shipped", "\nShipped models")):
        print(heading)
        for entry in entries:
            if entry["kind"] == kind:
                print(f"  {entry['name']:<15} {entry['task']:<9} {entry['summary']}")


def print_failure(failure: Failure) -> None:
    print(f"grcnn: {escape_control_characters(failure.error)}", file=sys.stderr)


def print_predictions(
    results: Iterable[tuple[ImageSource, Result | Failure]], as_json: bool, plot_directory: Path | None
) -> bool:
    """Return whether every input could be read."""
    succeeded = True
    for image, result in results:
        if as_json:
            print(json.dumps(result.as_dict()))
        if isinstance(result, Failure):
            succeeded = False
            print_failure(result)
            continue
        if not as_json:
            reason = f"\t{cause}" if (cause := getattr(result, "reason", None)) else ""
            predictions = "\t".join(
                f"{escape_control_characters(name)}\t{confidence:.3f}" for name, confidence in result.list_predictions()
            )
            print(f"{escape_control_characters(result.input)}\t{predictions}" + "\trejected" * result.rejected + reason)
        if plot_directory:
            result.draw(image.decode(), find_unused_path(plot_directory, result.input, getattr(result, "field", None)))
    return succeeded


def find_unused_path(directory: Path, name: str, field: str | None) -> Path:
    """Never overwrite a file, because `directory` may contain the inputs."""
    stem = re.sub(r"[^\w-]+", "_", Path(name).name[:50] + (f"-{field[:30]}" if field else ""))
    path, suffix = directory / f"{stem}.png", 1
    while path.exists():
        suffix += 1
        path = directory / f"{stem}-{suffix}.png"
    return path
