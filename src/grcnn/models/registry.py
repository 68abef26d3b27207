"""The registry of architectures and shipped models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from grcnn.errors import UsageError, format_suggestion
from grcnn.models.configs.backbones import LeNetConfig, NetworkConfig, ResNetConfig
from grcnn.models.configs.detection import REFINEDET, DetectorConfig
from grcnn.models.configs.presets import BACKBONES, GATED_PREFIX, get_backbone_config, is_backbone_name
from grcnn.models.configs.recognition import (
    AsterConfig,
    ChequeConfig,
    CrnnConfig,
    InkConfig,
    PenConfig,
    TinyRecognizerConfig,
)
from grcnn.models.configs.text_detection import DBNetConfig
from grcnn.models.model_config import TaskName
from grcnn.utils.settings import apply_overrides

DEFAULT_ARCHITECTURE = "grcnn_tiny"
DEFAULT_RECOGNIZER = "crnn_tiny"
DEFAULT_PEN_RECOGNIZER = "pen"
DEFAULT_DETECTOR = "retinanet"
DEFAULT_TEXT_DETECTOR = "dbnet"


class Architecture(NamedTuple):
    config: NetworkConfig
    summary: str
    task: TaskName = TaskName.CLASSIFY


class ShippedModel(NamedTuple):
    summary: str
    task: TaskName = TaskName.CLASSIFY


_CRNN_2017 = CrnnConfig(year=2017, steps=(5, 5, 5), widths=(64, 128, 256), groups=1, accumulate=False, tied=True)

ARCHITECTURES = {
    **{name: Architecture(*entry) for name, entry in BACKBONES.items()},
    "lenet5": Architecture(LeNetConfig(), "LeNet-5 as LeCun et al. built it, for characters"),
    "crnn_tiny": Architecture(TinyRecognizerConfig(), "compact CTC recognizer (the default for text)", TaskName.READ),
    "crnn": Architecture(CrnnConfig(), "Table VII: GRCNN, BiLSTM and CTC", TaskName.READ),
    "crnn2017": Architecture(_CRNN_2017, "the 2017 model, with the original GRCL", TaskName.READ),
    "aster": Architecture(AsterConfig(), "TPS rectifier, GRCNN and bidirectional attention", TaskName.READ),
    "sdnn": Architecture(InkConfig(), "handwriting: a sliding-window recognizer (SDNN)", TaskName.READ),
    "segmenter": Architecture(
        InkConfig(reader="segmenter"), "handwriting: oversegmentation, then recognition", TaskName.READ
    ),
    "cheque": Architecture(ChequeConfig(), "finds and reads the amount on a whole cheque", TaskName.READ),
    "pen": Architecture(PenConfig(), "pen strokes, as AMAP images (the default for strokes)", TaskName.READ),
    "retinanet": Architecture(
        DetectorConfig(), "Table IX: FPN and focal loss (the default for boxes)", TaskName.DETECT
    ),
    "freeanchor": Architecture(
        DetectorConfig(detector="freeanchor"), "RetinaNet with learned anchor matching", TaskName.DETECT
    ),
    "refinedet": Architecture(REFINEDET, "refines its anchors, then detects from those", TaskName.DETECT),
    "dbnet": Architecture(
        DBNetConfig(), "text lines at any angle (the default for quadrilaterals)", TaskName.DETECT_TEXT
    ),
}

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "shipped"
SHIPPED_MODELS = {
    "mnist": ShippedModel("lenet5 trained on MNIST: one handwritten digit"),
    "cifar10": ShippedModel("grcnn_tiny trained on CIFAR-10: ten kinds of animals and vehicles"),
    "words": ShippedModel(
        "crnn_tiny trained mostly on generated images: a cropped word or line of Latin script", TaskName.READ
    ),
    "handwriting": ShippedModel("crnn_tiny trained on real and generated handwriting: a word or line", TaskName.READ),
    "amounts": ShippedModel(
        "sdnn trained on generated ink: a written or printed amount, as an exact value", TaskName.READ
    ),
    "pen-digits": ShippedModel("pen trained on generated strokes: a number written with a pen", TaskName.READ),
    "pen-words": ShippedModel("pen trained on generated strokes: a letter or word written with a pen", TaskName.READ),
    "text-detector": ShippedModel("dbnet trained on generated pages and scenes: lines of text", TaskName.DETECT_TEXT),
}
DOWNLOADED_MODELS = {
    "imagenet": ShippedModel("gated_resnet50 with timm's weights: 1,000 classes; downloaded on first use")
}


def get_network_config(architecture: str, settings: Mapping[str, Any] | None = None) -> NetworkConfig:
    if is_backbone_name(architecture):
        return get_backbone_config(architecture, settings or {})
    if architecture not in ARCHITECTURES:
        hint = format_suggestion(architecture, list(ARCHITECTURES))
        if architecture in SHIPPED_MODELS | DOWNLOADED_MODELS or "/" in architecture or Path(architecture).is_dir():
            hint = " (to start from a trained model, use `init_from`)"
        raise UsageError(f"unknown architecture {architecture}{hint}; `grcnn list` names them")
    return apply_overrides(ARCHITECTURES[architecture].config, settings or {})


def find_closest_architecture(config: NetworkConfig) -> str:
    """Return the architecture whose defaults are nearest to `config`. Checkpoints store all settings, so any loads."""
    if isinstance(config, ResNetConfig):
        return GATED_PREFIX + config.resnet.partition(".")[0]
    if isinstance(config, DetectorConfig):
        return config.detector

    def count_differences(name: str) -> int:
        preset = ARCHITECTURES[name].config
        return sum(getattr(preset, field) != getattr(config, field) for field in config.__struct_fields__)

    return min(
        (name for name, entry in ARCHITECTURES.items() if type(entry.config) is type(config)), key=count_differences
    )


def get_task_name(config: object) -> TaskName:
    """Return the task of a network config. A custom module is a classifier."""
    return next(
        (entry.task for entry in ARCHITECTURES.values() if type(entry.config) is type(config)), TaskName.CLASSIFY
    )
