"""Classification losses, each averaged over the batch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from grcnn.classify.recipes import ClassifyRecipe
from grcnn.errors import UsageError
from grcnn.models.model_config import ModelConfig


def classification_loss(
    logits: Tensor, targets: Tensor, recipe: ClassifyRecipe, config: ModelConfig, class_weights: Tensor | None = None
) -> Tensor:
    """`class_weights` scale each sample's loss by its target's weight."""
    if recipe.loss != "cross_entropy":
        penalties = -config.network["temperature"] * logits
        return mse_loss(penalties, targets) if recipe.loss == "mse" else map_loss(penalties, targets, recipe.rubbish)
    if config.rubbish_logit is not None:
        logits = functional.pad(logits, (0, 1), value=config.rubbish_logit)
    smoothing, class_count = recipe.label_smoothing, logits.shape[1]
    if recipe.smooth_others_only:  # torch spreads the smoothing mass over the target class too
        smoothing = min(1.0, smoothing * class_count / (class_count - 1))
    if class_weights is None:
        return functional.cross_entropy(logits, targets, label_smoothing=smoothing)
    # torch's `weight` also scales the smoothing mass, which would pull every prediction toward the rare classes.
    losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    return (losses * class_weights.to(losses.device)[targets]).mean()


def compute_class_weights(recipe: ClassifyRecipe, targets: np.ndarray, class_count: int) -> Tensor | None:
    """Return a weight for each class and for the reject class, scaled to a mean of 1 over `targets`."""
    if recipe.class_weights is None:
        return None
    if recipe.class_weights == "balanced":
        weights = 1 / np.bincount(targets, minlength=class_count + 1).clip(1)
        weights[class_count] = weights[class_count] if class_count in targets else weights[targets].mean()
    elif len(recipe.class_weights) == class_count:
        weights = np.array([*recipe.class_weights, 1.0])
    else:
        raise UsageError(f"`class_weights` must have one value per class ({class_count}), got {recipe.class_weights}")
    return torch.tensor(weights / weights[targets].mean(), dtype=torch.float32)


def mse_loss(penalties: Tensor, targets: Tensor) -> Tensor:
    """Equation 8 of LeCun et al.: the target class's penalty."""
    return functional.nll_loss(-penalties, targets)


def map_loss(penalties: Tensor, targets: Tensor, reject_penalty: float) -> Tensor:
    """Equation 9 of LeCun et al.: also raises the penalties that are below `reject_penalty`."""
    return functional.cross_entropy(-functional.pad(penalties, (0, 1), value=reject_penalty), targets)
