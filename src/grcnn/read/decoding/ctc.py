"""CTC kernels that need no graph: best-path decoding of a batch, and the probability of one string."""

import numpy as np

from grcnn.utils.jit import tiered_kernel


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalize the last axis of `logits`."""
    probabilities = np.exp(logits - logits.max(-1, keepdims=True))
    probabilities /= probabilities.sum(-1, keepdims=True)
    return probabilities


def decode_best_paths(logits: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """[N, frames, labels] -> each line's labels [L], frame spans [L, 2] and probability over all alignments."""
    best = logits.argmax(2)
    is_boundary = np.diff(best, axis=1, prepend=0, append=0) != 0
    lines, starts = np.nonzero(is_boundary[:, :-1] & (best > 0))
    ends = np.nonzero(is_boundary[:, 1:] & (best > 0))[1] + 1
    labels, spans = best[lines, starts], np.column_stack([starts, ends])
    offsets = lines.searchsorted(np.arange(len(logits) + 1)).tolist()
    return [
        (labels[start:end], spans[start:end], compute_string_probability(probabilities, labels[start:end]))
        for probabilities, start, end in zip(compute_softmax(logits), offsets, offsets[1:], strict=False)
    ]


@tiered_kernel(lambda probabilities, labels: len(probabilities) * (1 + len(labels)))
def compute_string_probability(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Run CTC's forward algorithm on [frames, labels]. Odd states are labels; even states are blanks (label 0).

    Sums are in float64, without logarithms; a probability under 1e-300 is 0.
    """
    scores = np.zeros(2 * len(labels) + 1)
    scores[0] = 1.0
    for frame in probabilities:
        for state in range(len(scores) - 1, -1, -1):
            score, index = scores[state], state // 2
            if state:
                score += scores[state - 1]
            if state % 2 and index and labels[index] != labels[index - 1]:
                score += scores[state - 2]
            score *= frame[labels[index] if state % 2 else 0]
            scores[state] = score if score > 1e-300 else 0.0  # subnormal numbers are slow
    return min(1.0, float(scores[-1] + (scores[-2] if len(labels) else 0.0)))


def compute_label_only_probability(probabilities: np.ndarray, label: int) -> float:
    """Return the probability that [frames, labels] emit `label` at least once, and no other."""
    blanks = probabilities[:, 0].astype(np.float64)
    return float(np.clip((blanks + probabilities[:, label]).prod() - blanks.prod(), 0, 1))


def compute_mean_emission_probability(logits: np.ndarray) -> float:
    """Return the best label's mean probability in the frames of [frames, labels] where it is not the blank, or 0."""
    emitting = logits[logits.argmax(1) > 0]
    return float(compute_softmax(emitting).max(1).mean()) if len(emitting) else 0.0
