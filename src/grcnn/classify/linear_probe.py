"""Initializes a new classification layer by logistic regression on the pretrained embeddings.

Fine-tuning from a random layer first distorts the pretrained features (Kumar et al. 2022).
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.layers import RecurrentLayer

_L2_PENALTY = 2e-4  # on embeddings whose mean squared norm is 1
_MAX_ITERATIONS = 50
_RIDGE_PENALTY, _MAX_RIDGE_COUNT = 0.3, 1000


def zero_last_step(layer: RecurrentLayer) -> None:
    """Make a gated ResNet layer's last step the identity, by zeroing the BatchNorm that ends its residual branch.

    That step specializes most in the pretraining classes (Yosinski et al. 2014). It still gets gradients.
    """
    norm = [module for module in layer.transforms[-1].modules() if isinstance(module, nn.BatchNorm2d)][-1]
    for parameter in norm.parameters():
        nn.init.zeros_(parameter)


def compute_leave_one_out_error(embeddings: Tensor, targets: Tensor) -> float:
    """Return the mean squared error of ridge regression onto one-hot `targets`, on at most the first 1,000 samples."""
    embeddings, one_hot = embeddings[:_MAX_RIDGE_COUNT], functional.one_hot(targets[:_MAX_RIDGE_COUNT]).float()
    mean, scale = _compute_normalization(embeddings)
    normalized = (embeddings - mean) / scale
    inverse = torch.linalg.inv(normalized @ normalized.T + 1 + _RIDGE_PENALTY * torch.eye(len(normalized)))
    return (inverse @ one_hot / inverse.diag()[:, None]).square().sum(1).mean().item()


def _compute_normalization(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    mean, std = embeddings.mean(0), embeddings.std(0, correction=0)
    scale = std + std.mean() + 1e-8  # partial standardization, which does not amplify rarely active channels
    return mean, scale * ((embeddings - mean) / scale).square().sum(1).mean().sqrt().clamp(min=1e-3)


def fit_linear_probe(
    embeddings: Tensor, class_count: int, compute_loss: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    """Return the linear layer's state dict that minimizes `compute_loss(logits)` plus an L2 penalty, by L-BFGS."""
    mean, scale = _compute_normalization(embeddings)
    normalized = (embeddings - mean) / scale
    weight, bias = (torch.zeros(class_count, *shape, requires_grad=True) for shape in (mean.shape, ()))
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_MAX_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_objective() -> Tensor:
        optimizer.zero_grad()
        objective = compute_loss(torch.addmm(bias, normalized, weight.T)) + _L2_PENALTY / 2 * weight.square().sum()
        objective.backward()
        return objective.detach()

    optimizer.step(compute_objective)
    raw_weight = weight.detach() / scale
    return {"weight": raw_weight, "bias": bias.detach() - raw_weight @ mean}
