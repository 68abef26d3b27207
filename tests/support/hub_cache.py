"""A hub cache that tests populate. `conftest` keeps the real hub offline."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from torch import nn


@contextmanager
def cache_repository(repository):
    """Yields the directory for that repository's files."""
    directory, commit = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}", "0" * 40
    (directory / "refs").mkdir(parents=True)
    (directory / "refs" / "main").write_text(commit)
    (directory / "snapshots" / commit).mkdir(parents=True)
    try:
        yield directory / "snapshots" / commit
    finally:
        shutil.rmtree(directory)


@contextmanager
def cache_resnet_weights(name):
    """Yields timm's ResNet, whose random weights are cached in place of the published ones."""
    torch.manual_seed(0)
    resnet = timm.create_model(name, zero_init_last=False).eval()
    for norm in resnet.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.running_var):
                nn.init.uniform_(values, 0.5, 1.2)
            for values in (norm.bias, norm.running_mean):
                nn.init.normal_(values, std=0.1)
    with cache_repository(resnet.pretrained_cfg["hf_hub_id"]) as directory:
        save_file(resnet.state_dict(), directory / "model.safetensors")
        yield resnet
