"""Detection recipes: the default, which adapts to the workload, and the papers' for COCO."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from grcnn.engine.recipe import DEFAULT_MINUTES, Count, Fraction, NonNegative, Recipe
from grcnn.models.configs.presets import FROZEN_PREFIXES

_MIN_EPOCHS, _DEFAULT_EPOCHS = 3, 30  # if time allows, more epochs are added to reach these update counts:
_MIN_UPDATES, _TINY_SET_UPDATES, _TINY_SET_SIZE = 2000, 600, 32
_PAPER_IMAGES_PER_PROCESS = 2  # the rest of the paper's batch is accumulated


class DetectRecipe(Recipe, frozen=True, kw_only=True):
    batch_size: Count = 4
    momentum: Fraction = 0.9
    clip_norm: float | None = 10.0
    warmup_steps: Annotated[int, Meta(ge=0)] = 30
    compile: bool | None = False  # each input shape would be compiled separately

    pretrained: bool | None = None  # None: if the backbone has ImageNet weights and no others are given
    box_loss: Literal["giou", "smooth_l1"] = "giou"  # RetinaNet's
    class_loss: Literal["focal", "quality"] = "focal"
    mirror: bool | None = None  # None: once a probe shows that flips preserve the classes
    mirror_vertically: bool | None = None
    zoom: Annotated[float, Meta(ge=0, le=4)] = 0.25
    lighting: Fraction = 0.2
    scales: tuple[Annotated[int, Meta(ge=1, le=4096)], ...] = ()  # short sides; each batch samples one
    ssd_augmentation: bool = False

    validation: Fraction | None = None  # the held-out fraction; None: 0.1 if the data has no other split
    memory_mb: NonNegative = 2000  # larger data sets are streamed


class DetectWorkload(NamedTuple):
    """The inputs that a recipe adapts to."""

    sample_count: int
    epoch_seconds: float  # an estimate
    pixels: int  # of a typical input
    pretrained: bool
    has_custom_backbone: bool
    on_gpu: bool
    processes: int


def get_default_settings(workload: DetectWorkload, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return defaults for the recipe fields that `settings` does not contain."""
    max_batch_size = 2 ** round(math.log2((1 << 22 if workload.on_gpu else 1 << 19) / workload.pixels))
    batch_size = max(
        2 * workload.processes,
        min(max_batch_size * workload.processes, 16 * workload.processes, workload.sample_count // 32),
    )
    batch_size = int(settings.get("batch_size", batch_size))
    updates = _MIN_UPDATES if workload.sample_count > _TINY_SET_SIZE else _TINY_SET_UPDATES
    max_epochs = max(updates * batch_size / workload.sample_count, _DEFAULT_EPOCHS)
    epochs = max(_MIN_EPOCHS, round(min(max_epochs, 60 * DEFAULT_MINUTES / workload.epoch_seconds)))
    optimizer = settings.get("optimizer", "muon")
    learning_rate = (
        Recipe(optimizer=optimizer).peak_lr * math.sqrt(batch_size / 256) if optimizer != "sgd" else batch_size / 1600
    )
    backbone_factor = 0.25 if workload.pretrained and optimizer != "sgd" else 1
    return {
        "batch_size": batch_size,
        "epochs": None if "minutes" in settings else epochs,
        "lr": round(learning_rate * backbone_factor, 6),
        "head_ratio": 1 / backbone_factor,
        "class_loss": "quality",
    } | _get_frozen_settings(workload)


def get_paper_settings(detector: str, workload: DetectWorkload, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Step counts are converted to epochs of COCO's 118,000 images. The weight decay is the GRCNN paper's."""
    is_refinedet = detector == "refinedet"
    batch_size = int(settings.get("batch_size", _PAPER_IMAGES_PER_PROCESS * workload.processes))
    return {
        "epochs": {"retinanet": 12, "freeanchor": 24, "refinedet": 91}[detector],
        "batch_size": batch_size,
        "accumulate_batches": max(1, round((20 if is_refinedet else 16) / batch_size)),
        "optimizer": "sgd",
        "lr": 0.001 if is_refinedet else 0.01,
        "nesterov": False,
        "weight_decay": 5e-4,
        "schedule": "step",
        "milestones": (400 / 540, 480 / 540) if is_refinedet else (6 / 9, 8 / 9),
        "warmup_steps": 0 if is_refinedet else 500,
        "clip_norm": 35.0 if detector == "freeanchor" else None,
        "box_loss": "smooth_l1",
        "mirror": True,
        "mirror_vertically": False,
        "zoom": 0.0,
        "lighting": 0.0,
        "scales": (640, 672, 704, 736, 768, 800) if detector == "freeanchor" else (),
        "ssd_augmentation": is_refinedet,
        "checkpointing": not workload.on_gpu,
    } | _get_frozen_settings(workload)


def _get_frozen_settings(workload: DetectWorkload) -> dict[str, Any]:
    frozen = [f"backbone.{name}" for name in FROZEN_PREFIXES if not workload.has_custom_backbone]
    return {"frozen": frozen, "frozen_statistics": True} if workload.pretrained else {}
