"""Converts checkpoints of the GRCNN authors' code (Jianf-Wang/GRCNN)."""

import re
from pathlib import Path

import msgspec

from grcnn.classify.recipes import CIFAR10_INPUTS, CIFAR100_INPUTS
from grcnn.errors import InputError, UsageError
from grcnn.models.checkpoint import (
    Weights,
    copy_weights,
    get_canonical_keys,
    load_weights,
)
from grcnn.models.configs.backbones import PaperConfig
from grcnn.models.factory import build_network
from grcnn.models.imagenet import IMAGENET_INPUTS, get_imagenet_labels
from grcnn.models.model_config import ModelConfig
from grcnn.transforms.preprocessing import Preprocessing
from grcnn.utils.settings import apply_overrides
from grcnn.utils.text import normalize_label, read_text

_UNUSED_KEYS = re.compile(r"\.d_bn_1e\.")

# Module names: this package's -> the authors'. Layers and steps count from 0 here, and from 1 there.
_MODULES = {
    "stem.first": "{stem}",
    "stem.out.norm": "bn1",
    "stem.second": "conv2",
    "layers.{layer}.start.norm": "{stage}.bn_f",
    "layers.{layer}.start.conv": "{stage}.conv_f",
    "layers.{layer}.gate.drive.norm": "{stage}.bn_g_f",
    "layers.{layer}.gate.drive.conv": "{stage}.conv_g_f",
    "layers.{layer}.gate.feedback.{step}.norm": "{stage}.iter_g_{step}.0",
    "layers.{layer}.gate.feedback.{step}.conv": "{stage}.conv_g_r",
    "layers.{layer}.transforms.{step}.norm": "{stage}.iter_{step}.0",
    "layers.{layer}.transforms.{step}.reduce": "{stage}.iter_{step}.2",
    "layers.{layer}.transforms.{step}.reduced.norm": "{stage}.iter_{step}.3",
    "layers.{layer}.transforms.{step}.middle": "{stage}.iter_{step}.5",
    "layers.{layer}.transforms.{step}.mixed.norm": "{stage}.iter_{step}.6",
    "layers.{layer}.transforms.{step}.expand": "{stage}.iter_{step}.{expand}",
    "transitions.{layer}.shortcut.norm": "{stage}.d_bn",
    "transitions.{layer}.shortcut.conv": "{stage}.d_conv",
    "transitions.{layer}.main.norm": "{stage}.d_bn_1",
    "transitions.{layer}.main.reduce": "{stage}.d_conv_1",
    "transitions.{layer}.main.reduced.norm": "{stage}.d_bn_3",
    "transitions.{layer}.main.middle": "{stage}.d_conv_3",
    "transitions.{layer}.main.expand": "{stage}.d_conv_1e",
    "head.activation.norm": "lastact.0",
    "head.linear": "classifier",
}
_SELECTIVE_KERNEL_MODULES = {
    "branches.0.conv": "conv.0.0",
    "branches.0.out.norm": "conv.0.1",
    "branches.1.conv": "conv.1.0",
    "branches.1.out.norm": "conv.1.1",
    "attention.squeeze": "fc1.0",
    "attention.hidden.norm": "fc1.1",
    "attention.select": "fc2",
}


def convert_state_dict(state_dict: Weights, path: Path) -> tuple[PaperConfig, Weights]:
    """Infer the architecture from the tensors, and convert their keys."""
    state_dict = {key: value for key, value in state_dict.items() if not _UNUSED_KEYS.search(key)}
    try:
        config = apply_overrides(_infer_config(state_dict), {})  # validates the settings' ranges
    except KeyError as error:
        raise InputError(
            f"{path}: lacks {error.args[0]}; expected a complete classifier of the GRCNN authors"
        ) from error
    except (IndexError, TypeError, ValueError, ZeroDivisionError, UsageError) as error:
        raise InputError(f"{path}: tensor shapes do not match the GRCNN authors' code ({error})") from error
    network = build_network(config)
    expected, modules = network.state_dict(), _map_module_names(config)
    names = {key: f"{modules[key.rpartition('.')[0]]}.{key.rpartition('.')[2]}" for key in get_canonical_keys(network)}
    if extra := state_dict.keys() - set(names.values()):
        raise InputError(f"{path}: contains the unexpected key {min(extra)}")
    for key, source_key in names.items():
        if source_key not in state_dict:
            raise InputError(f"{path}: lacks the required key {source_key}")
        if state_dict[source_key].shape != expected[key].shape:
            raise InputError(
                f"{path}: {source_key} has shape {list(state_dict[source_key].shape)}, "
                f"expected {list(expected[key].shape)}"
            )
    load_weights(network, {key: state_dict[source_key] for key, source_key in names.items()}, path)
    return config, copy_weights(network)


def _format_stage_name(imagenet: bool, layer: int) -> str:
    return f"layer{layer + 1}" if imagenet else f"stage_{layer + 1}"


def _infer_config(state_dict: Weights) -> PaperConfig:
    imagenet = not any(key.startswith("stage_") for key in state_dict)
    stages = [_format_stage_name(imagenet, layer) for layer in range(4 if imagenet else 3)]
    selective = any(".fc1." in key for key in state_dict)
    widths = tuple(len(state_dict[f"{stage}.iter_1.2.weight"]) for stage in stages)
    feedback = state_dict[f"{stages[0]}.conv_g_r.weight"]
    steps = tuple(
        sum(bool(re.fullmatch(rf"{stage}\.iter_\d+\.0\.weight", key)) for key in state_dict) for stage in stages
    )
    return PaperConfig(
        stem="imagenet" if imagenet else "cifar",
        steps=steps,
        widths=widths,
        expansion=len(feedback) // widths[0],
        groups=len(feedback) // feedback.shape[1],
        transform="selective" if selective else "bottleneck",
        dense=imagenet if selective else state_dict[f"{stages[0]}.iter_1.5.weight"].shape[1] == widths[0],
        tied=max(steps) > 1 and _are_steps_tied(state_dict),
        num_classes=len(state_dict["classifier.weight"]),
        in_channels=state_dict["conv1.weight" if imagenet else "conv_3x3.weight"].shape[1],
        bn_momentum=0.1 if imagenet else 0.05,
    )


def _are_steps_tied(state_dict: Weights) -> bool:
    """A tied checkpoint has the keys of an untied one, so only equal values identify it."""
    shared = (
        key for key in state_dict if re.search(r"\.iter_\d+\.", key) and (state_dict[key].ndim == 4 or ".5." in key)
    )
    return all(state_dict[key].equal(state_dict[re.sub(r"\.iter_\d+\.", ".iter_1.", key)]) for key in shared)


def _map_module_names(config: PaperConfig) -> dict[str, str]:
    imagenet = config.stem == "imagenet"
    fixed = {
        "stem": "conv1" if imagenet else "conv_3x3",
        "expand": 6 if config.transform == "selective" else 8,
    }
    names = {
        name.format(layer=layer, step=step): source_name.format(
            stage=_format_stage_name(imagenet, layer), step=step + 1, **fixed
        )
        for layer, steps in enumerate(config.steps)
        for step in range(steps)
        for name, source_name in _MODULES.items()
    }
    return names | {
        f"{name}.{child}": f"{source_name}.{source_child}"
        for name, source_name in names.items()
        for child, source_child in _SELECTIVE_KERNEL_MODULES.items()
        if name.endswith(".middle")
    }


_CIFAR10_LABELS = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def build_imported_config(architecture: str, network: PaperConfig, labels_file: Path | None) -> ModelConfig:
    classes = network.num_classes
    index_labels = [str(number) for number in range(classes)]
    labels, label_ids = index_labels, list[str]()
    if labels_file:
        labels = [normalize_label(line.strip()) for line in read_text(labels_file).splitlines() if line.strip()]
        if len(labels) != classes or len(set(labels)) != classes:
            raise InputError(f"{labels_file}: must contain {classes} distinct class names, one per line")
    elif classes == 1000:
        labels, label_ids = get_imagenet_labels()
    elif classes == 10 and network.stem == "cifar":
        labels, label_ids = _CIFAR10_LABELS, index_labels
    inputs = IMAGENET_INPUTS if network.stem == "imagenet" else CIFAR100_INPUTS if classes == 100 else CIFAR10_INPUTS
    return ModelConfig(
        task="classify",
        architecture=architecture,
        network=msgspec.structs.asdict(network),
        preprocessing=msgspec.convert(inputs, Preprocessing) if network.in_channels == 3 else None,
        labels=labels,
        label_ids=label_ids,
    )
