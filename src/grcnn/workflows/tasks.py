"""The table from a task's name to its entry points."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from grcnn.errors import InputError
from grcnn.models.model_config import TaskName

if TYPE_CHECKING:
    from grcnn.engine.planner import RunPlanner
    from grcnn.runtime.predictor import BasePredictor


@dataclass(frozen=True)
class TaskSpec:
    """A task package's entry points. Each is imported on access, so that prediction never imports training."""

    package: str
    predictor_name: str
    planner_name: str

    @property
    def predictor_type(self) -> type[BasePredictor[Any]]:
        return resolve_name(f"{self.package}.predictor:{self.predictor_name}")

    @property
    def evaluate(self) -> Callable[..., dict[str, Any]]:
        """Takes a predictor, the data, `max_error`, `min_confidence` and the task's options; returns metrics."""
        return resolve_name(f"{self.package}.evaluation:evaluate")

    @property
    def planner_type(self) -> type[RunPlanner[Any]]:
        return resolve_name(f"{self.package}.planning:{self.planner_name}")


TASKS: dict[str, TaskSpec] = {
    TaskName.CLASSIFY: TaskSpec("grcnn.classify", "ClassificationPredictor", "ClassifyPlanner"),
    TaskName.READ: TaskSpec("grcnn.read", "TextPredictor", "ReadPlanner"),
    TaskName.DETECT: TaskSpec("grcnn.detect", "DetectionPredictor", "DetectPlanner"),
    TaskName.DETECT_TEXT: TaskSpec("grcnn.detect_text", "TextDetector", "TextDetectionPlanner"),
}


def get_task_spec(task: str) -> TaskSpec:
    if task not in TASKS:
        raise InputError(f"the model's task, {task}, is unknown to this version; upgrade grcnn")
    return TASKS[task]
