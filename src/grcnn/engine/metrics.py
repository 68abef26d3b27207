"""The error-reject trade-off."""

import numpy as np


def compute_rejection_metrics(
    confidence: np.ndarray, is_correct: np.ndarray, max_error: float | None, threshold: float | None = None
) -> dict[str, float]:
    """Return the fractions of right, wrong and rejected samples at `threshold`.

    With `max_error`, the threshold is the lowest at which at most that fraction of all samples is accepted and wrong.
    A negative `confidence` marks a prediction that is rejected at any threshold.
    """
    if max_error is not None:
        wrong = np.sort(confidence[~is_correct])[::-1]
        allowed_count = int(max_error * len(is_correct) + 1e-9)
        threshold = max(0.0, float(np.nextafter(wrong[allowed_count], 2))) if allowed_count < len(wrong) else 0.0
    if threshold is None:
        return {}
    is_accepted = confidence >= threshold
    return {
        "min_confidence": threshold,
        "right": float((is_accepted & is_correct).mean()),
        "wrong": float((is_accepted & ~is_correct).mean()),
        "rejected": float((~is_accepted).mean()),
    }
