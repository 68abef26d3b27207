"""Consistency checks for a saved model's config."""

import re

from grcnn.errors import InputError, UsageError
from grcnn.models import registry
from grcnn.models.configs.backbones import NetworkConfig
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.configs.recognition import FRAME_PIXELS, RecognizerConfig, TinyRecognizerConfig
from grcnn.models.configs.text_detection import DBNetConfig
from grcnn.models.model_config import ModelConfig, TaskName
from grcnn.transforms.preprocessing import FIXED_SIZE_FITS, Fit, Preprocessing

_CATEGORY_ID = re.compile(r"-?\d{1,4000}")


def validate_model_config(config: ModelConfig, source: object) -> NetworkConfig | None:
    """Return the network's config, or None for a custom module. Raise `InputError` if `config` is inconsistent."""
    if config.architecture is None:
        return None
    try:
        network = registry.get_network_config(config.architecture, config.network)
        if isinstance(network, DetectorConfig):
            network.backbone_config  # noqa: B018 (validates its settings)
    except UsageError as error:
        raise InputError(f"{source}: its configuration is corrupt, or needs a newer grcnn: {error}") from error
    if field := _find_inconsistent_field(config, network):
        raise InputError(f"{source}: its configuration is corrupt (network and {field} do not match); restore it")
    return network


def _find_inconsistent_field(config: ModelConfig, network: NetworkConfig) -> str | None:
    ids, preprocessing = config.label_ids, config.preprocessing
    if config.task != registry.get_task_name(network):
        return "task"
    if len(config.labels) != network.num_classes or (config.task == TaskName.READ and not _is_alphabet(config.labels)):
        return "labels"
    if len(ids) not in (0, len(config.labels)) or (
        config.task == TaskName.DETECT and not all(map(_CATEGORY_ID.fullmatch, ids))
    ):
        return "label_ids"
    is_accepted = _accepts_preprocessing(network, preprocessing) if preprocessing else config.task == TaskName.CLASSIFY
    return None if is_accepted else "preprocessing"


def _is_alphabet(labels: list[str]) -> bool:
    return sorted(labels) == sorted(set("".join(labels)))


def _accepts_preprocessing(network: NetworkConfig, preprocessing: Preprocessing) -> bool:
    if preprocessing.channels != network.in_channels:
        return False
    if isinstance(network, RecognizerConfig):
        (height, width), (required_height, min_width) = preprocessing.size, network.min_input_size
        if isinstance(network, TinyRecognizerConfig) and network.fit == Fit.LINE:
            min_width = required_height  # `min_input_size` is only the default; `words` was trained on squares too
        fits = (Fit.LINE, Fit.STRETCH) if network.fit == Fit.LINE else (network.fit,)
        return (
            preprocessing.fit in fits and height == required_height and width >= min_width and not width % FRAME_PIXELS
        )
    if isinstance(network, DBNetConfig):
        return preprocessing.fit == Fit.SCALED
    if isinstance(network, DetectorConfig):
        return preprocessing.fit in (Fit.SCALED, Fit.STRETCH)
    return preprocessing.fit in FIXED_SIZE_FITS and preprocessing.size == getattr(network, "size", preprocessing.size)
