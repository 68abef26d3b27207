"""The named GRCNN classifiers and gated ResNets, which are also the detectors' backbones."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from grcnn.errors import UsageError, format_suggestion
from grcnn.models.configs.backbones import NetworkConfig, PaperConfig, ResNetConfig, TinyConfig
from grcnn.utils.settings import apply_overrides

GATED_PREFIX = "gated_"  # before the name of any of timm's plain ResNets
# Fine-tuning freezes these, but not their gates.
FROZEN_PREFIXES = ("stem", "layers.0.start", "layers.0.transforms")
IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

_GRCNN56 = PaperConfig(stem="cifar", steps=(3, 5, 7), widths=(128, 160, 192), groups=16, bn_momentum=0.05)
_GRCNN110 = replace(_GRCNN56, steps=(6, 9, 18))
_SKGRCNN110 = replace(_GRCNN110, transform="selective", widths=(192, 320, 448), expansion=2)
_STUDY = replace(_GRCNN56, transform="conv", steps=(3, 3, 3), widths=(128,) * 3, groups=None, tied_gates=None)
_GRCNN55 = PaperConfig(
    stem="imagenet", steps=(3, 3, 4, 3), widths=(64, 128, 256, 512), groups=32, dense=True, num_classes=1000
)
_GRCNN109 = replace(_GRCNN55, steps=(3, 3, 22, 3))
_SKGRCNN55 = replace(_GRCNN55, transform="selective", widths=(128, 256, 512, 1024), expansion=2)
_SKGRCNN109 = replace(_SKGRCNN55, steps=_GRCNN109.steps)
_RCNN55 = replace(_GRCNN55, gated=False, accumulate=False)
_RCNN24 = replace(_RCNN55, transform="conv", steps=(2, 2, 2, 2), widths=(128, 256, 512, 1024))

# Each with its summary.
BACKBONES: dict[str, tuple[NetworkConfig, str]] = {
    "grcnn_tiny": (TinyConfig(), "compact improved GRCNN for CPUs"),
    "grcnn_study": (_STUDY, "Table I: RCNN, original or improved GRCNN, for 32 pixels"),
    "grcnn56": (_GRCNN56, "GRCNN-56, for 32 pixels"),
    "grcnn110": (_GRCNN110, "GRCNN-110, for 32 pixels"),
    "skgrcnn110": (_SKGRCNN110, "GRCNN-110 with selective kernels"),
    "grcnn55": (_GRCNN55, "GRCNN-55, for 224 pixels"),
    "grcnn109": (_GRCNN109, "GRCNN-109, for 224 pixels"),
    "skgrcnn55": (_SKGRCNN55, "GRCNN-55 with selective kernels"),
    "skgrcnn109": (_SKGRCNN109, "GRCNN-109 with selective kernels"),
    "rcnn24": (_RCNN24, "ungated RCNN-24, for 224 pixels"),
    "rcnn55": (_RCNN55, "ungated RCNN-55, for 224 pixels"),
    "grcnn55_dcn1": (replace(_GRCNN55, deformable=1), "deformable GRCNN-55"),
    "grcnn55_dcn2": (replace(_GRCNN55, deformable=2), "deformable v2 GRCNN-55"),
    "grcnn109_dcn1": (replace(_GRCNN109, deformable=1), "deformable GRCNN-109"),
    "grcnn109_dcn2": (replace(_GRCNN109, deformable=2), "deformable v2 GRCNN-109"),
    "gated_resnet18": (ResNetConfig(resnet="resnet18.a1_in1k"), "ResNet-18 with gates and ImageNet weights"),
    "gated_resnet50": (ResNetConfig(resnet="resnet50.a1_in1k"), "ResNet-50 with gates and ImageNet weights"),
}


def is_backbone_name(name: str) -> bool:
    return name in BACKBONES or name.startswith(GATED_PREFIX)


def get_backbone_config(name: str, settings: Mapping[str, Any]) -> NetworkConfig:
    if not is_backbone_name(name):
        raise UsageError(
            f"{name} is not a GRCNN or gated ResNet{format_suggestion(name, list(BACKBONES))}; `grcnn list` names them"
        )
    return apply_overrides(
        BACKBONES[name][0] if name in BACKBONES else ResNetConfig(resnet=name.removeprefix(GATED_PREFIX)), settings
    )
