"""String-level losses through the lattices of the handwriting networks."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from grcnn import gtn
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.lattices import build_lattice
from grcnn.read.training.losses import ctc_loss

_LOSSES = {
    "viterbi": gtn.viterbi_loss,
    "discriminative_viterbi": gtn.discriminative_viterbi_loss,
    "forward": gtn.forward_loss,
    "discriminative_forward": gtn.discriminative_forward_loss,
}
_MAX_SCORED_REGIONS = 4  # of a page, nearest to its label by edit distance; the rest add negligible probability
_NO_AMOUNT_PENALTY = 6.0  # for predicting no amount on a page with one, which is correct if no region holds it


class GraphLosses:
    """Labels are [N, L], padded with 0. Where `is_partial`, they may omit any of the `unlabelled` characters."""

    def __init__(self, name: str, symbols: gtn.Symbols, unlabelled: str) -> None:
        self._loss, self._symbols, self._any_string = _LOSSES[name], symbols, Grammar(gtn.any_string(symbols))
        self._unlabelled = [label for label, character in symbols.items() if character in unlabelled]
        self._reject_label = symbols.find(REJECT_CHARACTER)

    def compute_line_loss(self, logits: Tensor, labels: Tensor, is_partial: Tensor) -> Tensor:
        needs_graph, total = torch.ones_like(is_partial), logits[:0].sum()
        if logits.ndim == 3 and self._loss is gtn.discriminative_forward_loss:  # which, over frames, is CTC
            needs_graph = is_partial
            if count := int((~is_partial).sum()):
                total = count * ctc_loss(logits[~is_partial], labels[~is_partial])
        rows = zip(
            logits[needs_graph].cpu().unbind(),
            labels[needs_graph].tolist(),
            is_partial[needs_graph].tolist(),
            strict=True,
        )
        losses = [self._compute_graph_loss(*row) for row in rows]
        return (total + sum(loss for loss in losses if loss != math.inf)) / len(logits)

    def compute_page_loss(self, outputs: Tensor, labels: Tensor, page_indices: Tensor) -> Tensor:
        """`outputs` has a row for each region proposal, and `page_indices` gives its page."""
        outputs, page_indices, losses = outputs.cpu(), page_indices.cpu(), []
        region_logits, logits = outputs.flatten(1)[:, -1], outputs[..., :-1]
        for page, row in enumerate(labels.tolist()):
            regions = (page_indices == page).nonzero()[:, 0]
            correct_scores = [region_logits.new_tensor(0.0 if row[0] == self._reject_label else -_NO_AMOUNT_PENALTY)]
            if row[0] != self._reject_label:
                nearest = sorted(
                    regions.tolist(), key=lambda region: self._compute_edit_distance(logits[region].detach(), row)
                )[:_MAX_SCORED_REGIONS]
                correct_scores += [
                    score - self._compute_graph_loss(line, row, True)
                    for score, line in zip(region_logits[nearest], logits[nearest], strict=True)
                ]
            all_scores = torch.cat([region_logits.new_zeros(1), region_logits[regions]])
            losses.append(all_scores.logsumexp(0) - torch.stack(correct_scores).logsumexp(0))
        return torch.stack(losses).mean()

    def _compute_graph_loss(self, logits: Tensor, row: Sequence[int], is_partial: bool) -> Tensor:
        target = self._build_target([label for label in row if label], is_partial)
        lattice = build_lattice(logits, self._symbols)
        if self._loss is gtn.discriminative_forward_loss:
            return cast(Tensor, lattice.compute_negative_log_likelihood(target))
        return self._loss(lattice.compose_with(self._any_string), target)

    def _build_target(self, labels: list[int], is_partial: bool) -> gtn.Graph:
        """Return an acceptor with one path for each correct string. REJECT_CHARACTER may repeat."""
        optional = self._unlabelled * is_partial + [label for label in set(labels) if label == self._reject_label]
        arcs = [(index, index + 1, label) for index, label in enumerate(labels)]
        arcs += [
            (index, index, label)
            for index in range(len(labels) + 1)
            for label in optional
            if [label] != labels[index : index + 1]
        ]
        source, target, inputs = zip(*arcs, strict=True) if arcs else ((), (), ())
        return gtn.Graph(source, target, inputs, accepts=[len(labels)])

    def _compute_edit_distance(self, logits: Tensor, row: Sequence[int]) -> int:
        predicted = build_lattice(logits.numpy(), self._symbols).find_best_path().labels
        return Levenshtein.distance(
            *([label for label in text if label and label not in self._unlabelled] for text in (predicted, row))
        )
