"""Reads the state dict from another program's checkpoint, without running its pickled code."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from grcnn.errors import InputError
from grcnn.models.checkpoint import Weights, validate_torch_archive, validate_weights
from grcnn.models.limits import MAX_PARAMETERS

_WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.)+")
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net")


class _Placeholder:
    """Unpickled instead of each object that is not a tensor or a plain container. It discards its arguments."""

    def __init__(self, *_arguments: object) -> None: ...

    def __setstate__(self, _state: object) -> None: ...


def read_state_dict(path: Path) -> Weights:
    """Read a bare or wrapped state dict. Other entries, such as metrics and arguments, are ignored."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; give the checkpoint's .pt or .pth file")
    try:
        content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else _read_with_placeholders(path)
    except Exception as error:  # corrupt archives and rejected pickles raise many exception types
        raise InputError(
            f"{path}: corrupt, in the format before torch 1.6, or unreadable without running pickled code; "
            "save its state_dict() alone with a current torch"
        ) from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _STATE_DICT_KEYS if isinstance(content.get(key), Mapping)), content)
    entries = content.items() if isinstance(content, Mapping) else ()
    weights = {_WRAPPER_PREFIXES.sub("", str(key)): value for key, value in entries if isinstance(value, Tensor)}
    if not weights:
        raise InputError(
            f"{path}: contains no state dict, at the top level or under {', '.join(_STATE_DICT_KEYS)} "
            "(pickled code is never run); save the model's state_dict()"
        )
    if sum(value.numel() for value in weights.values()) > MAX_PARAMETERS:  # views can be far larger than their file
        raise InputError(f"{path}: exceeds the limit of {MAX_PARAMETERS:,} parameters; expected a GRCNN checkpoint")
    validate_weights(weights, path)
    return weights


def _read_with_placeholders(path: Path) -> Any:
    validate_torch_archive(path)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_Placeholder, name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)
