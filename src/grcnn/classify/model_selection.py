"""Selects the default architecture for a classification data set, and the input size that fits the budget."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

from grcnn.classify.auto_config import are_photographs
from grcnn.datasets.samples import Samples
from grcnn.engine import distributed
from grcnn.engine.plan import RunRequest
from grcnn.models.configs.backbones import ResNetConfig, TinyConfig
from grcnn.models.configs.presets import BACKBONES
from grcnn.models.hub import HubError
from grcnn.utils.logging import logger

MIN_PRETRAINED_SIDE = 160  # smaller images are enlarged, since ImageNet's filters expect larger objects
_MIN_REDUCED_SIDE = 96
_MAX_SAMPLE_COUNT = 10_000  # above this, grcnn_tiny learns its own features within the default budget
_FORWARD_PASSES = 4  # the cost per image of fine-tuning on cached features, including validation and data loading
_RESNET50_FLOPS = 8.2e9 * (MIN_PRETRAINED_SIDE / 224) ** 2


def select_default_model(request: RunRequest, train: Samples, budget_seconds: float) -> RunRequest:
    """For a small set of photographs, replace `request`'s model by the largest pretrained one that fits the budget."""
    tiny_settings = request.settings.keys() & set(TinyConfig.__struct_fields__) - set(ResNetConfig.__struct_fields__)
    if tiny_settings or len(train) > _MAX_SAMPLE_COUNT or not are_photographs(train):
        return request
    from grcnn.models.backbones.gated_resnet import download_pretrained_weights

    is_affordable = _get_affordable_flops(request, len(train), budget_seconds) >= _RESNET50_FLOPS
    for name in ["gated_resnet50"] * is_affordable + ["gated_resnet18"]:
        config = cast(ResNetConfig, BACKBONES[name][0])
        try:
            distributed.run_on_rank_zero(partial(download_pretrained_weights, config.resnet))
        except HubError as error:
            logger.warning(f"The ImageNet weights of {name} are unavailable ({error}).")
        else:
            logger.info(f"Choosing {name} for this small set of photographs; `model` selects another.")
            return replace(request, architecture=name, model=config)
    logger.warning(f"Training {request.architecture} from scratch.")
    return request


def fit_size_to_budget(
    size: tuple[int, int], flops: int, request: RunRequest, sample_count: int, budget_seconds: float
) -> tuple[int, int]:
    """Reduce `size`, at which a forward pass costs `flops`, until fine-tuning fits the budget. The floor is 96x96."""
    affordable_scale = math.sqrt(_get_affordable_flops(request, sample_count, budget_seconds) / flops)
    scale = max(affordable_scale, _MIN_REDUCED_SIDE / math.sqrt(math.prod(size)))
    height, width = (max(1, round(side * scale / 16)) * 16 for side in size)
    return size if scale >= 1 else (height, width)


def _get_affordable_flops(request: RunRequest, sample_count: int, budget_seconds: float) -> float:
    return budget_seconds * request.flops_per_second / (_FORWARD_PASSES * sample_count)
