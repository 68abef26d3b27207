"""Checkpoint I/O: `config.json` beside `model.safetensors`, and torch's own files."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from grcnn.errors import InputError
from grcnn.models.model_config import CONFIG_FILE, WEIGHTS_FILE, ModelConfig, require_regular_file
from grcnn.utils.atomic import encode_json, write_directory_atomically

type Weights = dict[str, Tensor]

_MAX_COMPRESSION_RATIO = 10  # torch does not compress, but the file may have been repacked


class SkipWeightInit(TorchFunctionMode):
    """Skips random initialization, which takes longer than loading the weights that replace it."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def get_canonical_keys(network: nn.Module) -> dict[str, str]:
    """Map each state-dict key to the first key with the same tensor: itself, unless the tensor is tied."""
    keys_by_id: dict[int, str] = {}
    return {key: keys_by_id.setdefault(id(value), key) for key, value in network.state_dict(keep_vars=True).items()}


def copy_weights(network: nn.Module) -> Weights:
    """Copy the state dict to the CPU, with each tied tensor once."""
    state = network.state_dict()
    return {
        key: state[key].to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, canonical_key in get_canonical_keys(network).items()
        if key == canonical_key
    }


def are_all_finite(weights: Mapping[str, Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in weights.values())


def save_checkpoint(directory: Path, config: ModelConfig, weights: Weights) -> None:
    write_directory_atomically(
        directory, {CONFIG_FILE: encode_json(config), WEIGHTS_FILE: safetensors.torch.save(weights)}
    )


def read_weights(directory: Path) -> Weights:
    path = directory / WEIGHTS_FILE
    try:
        weights = safetensors.torch.load_file(require_regular_file(path))
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path}: corrupt ({error}); restore it from a copy") from error
    validate_weights(weights, path)
    return weights


def validate_weights(weights: Mapping[str, Tensor], source: object) -> None:
    for key, tensor in weights.items():
        is_dense = tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)
        if not is_dense or tensor.is_quantized or (tensor.is_floating_point() and tensor.itemsize == 1):
            raise InputError(f"{source}: {key} is sparse, quantized or without values; save the weights as float32")
    if not are_all_finite(weights):
        raise InputError(f"{source}: corrupt (some weights are not finite); restore it from a copy")


def validate_tied_weights(network: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    for key, canonical_key in get_canonical_keys(network).items():
        if (
            key != canonical_key
            and key in weights
            and canonical_key in weights
            and not weights[key].equal(weights[canonical_key])
        ):
            raise InputError(
                f"{source}: {key} differs from {canonical_key}, but this model ties them; use `tied=False`"
            )


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Load strictly: a missing, unexpected, misshapen or wrongly untied tensor raises an error that names its key."""
    canonical_keys, state = get_canonical_keys(network), network.state_dict()
    for key, tensor in weights.items():
        if key not in canonical_keys:
            raise InputError(f"{source}: has the unexpected key {key}")
        if tensor.shape != state[key].shape:
            raise InputError(f"{source}: {key} is {list(tensor.shape)}, not {list(state[key].shape)}")
    for canonical_key in canonical_keys.values():
        if canonical_key not in weights:
            raise InputError(f"{source}: lacks {canonical_key}, which this model needs")
    validate_tied_weights(network, weights, source)
    network.load_state_dict({key: weights[canonical_key] for key, canonical_key in canonical_keys.items()})


def load_optimizer(optimizer: torch.optim.Optimizer, saved: Mapping[str, Any]) -> None:
    """Copy the state into each parameter's shape and strides, which fused optimizer steps assume without checking."""
    settings, state = set(optimizer.param_groups[0]), {}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    indices = [index for group in saved["param_groups"] for index in group["params"]]
    for index, parameter in zip(indices, parameters, strict=True):
        state[index] = {
            name: (torch.empty(()) if name == "step" else torch.empty_like(parameter)).copy_(value)
            for name, value in saved["state"].get(index, {}).items()
        }
    optimizer.load_state_dict({"param_groups": saved["param_groups"], "state": state})
    if not settings <= optimizer.param_groups[0].keys():
        raise ValueError("it belongs to another optimizer")


def load_matching_weights(network: nn.Module, weights: Mapping[str, Tensor], source: object) -> list[str]:
    """Load the tensors whose keys and shapes match, for fine-tuning. Return the keys of the others."""
    validate_tied_weights(network, weights, source)
    initial = copy_weights(network)
    matching = {key: weights[key] for key in initial if key in weights and weights[key].shape == initial[key].shape}
    if not any(tensor.ndim > 2 for tensor in matching.values()) and len(matching) < len(initial) / 2:
        raise InputError(f"{source}: none of its convolutions match this architecture; omit `model` to keep its own")
    load_weights(network, initial | matching, source)
    return [key for key in initial if key not in matching]


def read_torch_file(path: Path) -> Any:
    """Read a `torch.save` file without running code. A corrupt or unsafe file may raise any exception."""
    validate_torch_archive(path)
    with path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def validate_torch_archive(path: Path) -> None:
    """Check the size and checksums of a `torch.save` zip archive, the only format that torch loads safely."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise ValueError("it decompresses to far more than its size")
        if archive.testzip():  # torch ignores the checksums
            raise ValueError("a checksum is wrong")
