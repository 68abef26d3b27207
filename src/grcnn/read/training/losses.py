"""The CTC and attention losses, each a mean over the batch."""

import torch
from torch import Tensor
from torch.nn import functional


def reverse_labels(labels: Tensor) -> Tensor:
    """[N, L], padded with 0 -> each row's labels reversed, still padded at the end."""
    indices = (labels > 0).sum(1, keepdim=True) - 1 - torch.arange(labels.shape[1], device=labels.device)
    return labels.gather(1, indices % labels.shape[1])


def ctc_loss(logits: Tensor, labels: Tensor) -> Tensor:
    frames = torch.full((len(logits),), logits.shape[1])
    scores = logits.log_softmax(2).transpose(0, 1)
    # A generated line can outgrow a fixed input width; its loss is then zero.
    return functional.ctc_loss(scores, labels, frames, (labels > 0).sum(1), reduction="sum", zero_infinity=True) / len(
        logits
    )


def attention_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """[N, 2, L + 1, classes] and [N, 2, L]: half of each decoder's cross-entropy, summed over its steps."""
    targets = functional.pad(labels, (0, 1))
    is_counted = functional.pad(labels > 0, (1, 0), value=True)  # up to and including the end token
    losses = functional.cross_entropy(logits.flatten(0, 2), targets.flatten(), reduction="none")
    return (losses * is_counted.flatten()).sum() / (2 * len(logits))
