"""The stochastic diagonal Levenberg-Marquardt method that trained LeNet-5: one update for each sample."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from grcnn.classify.recipes import ClassifyRecipe
from grcnn.engine import distributed
from grcnn.engine.optimizers import compute_lr_factor, update_ema
from grcnn.engine.train_step import LossFunction, TrainStep
from grcnn.errors import UsageError
from grcnn.models.backbones.lenet.curvature import estimate_curvatures
from grcnn.models.backbones.lenet.network import LeNet5
from grcnn.runtime.tuning import Tuning

_DAMPING = 0.02  # the paper's mu


class LevenbergMarquardtStep(TrainStep):
    """Updates after each sample of a batch. The first batch of an epoch also provides that epoch's curvatures.

    The initial weights are so small that curvature starts near 0 and soon grows a thousandfold; steps based on the
    first estimate would saturate every unit. So curvatures are re-estimated on each of the first `2 * warmup_steps`
    batches.
    """

    recipe: ClassifyRecipe

    def __init__(self, network: nn.Module, sample: Tensor, recipe: ClassifyRecipe, tuning: Tuning) -> None:
        if type(network) is not LeNet5 or recipe.loss == "cross_entropy":
            raise UsageError("`optimizer='levenberg_marquardt'` requires lenet5 with `loss='mse'` or `loss='map'`")
        if network.output.codes.requires_grad:
            raise UsageError(
                "`optimizer='levenberg_marquardt'` cannot train the output codes; choose another optimizer"
            )
        if distributed.get_world_size() > 1 or recipe.accumulate_batches > 1 or recipe.mixup:
            raise UsageError(
                "`optimizer='levenberg_marquardt'` requires one process, `accumulate_batches=1` and `mixup=0`"
            )
        super().__init__(network, sample, replace(recipe, optimizer="sgd"), tuning)
        self.recipe, self.optimizers = recipe, []
        self._curvatures: list[Tensor] = []
        self._curvature_epoch = -1

    def compile_network(self, trial: LossFunction) -> None:
        """Do nothing: the Numba kernel is always compiled."""

    def run_step(self, losses: Iterable[LossFunction], progress: float, updates: int) -> Tensor:
        (batch_loss,) = losses
        if updates < 2 * self.recipe.warmup_steps:
            self._curvature_epoch = -1
        loss = batch_loss(
            partial(self._train_on_batch, self.recipe.peak_lr * compute_lr_factor(self.recipe, progress, updates))
        )
        if self.average is not None:
            update_ema(self.average, self.network, self.recipe.ema, updates)
        return loss

    def _train_on_batch(self, learning_rate: float, images: Tensor, targets: Tensor, epoch: int) -> Tensor:
        network = cast(LeNet5, self.network)
        if epoch != self._curvature_epoch:
            self._curvatures, self._curvature_epoch = estimate_curvatures(network, images), epoch
        pairs = zip(network.parameters(), self._curvatures, strict=True)
        learning_rates = [
            learning_rate * parameter.requires_grad / (_DAMPING + curvature) for parameter, curvature in pairs
        ]
        reject_penalty = self.recipe.rubbish if self.recipe.loss == "map" else -math.inf
        return torch.tensor(run_online_updates(network, images, targets, learning_rates, reject_penalty))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"curvatures": self._curvatures, "measured_in": self._curvature_epoch}

    def load_state_dict(self, state: dict[str, Any], source: object) -> None:
        super().load_state_dict(state, source)
        pairs = zip(self.network.parameters(), state["curvatures"], strict=bool(state["curvatures"]))
        self._curvatures = [saved.reshape(parameter.shape) for parameter, saved in pairs]  # the kernel checks no bounds
        self._curvature_epoch = state["measured_in"]


@torch.no_grad()
def run_online_updates(
    network: LeNet5, images: Tensor, targets: Tensor, learning_rates: list[Tensor], reject_penalty: float
) -> float:
    """Run SGD after each image, with a learning rate for each parameter element. Return the mean loss."""
    from grcnn.models.backbones.lenet.kernels import run_online_sgd

    parameters = list(network.parameters())
    values, steps = _to_row_arrays(parameters), _to_row_arrays(learning_rates)
    layers = tuple((*values[index : index + 2], *steps[index : index + 2]) for index in range(0, len(values), 2))
    tables = np.argwhere(np.ones(network.c1.weight.shape[:2])).copy(), _to_array(network.c3.table)
    loss = run_online_sgd(
        _to_array(images.flatten(2)),
        _to_array(targets),
        layers,
        tables,
        _to_array(network.output.codes),
        reject_penalty,
    )
    for parameter, updated in zip(parameters, values, strict=True):
        parameter.copy_(torch.from_numpy(updated).view(parameter.shape))
    return loss


def _to_row_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Convert alternating weights and biases to the kernel's layout: a row for each 5x5 kernel, map or unit."""
    rows = [tensors[0].flatten(0, 1), *tensors[1:]]
    return [_to_array(tensor if index % 2 else tensor.reshape(len(tensor), -1)) for index, tensor in enumerate(rows)]


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
