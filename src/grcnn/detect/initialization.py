"""Initializes a detector's weights from ImageNet, a classifier, another detector, or randomly."""

import msgspec
import torch
from torch import nn

from grcnn.detect.recipes import DetectRecipe
from grcnn.engine import distributed
from grcnn.engine.fine_tuning import load_source_weights
from grcnn.engine.plan import RunRequest, SourceModel
from grcnn.errors import UsageError, format_list
from grcnn.models.checkpoint import load_matching_weights
from grcnn.models.configs.backbones import ResNetConfig
from grcnn.models.configs.detection import CUSTOM_BACKBONE, DetectorConfig
from grcnn.models.configs.presets import get_backbone_config
from grcnn.models.detection.detector import Detector, build_custom_detector
from grcnn.models.factory import build_network
from grcnn.models.hub import HubError
from grcnn.models.model_config import TaskName
from grcnn.utils.logging import logger
from grcnn.utils.settings import apply_overrides, filter_settings

_PHOTOGRAPH_SIZE = (224, 224)


def resolve_backbone(config: DetectorConfig, request: RunRequest) -> DetectorConfig:
    """Return `config` with all backbone settings explicit, so that the checkpoint stores them."""
    source, name = request.source, request.settings.get("backbone")
    if isinstance(name, nn.Module):
        return apply_overrides(config, {"backbone": CUSTOM_BACKBONE, "backbone_settings": {}})
    if source and source.config.network.get("backbone") == CUSTOM_BACKBONE and name is None:
        raise UsageError(f"{source.name}: has a custom backbone; pass a new instance of it as `backbone`")
    if source and source.config.task == TaskName.DETECT and name is None:
        name, settings = source.config.network["backbone"], source.config.network["backbone_settings"]
    elif source and name is None:
        name, settings = source.config.architecture or "your own module", source.config.network
    else:
        name, settings = name or ("grcnn109" if request.recipe == "paper" else config.backbone), {}
    backbone = get_backbone_config(name, settings)
    overrides = filter_settings(type(backbone), request.settings)
    if not settings and not overrides.keys() & {"steps", "widths"}:
        backbone = backbone.adapt_to_size(_PHOTOGRAPH_SIZE)
    backbone_settings = msgspec.structs.asdict(apply_overrides(backbone, overrides))
    return apply_overrides(
        config, {"backbone": name, "backbone_settings": backbone_settings, "in_channels": backbone.in_channels}
    )


def initialize_detector(
    config: DetectorConfig, request: RunRequest, recipe: DetectRecipe, labels: list[str]
) -> Detector:
    module = request.settings.get("backbone")
    if isinstance(module, nn.Module) and not request.source:
        network = build_custom_detector(config, module)
        network.backbone.is_pretrained = bool(recipe.pretrained)
        logger.info(f"Backbone: {type(module).__name__}, with its current weights.")
        return network
    if request.source:
        request.validate_pretrained(recipe.pretrained)
        network = build_custom_detector(config, module) if isinstance(module, nn.Module) else build_network(config)
        load_weights = (
            _load_detector_weights if request.source.config.task == TaskName.DETECT else _load_classifier_weights
        )
        new_keys = load_weights(request.source, network, labels)
        network.backbone.is_pretrained = not any(
            key.removeprefix("backbone.").startswith(("stem.", "module.")) for key in new_keys
        )
        return network
    if recipe.pretrained or (recipe.pretrained is None and isinstance(config.backbone_config, ResNetConfig)):
        try:
            distributed.run_on_rank_zero(lambda: _download_weights(config))
        except HubError as error:
            if recipe.pretrained or "backbone" in request.settings:
                raise
            logger.info(f"ImageNet weights would converge much faster, but are unavailable ({error}).")
        else:
            logger.info(f"Backbone: {config.backbone}, with ImageNet weights.")
            return build_network(config, pretrained=True)
    logger.info(f"Backbone: {config.backbone}, from scratch.")
    return build_network(config)


def _download_weights(config: DetectorConfig) -> None:
    if isinstance(backbone := config.backbone_config, ResNetConfig):
        from grcnn.models.backbones.gated_resnet import download_pretrained_weights

        download_pretrained_weights(backbone.resnet)


def _load_classifier_weights(source: SourceModel, network: Detector, _labels: list[str]) -> list[str]:
    new_keys = load_matching_weights(network.backbone, source.weights, source.name)
    logger.info(
        f"Backbone: {network.config.backbone}, from {source.name}. New tensors: {format_list(new_keys, 5) or 'none'}."
    )
    return new_keys


def _load_detector_weights(source: SourceModel, network: Detector, labels: list[str]) -> list[str]:
    """Each class has one row per anchor; RefineDet's background rows come first."""
    anchor_count, background = network.config.anchors_per_location, [""] * (network.config.detector == "refinedet")
    rows = {label: row for row, label in enumerate(background + source.config.labels)}
    is_compatible = all(
        len(source.weights.get(key, torch.empty(0))) == len(rows) * anchor_count for key in network.label_keys
    )
    new_keys = load_source_weights(
        source, network, rows, background + labels, network.label_keys if is_compatible else [], "classes", anchor_count
    )
    if is_compatible and source.config.network["detector"] != network.config.detector:  # box coder weights differ
        source_config = apply_overrides(network.config, {"detector": source.config.network["detector"]})
        ratios = torch.tensor(network.config.box_coder_weights) / torch.tensor(source_config.box_coder_weights)
        for parameter in network.get_submodule("head.boxes.out").parameters():
            parameter.data.movedim(0, -1).mul_(ratios.repeat_interleave(2 * anchor_count))
    return new_keys
