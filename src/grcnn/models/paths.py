"""Resolving a model reference (a path, a hub id or a shipped model's name) to a checkpoint directory."""

import os
from pathlib import Path

from grcnn.errors import InputError, UsageError, format_suggestion
from grcnn.io.directories import RUN_FILE
from grcnn.models.hub import HUB_PREFIX, download_checkpoint
from grcnn.models.imagenet import prepare_imagenet_checkpoint
from grcnn.models.model_config import CONFIG_FILE, MODEL_DIRECTORY, WEIGHTS_FILE
from grcnn.models.registry import ARCHITECTURES, DOWNLOADED_MODELS, SHIPPED_DIRECTORY, SHIPPED_MODELS


def is_onnx_path(model: str | os.PathLike[str]) -> bool:
    name = os.fspath(model)
    return name.lower().endswith(".onnx") and not name.startswith(HUB_PREFIX) and not Path(name).is_dir()


def resolve_checkpoint_directory(model: str | os.PathLike[str]) -> Path:
    """Return the directory with `model`'s config and weights. An existing checkpoint path wins over a shipped name."""
    name = os.fspath(model)
    path = download_checkpoint(name) if name.startswith(HUB_PREFIX) else Path(model)
    if path.name in (CONFIG_FILE, WEIGHTS_FILE) and path.is_file():
        path = path.parent
    for directory in (path / MODEL_DIRECTORY, path):
        if (directory / CONFIG_FILE).exists() or (directory / WEIGHTS_FILE).exists():
            return directory
    if (path / RUN_FILE).exists():
        raise InputError(f"{name}: this run has saved no model yet; wait for it, or continue it with `resume`")
    if name in SHIPPED_MODELS:
        return SHIPPED_DIRECTORY / name
    if name in DOWNLOADED_MODELS:
        return prepare_imagenet_checkpoint()
    if is_onnx_path(model):
        raise UsageError(f"{name}: an ONNX file can only predict; pass the checkpoint that it was exported from")
    if path.is_file():
        raise InputError(f"{name}: a model is a directory; convert the GRCNN authors' checkpoints with `grcnn import`")
    if path.exists():
        raise InputError(f"{name}: contains no {CONFIG_FILE}; pass a run directory or a checkpoint directory")
    if name in ARCHITECTURES:
        raise UsageError(f"{name} is an architecture, without weights; train it first, or name a shipped model")
    hint = format_suggestion(name, [*SHIPPED_MODELS, *DOWNLOADED_MODELS])
    raise InputError(f"{name}: no such directory or shipped model{hint}; `grcnn list` names the shipped models")
