"""Initialization from the weights of another model."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import nn

from grcnn.engine.plan import SourceModel
from grcnn.errors import InputError, format_list
from grcnn.models.checkpoint import load_matching_weights
from grcnn.utils.logging import logger


def load_source_weights(
    source: SourceModel,
    network: nn.Module,
    source_rows: Mapping[str, int],
    labels: Sequence[str],
    label_keys: Iterable[str],
    label_kind: str,
    rows_per_label: int = 1,
) -> list[str]:
    """Load every tensor whose shape matches, and return the keys of the others.

    The tensors at `label_keys` have `rows_per_label` rows for each of `labels`; `source_rows` maps a label to its index
    in the source. `label_kind` names the labels in the log.
    """
    weights, initial = dict(source.weights), network.state_dict()
    for key in label_keys:
        if key in weights and key in initial and weights[key].shape[1:] == initial[key].shape[1:]:
            if weights[key].shape[:1] < (rows_per_label * (1 + max(source_rows.values(), default=0)),):
                raise InputError(f"{source.name}: corrupt ({key} lacks rows for its labels); restore it from a copy")
            old, new = weights[key].float().split(rows_per_label), initial[key].cpu().split(rows_per_label)
            weights[key] = torch.cat(
                [old[source_rows[label]] if label in source_rows else new[index] for index, label in enumerate(labels)]
            )
    new_keys = load_matching_weights(network, weights, source.name)
    new_labels = [label for label in labels if label not in source_rows]
    logger.info(
        f"Starting from {source.name}. New {label_kind}: {format_list(new_labels) or 'none'}. "
        f"New tensors: {format_list(new_keys, 5) or 'none'}."
    )
    return new_keys
