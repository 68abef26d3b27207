"""A grammar spelled out frame by frame."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from grcnn.utils.jit import kernel, to_int64

from ..arrays import Ints

if TYPE_CHECKING:
    from ..indexes import LabelIndex


@kernel
def build_ctc_arcs(
    index: LabelIndex, state_of_arc: Ints, nodes: Ints, last_labels: Ints, blank: int, capacity: int
) -> Ints:
    """Columns of source, target, input and grammar arc (one past the last, for a blank or a repeat).

    State `s` is grammar node `nodes[s]` just after label `last_labels[s]`. The first states are the grammar's
    own nodes, after a blank or before any frame.
    """
    out = np.empty((capacity, 4), np.int32)
    count = 0
    for state in range(len(nodes)):
        node, last = nodes[state], last_labels[state]
        for label, head in ((to_int64(blank), to_int64(node)), (to_int64(last), to_int64(state))):
            if label >= 0:
                out[count, 0], out[count, 1], out[count, 2], out[count, 3] = (
                    state,
                    head,
                    label,
                    len(index.arcs),
                )
                count += 1
        for position in range(index.offsets[node], index.offsets[node + 1]):
            label, arc = index.labels[position], index.arcs[position]
            if label != last:
                out[count, 0], out[count, 1], out[count, 2], out[count, 3] = (
                    state,
                    state_of_arc[arc],
                    label,
                    arc,
                )
                count += 1
    return out[:count]
