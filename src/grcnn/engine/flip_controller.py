"""Decides during training which classes may be augmented with flips."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress
from typing import Any

from grcnn.engine import distributed
from grcnn.errors import format_list
from grcnn.utils.logging import logger

_AXIS_NAMES = ("Horizontal", "Vertical")
_SETTING_NAMES = ("mirror", "mirror_vertically")

type FlipProbe = Callable[[list[int]], Mapping[int, Collection[str]]]  # axes -> the flip-invariant labels of each


class FlipController:
    """Enables flips per axis (0: horizontal, 1: vertical) and class, once a probe shows that they preserve the label.

    `modes` has the recipe's setting for each axis: True, False, or None to probe. Probes run when the training
    progress passes each of `probe_fractions`, more than `min_interval` steps apart. `state` belongs in `Task.state`.
    """

    def __init__(
        self, labels: Sequence[str], modes: Sequence[bool | None], probe_fractions: Sequence[float], min_interval: int
    ) -> None:
        self.labels, self.probe_fractions, self.min_interval = labels, probe_fractions, min_interval
        self.state: dict[str, Any] = {
            "mirrors": list(modes),
            "mirrored_classes": [[] for _ in modes],  # for each axis, the labels shown to be invariant so far
            "mirror_checks": 0 if None in modes else len(probe_fractions),
            "steps_since_check": 0,
        }

    def get_flippable_labels(self, axis: int) -> set[str]:
        if self.state["mirrors"][axis]:
            return set(self.labels)
        stored = self.state["mirrored_classes"]
        # A format 1 classification run stores one flag for each class.
        return set(compress(self.labels, stored) if isinstance(stored[0], bool) else stored[axis])

    def probe_if_due(self, progress: float, probe: FlipProbe) -> None:
        """Call before each step. A `TimeoutError` from `probe` ends the probing."""
        state = self.state
        state["steps_since_check"] += 1
        due_count = sum(progress >= fraction for fraction in self.probe_fractions)
        axes = [axis for axis, mode in enumerate(state["mirrors"]) if mode is None]
        if not axes or due_count <= state["mirror_checks"] or state["steps_since_check"] <= self.min_interval:
            return
        try:
            invariant = probe(axes)
        except TimeoutError:
            invariant, due_count = {}, len(self.probe_fractions)
        invariant, due_count = distributed.gather_objects((invariant, due_count))[0]

        modes = list(state["mirrors"])
        flippable = [self.get_flippable_labels(axis).union(invariant.get(axis, ())) for axis in range(len(modes))]
        for axis in axes:
            if not (excluded := [label for label in self.labels if label not in flippable[axis]]):
                modes[axis] = True
                logger.info(f"{_AXIS_NAMES[axis]} flips preserve every class, and are enabled from here.")
            elif due_count == len(self.probe_fractions) and (flippable[axis] or axis == 0):
                scope = f" for {format_list(excluded)}" if flippable[axis] else ""
                logger.info(
                    f"{_AXIS_NAMES[axis]} flips stay disabled{scope}: they were not shown to preserve the class. "
                    f"If they do, `{_SETTING_NAMES[axis]}=true` helps on small data sets."
                )
        state.update(
            mirrors=modes, mirrored_classes=list(map(sorted, flippable)), mirror_checks=due_count, steps_since_check=0
        )
