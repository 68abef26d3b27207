"""A study's results: the paper's Table I, its orderings and its Figure 4."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from grcnn.analysis.study_grid import VARIANTS, Cell, Ordering, iter_orderings
from grcnn.engine.task import Metrics
from grcnn.utils.atomic import write_atomically, write_json
from grcnn.utils.plotting import create_figure

type History = Sequence[Metrics]


@dataclass(frozen=True)
class Study:
    """The finished runs of a study."""

    histories: Mapping[Cell, Sequence[History]]  # for each seed, the lines of its metrics.jsonl
    unfinished: int  # runs that other processes are still training

    @property
    def errors(self) -> dict[Cell, list[float]]:
        """In percent, for each seed, of the last epoch's weights."""
        return {cell: [_compute_errors(history)[-1] for history in runs] for cell, runs in self.histories.items()}

    @property
    def orderings(self) -> list[Ordering]:
        return list(iter_orderings(self.errors))

    def as_markdown(self) -> str:
        notes = "Error in percent: the mean and standard deviation over seeds, and the paper's on CIFAR-10 in brackets."
        parts = [notes, self._format_error_table()]
        if self.orderings:
            parts += ["Gains are in points, with Welch's 95% interval.", self._format_ordering_table()]
        return "\n\n".join(parts) + "\n"

    def save(self, directory: Path) -> None:
        write_atomically(directory / "table.md", self.as_markdown().encode())
        write_json(
            directory / "errors.json", [cell._asdict() | {"errors": errors} for cell, errors in self.errors.items()]
        )
        self._plot_curves(directory / "curves.png")

    def _format_error_table(self) -> str:
        errors = self.errors

        def format_entry(cell: Cell) -> str:
            if cell not in errors:
                return ""
            spread = f" ± {np.std(errors[cell], ddof=1):.2f}" if len(errors[cell]) > 1 else ""
            return f"{np.mean(errors[cell]):.2f}{spread}" + (f" ({cell.paper_error:.2f})" if cell.paper_error else "")

        rows = [
            [weights, str(steps), *(format_entry(Cell(weights, variant, steps)) for variant in VARIANTS)]
            for weights, steps in sorted({(cell.weights, cell.steps) for cell in errors})
        ]
        return _format_table(["Weights", "T", *VARIANTS.values()], rows)

    def _format_ordering_table(self) -> str:
        def format_row(ordering: Ordering) -> list[str]:
            gain = f"{ordering.gain:+.2f}" + ("" if ordering.margin is None else f" ± {ordering.margin:.2f}")
            return [str(ordering.better), str(ordering.worse), f"{ordering.paper_gain:+.2f}", gain, ordering.verdict]

        return _format_table(
            ["Better in the paper", "Than", "Its gain", "Gain here", "Verdict"], map(format_row, self.orderings)
        )

    def _plot_curves(self, path: Path) -> None:
        columns = sorted({(cell.weights, cell.steps) for cell in self.histories})
        with create_figure(path, 0.6 + 3.4 * len(columns), 5.6) as figure:
            panels = figure.subplots(2, len(columns), sharex=True, sharey="row", squeeze=False)
            for cell, runs in self.histories.items():
                upper, lower = panels[:, columns.index((cell.weights, cell.steps))]
                losses = [[row["loss"] for row in history] for history in runs]
                color, epochs = f"C{list(VARIANTS).index(cell.variant)}", np.arange(len(losses[0])) + 1
                for axes, curves in ((upper, losses), (lower, [_compute_errors(history) for history in runs])):
                    marker = "." if len(epochs) < 30 else ""
                    axes.plot(epochs, np.mean(curves, 0), color=color, marker=marker, label=VARIANTS[cell.variant])
                    axes.fill_between(epochs, np.min(curves, 0), np.max(curves, 0), color=color, alpha=0.2, lw=0)
                    axes.grid(True, alpha=0.3)
                upper.set_title(f"{cell.weights}, T = {cell.steps}")
                lower.set_xlabel("epoch")
                lower.locator_params(axis="x", integer=True, min_n_ticks=1)
            panels[0, 0].set_ylabel("training loss")
            panels[1, 0].set_ylabel("error (%)")
            panels[0, 0].legend()


def _compute_errors(history: History) -> list[float]:
    return [round(100 * (1 - row.get("test_accuracy", row.get("val_accuracy", 0))), 6) for row in history]


def _format_table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
