"""Optimizers, learning rate schedules and the exponential moving average (EMA) of the weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from grcnn.engine.recipe import Recipe
from grcnn.errors import UsageError
from grcnn.layers import DeformableConv2d


class Muon(torch.optim.Optimizer):
    """Momentum with an orthogonalized update (Keller Jordan), for convolution filters.

    `torch.optim.Muon` takes only matrices, and always computes in bf16, which many CPUs emulate slowly.
    """

    def __init__(self, groups: list[dict[str, Any]], recipe: Recipe, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": recipe.peak_lr})
        self.recipe = recipe
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for lr, weight in ((group["lr"], weight) for group in self.param_groups for weight in group["params"]):
            if weight.grad is None:
                continue
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocity = self.state[weight]["velocity"].mul_(self.recipe.momentum).add_(weight.grad)
            update = weight.grad.add(velocity, alpha=self.recipe.momentum) if self.recipe.nesterov else velocity
            rows = update.movedim(1, -1)  # channels-last, so that flattening does not copy
            direction = orthogonalize(rows.flatten(1).to(self.dtype)).reshape(rows.shape).movedim(-1, 1)
            weight.mul_(1 - lr * self.recipe.weight_decay).sub_(direction.to(weight.dtype).mul_(lr))


def orthogonalize(matrix: Tensor, steps: int = 3) -> Tensor:
    """Move the singular values towards 1 with a quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T, steps).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def create_optimizers(
    network: nn.Module, recipe: Recipe, dtype: torch.dtype, muon_exclusions: Collection[Tensor] | None = None
) -> list[torch.optim.Optimizer]:
    """The groups depend only on the structure of `network`, so a resumed run recreates them.

    Muon takes the spatial filters except `muon_exclusions`. By default those are the offset convolutions of deformable
    layers, which start at zero and need small steps.
    """
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    head = {parameter for name, parameter in network.named_parameters() if name.startswith("head.")}
    # Adam's step size ignores the gradient's magnitude, so a sensitive module can declare a smaller learning rate.
    adam_scales: dict[nn.Parameter, Any] = {
        parameter: module.adam_lr_scale
        for module in network.modules()
        if hasattr(module, "adam_lr_scale")
        for parameter in module.parameters()
    }

    def create_groups(members: list[nn.Parameter], base_lr: float, *, adam: bool = False) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for parameter in members:
            decay = recipe.weight_decay if not adam or parameter.ndim > 1 else 0.0
            scale = (recipe.head_ratio if parameter in head else 1) * (adam_scales.get(parameter, 1) if adam else 1)
            groups[base_lr * scale, decay].append(parameter)
        return [{"params": group, "lr": lr, "weight_decay": decay} for (lr, decay), group in groups.items()]

    optimizers: list[torch.optim.Optimizer] = []
    if recipe.optimizer == "sgd":
        groups, nesterov = create_groups(parameters, recipe.peak_lr), recipe.nesterov and recipe.momentum > 0
        optimizers.append(torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=nesterov, fused=True))
    elif recipe.optimizer == "adadelta":
        optimizers.append(torch.optim.Adadelta(create_groups(parameters, recipe.peak_lr), rho=recipe.momentum))
    elif recipe.optimizer == "levenberg_marquardt":
        raise UsageError("optimizer=levenberg_marquardt supports only lenet5; choose another optimizer")
    else:
        if muon_exclusions is None:
            muon_exclusions = {m.offsets.weight for m in network.modules() if isinstance(m, DeformableConv2d)}
        is_muon = recipe.optimizer == "muon"
        filters = dict.fromkeys(p for p in parameters if is_muon and _is_spatial_filter(p) and p not in muon_exclusions)
        if filters:
            optimizers.append(Muon(create_groups(list(filters), recipe.peak_lr), recipe, dtype))
        if others := [parameter for parameter in parameters if parameter not in filters]:
            groups = create_groups(others, recipe.peak_lr * (recipe.adam_ratio if is_muon else 1), adam=True)
            optimizers.append(torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers


def _is_spatial_filter(parameter: Tensor) -> bool:
    """Wider than one pixel, and over more channels than an image has."""
    return parameter.ndim == 4 and parameter.shape[3] > 1 and parameter.shape[1] > 3


def step_optimizer(optimizer: torch.optim.Optimizer, lr_factor: float | Tensor) -> None:
    """Step at `lr_factor` times the peak learning rates. A CUDA graph needs the factor as a tensor."""
    is_capturing = isinstance(lr_factor, Tensor) and torch.cuda.is_current_stream_capturing()
    for group in optimizer.param_groups:
        group.update(lr=group["peak_lr"] * lr_factor, capturable=is_capturing)
    optimizer.step()
    for group in optimizer.param_groups:  # so that the saved state loads on any device
        group.update(lr=group["peak_lr"], capturable=False)


def compute_lr_factor(recipe: Recipe, progress: float, updates: int) -> float:
    """Return the fraction of the peak learning rate at `progress`, from 0 to 1, including warmup."""
    milestone_count = sum(progress >= milestone for milestone in recipe.milestones)
    decay = {
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "step": math.prod((recipe.drops + recipe.drops[-1:] * milestone_count)[:milestone_count]),
        "constant": 1.0,
    }[recipe.schedule]
    return decay * min(1, (updates + 1) / (recipe.warmup_steps + 1))


@torch.no_grad()
def update_ema(average: nn.Module, network: nn.Module, decay: float, updates: int) -> None:
    weight = 1 - min(decay, updates / (updates + 10))  # so that the random initialization decays quickly
    averaged, current = ([*module.parameters(), *module.buffers()] for module in (average, network))
    starts, ends = ([x for x in tensors if x.is_floating_point()] for tensors in (averaged, current))
    torch._foreach_lerp_(starts, ends, weight)
    for target, source in zip(averaged, current, strict=True):
        if not target.is_floating_point():
            target.copy_(source)
