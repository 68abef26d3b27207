"""The grid of Wang and Hu's Table I, and whether a study's runs order its cells as the paper does."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

VARIANTS = {"rcnn": "RCNN", "original": "Original GRCNN", "improved": "Improved GRCNN"}
WEIGHTS = ("tied", "untied")

# Test error in percent on CIFAR-10, for T from 2 to 5.
_TABLE_I = {
    ("tied", "rcnn"): (5.81, 5.65, 5.76, 5.88),
    ("tied", "original"): (5.92, 5.80, 5.69, 5.57),
    ("tied", "improved"): (5.83, 5.76, 5.65, 5.49),
    ("untied", "rcnn"): (5.55, 5.39, 5.51, 5.62),
    ("untied", "original"): (5.71, 5.53, 5.30, 5.23),
    ("untied", "improved"): (5.65, 5.46, 5.24, 5.16),
}


class Cell(NamedTuple):
    weights: str
    variant: str
    steps: int

    def __str__(self) -> str:
        return f"{VARIANTS[self.variant]}, {self.weights}, T = {self.steps}"

    @property
    def paper_error(self) -> float | None:
        return _TABLE_I[self.weights, self.variant][self.steps - 2] if 2 <= self.steps <= 5 else None

    def format_directory_name(self, seed: int) -> str:
        return f"{self.weights}-{self.variant}-T{self.steps}-seed{seed}"

    @classmethod
    def from_directory_name(cls, name: str) -> Cell | None:
        parts = re.fullmatch(rf"({'|'.join(WEIGHTS)})-({'|'.join(VARIANTS)})-T(\d+)-seed\d+", name)
        return parts and cls(parts[1], parts[2], int(parts[3]))

    def get_settings(self, layers: int) -> dict[str, Any]:
        return {
            "gated": self.variant != "rcnn",
            "accumulate": self.variant == "improved",
            "tied": self.weights == "tied",
            "tied_gates": None,
            "steps": (self.steps,) * layers,
        }


class Ordering(NamedTuple):
    """In the paper, `better` has a lower error than `worse`. Gains are in percentage points of error."""

    better: Cell
    worse: Cell
    paper_gain: float
    gain: float
    margin: float | None  # half of Welch's 95% interval; None with one seed

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return "needs two seeds"
        return "within noise" if abs(self.gain) <= self.margin else "holds" if self.gain > 0 else "reversed"


def build_grid(steps: Sequence[int], weights: Sequence[str]) -> list[Cell]:
    return [Cell(tying, variant, count) for tying in weights for count in steps for variant in VARIANTS]


def iter_orderings(errors: Mapping[Cell, Sequence[float]]) -> Iterator[Ordering]:
    """Compare each pair of cells that differ in one factor; for `steps`, only the minimum with the maximum."""
    paper_errors = {cell: error for cell in errors if (error := cell.paper_error) is not None}
    steps = sorted({cell.steps for cell in paper_errors})
    for pair in combinations(paper_errors, 2):
        differences = sum(first != second for first, second in zip(*pair, strict=True))
        if differences == 1 and {cell.steps for cell in pair} in ({pair[0].steps}, {steps[0], steps[-1]}):
            better, worse = sorted(pair, key=paper_errors.__getitem__)
            gain = float(np.mean(errors[worse]) - np.mean(errors[better]))
            yield Ordering(
                better,
                worse,
                paper_errors[worse] - paper_errors[better],
                gain,
                _compute_margin(errors[better], errors[worse]),
            )


def _compute_margin(first: Sequence[float], second: Sequence[float]) -> float | None:
    from scipy.stats import ttest_ind

    if min(len(first), len(second)) < 2:
        return None
    if not np.ptp(first) and not np.ptp(second):
        return 0.0
    interval = ttest_ind(first, second, equal_var=False).confidence_interval()
    return float(interval.high - interval.low) / 2
