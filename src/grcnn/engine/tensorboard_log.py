"""Scalar logging to TensorBoard, enabled by the setting `tensorboard`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from grcnn.engine import distributed
from grcnn.engine.recipe import Recipe
from grcnn.errors import UsageError
from grcnn.utils.settings import apply_overrides

type LogScalars = Callable[[Mapping[str, float], int], None]  # scalars by name, global step


def validate_tensorboard(settings: Mapping[str, Any]) -> None:
    is_enabled = apply_overrides(Recipe(), {"tensorboard": settings.get("tensorboard", False)}).tensorboard
    if is_enabled and not find_spec("tensorboard"):
        raise UsageError("tensorboard=true needs that package; run `pip install tensorboard`")


@contextmanager
def open_tensorboard_log(recipe: Recipe, directory: Path, updates: int) -> Iterator[LogScalars]:
    """Events that a killed run logged after step `updates` are purged, as those steps are repeated."""
    if not recipe.tensorboard or distributed.get_rank():
        yield lambda scalars, step: None
        return
    from torch.utils.tensorboard import SummaryWriter

    def log_scalars(scalars: Mapping[str, float], step: int) -> None:
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)

    with SummaryWriter(str(directory), purge_step=updates + 1, flush_secs=10) as writer:
        yield log_scalars
