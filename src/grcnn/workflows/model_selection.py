"""Selecting a new run's task, its architecture and the model that it is initialized from."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from grcnn.datasets.sources import is_path, list_sources
from grcnn.datasets.task_inference import infer_text_modality, is_detection_dataset, is_generator_source
from grcnn.detect_text.annotations import is_quadrilateral_source
from grcnn.engine.plan import SourceModel
from grcnn.errors import UsageError
from grcnn.models import factory, registry
from grcnn.models.configs.backbones import NetworkConfig
from grcnn.models.configs.detection import CUSTOM_BACKBONE
from grcnn.models.configs.presets import is_backbone_name
from grcnn.models.factory import build_network
from grcnn.models.model_config import TaskName
from grcnn.utils.logging import logger


class ModelSelection(NamedTuple):
    task: TaskName
    architecture: str | None  # None for a custom module
    model: NetworkConfig | nn.Module
    source: SourceModel | None
    settings: Mapping[str, Any]  # without a trained backbone, which is the source


def select_model(
    model: str | nn.Module | None, data: Any, init_from: str | os.PathLike[str] | None, settings: Mapping[str, Any]
) -> ModelSelection:
    if not isinstance(model, str | nn.Module | None):
        raise UsageError("`model` must be an architecture's name or an nn.Module; pass a trained model as `init_from`")
    if not (init_from is None or is_path(init_from)):
        raise UsageError("`init_from` must be a path, a name or a Run; pass a loaded module as `model`")
    source = _read_source(init_from) if init_from else None
    if model is None and source is None:
        model = _infer_architecture(list_sources(data))
    architecture, resolved = _resolve_model(model, source)
    task = registry.get_task_name(getattr(resolved, "config", resolved))
    if "backbone" in settings and task != TaskName.DETECT and not hasattr(resolved, "backbone"):
        raise UsageError(f"{architecture or 'your module'} takes no `backbone`; only detectors and handwriting do")
    has_custom_backbone = task == TaskName.DETECT and isinstance(settings.get("backbone"), nn.Module)
    if not (has_custom_backbone or is_path(settings.get("backbone", ""))):
        raise UsageError(
            "`backbone` must be one architecture from `grcnn list`, one trained model, or a detector's module"
        )
    if task == TaskName.DETECT and is_path(settings.get("backbone")) and _is_trained_model(str(settings["backbone"])):
        if source:
            raise UsageError("pass `init_from` or a trained `backbone`, not both: each sets the backbone's weights")
        source = _read_source(settings["backbone"])
        settings = {key: value for key, value in settings.items() if key != "backbone"}
    if source and source.config.task != task and (source.config.task, task) != (TaskName.CLASSIFY, TaskName.DETECT):
        raise UsageError(f"{source.name}: its task is {source.config.task}, not {task}; omit `model` or `init_from`")
    return ModelSelection(task, architecture, resolved, source, settings)


def _infer_architecture(sources: list[Any]) -> str | None:
    """Return None for classification data, whose task chooses an architecture from the images."""
    if any(map(is_quadrilateral_source, sources)):
        logger.info(
            f"The data has quadrilaterals, so choosing {registry.DEFAULT_TEXT_DETECTOR}; "
            "with few images, fine-tune with `init_from='text-detector'`."
        )
        return registry.DEFAULT_TEXT_DETECTOR
    labelled = [source for source in sources if not is_generator_source(source)]
    modalities = {infer_text_modality(source) for source in labelled}
    if "strokes" in modalities:
        logger.info(
            f"The data has pen strokes, so choosing {registry.DEFAULT_PEN_RECOGNIZER}; "
            "fine-tune with `init_from='pen-words'`, or for numbers with `init_from='pen-digits'`."
        )
        return registry.DEFAULT_PEN_RECOGNIZER
    if len(labelled) < len(sources) or modalities == {"texts"}:
        logger.info(
            f"The labels look like texts, so choosing {registry.DEFAULT_RECOGNIZER}, from scratch. "
            "With few crops, fine-tune with `init_from='words'` or `init_from='amounts'`; "
            f"if the labels are classes, add `model={registry.DEFAULT_ARCHITECTURE!r}`."
        )
        return registry.DEFAULT_RECOGNIZER
    if is_detection_dataset(sources[0]):
        logger.info(f"The data has boxes, so choosing {registry.DEFAULT_DETECTOR}; `model` names another detector.")
        return registry.DEFAULT_DETECTOR
    return None


def _is_trained_model(backbone: str) -> bool:
    return Path(backbone).exists() or not (backbone in registry.ARCHITECTURES or is_backbone_name(backbone))


def _read_source(model: str | os.PathLike[str]) -> SourceModel:
    return SourceModel(os.fspath(model), *factory.read_checkpoint(model))


def _resolve_model(
    model: str | nn.Module | None, source: SourceModel | None
) -> tuple[str | None, NetworkConfig | nn.Module]:
    if isinstance(model, nn.Module):
        return _infer_architecture_name(model), model
    if source and model in (None, source.config.architecture):
        if source.config.architecture is None:
            raise UsageError(f"{source.name}: was trained from your own module; pass a new instance of it as `model`")
        return source.config.architecture, registry.get_network_config(
            source.config.architecture, source.config.network
        )
    name = model or registry.DEFAULT_ARCHITECTURE
    return name, registry.get_network_config(name)


def _infer_architecture_name(network: nn.Module) -> str | None:
    """Return the architecture of a network from `create_model`, or None if its modules have been modified."""
    config = getattr(network, "config", None)
    if isinstance(config, NetworkConfig) and getattr(config, "backbone", None) == CUSTOM_BACKBONE:
        return registry.find_closest_architecture(config)
    if not isinstance(config, NetworkConfig) or type(rebuilt := build_network(config)) is not type(network):
        return None
    return registry.find_closest_architecture(config) if repr(rebuilt) == repr(network) else None
