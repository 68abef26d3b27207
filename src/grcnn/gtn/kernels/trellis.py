"""Frames against a grammar, one row of scores per frame, without building their product."""

from typing import NamedTuple

import numpy as np

from grcnn.utils.jit import kernel

from ..arrays import Floats, Ints, Longs

# exp(-37) is below the rounding of a float64 sum that already holds 1.
_NEGLIGIBLE = 37.0
# A state with less of the posterior than this passes no gradient back.
_UNVISITED = 1e-30


class Plan(NamedTuple):
    """A grammar with its nodes in breadth-first order and its arcs sorted by target.

    Arcs `offsets[n]:offsets[n + 1]` read a label and enter node `n`. The epsilon arcs follow them all,
    in topological order. After `t` frames only the first `reachable_counts[t]` nodes can be occupied.
    """

    offsets: Ints
    source: Ints
    target: Ints
    labels: Ints
    reachable_counts: Ints
    starts: Ints


@kernel
def _count_reachable(plan: Plan, frames: int) -> int:
    return plan.reachable_counts[min(frames, len(plan.reachable_counts) - 1)]


@kernel
def _reset_row(plan: Plan, rows: Floats, t: int) -> Floats:
    row = rows[t % len(rows)]
    row[:] = np.inf
    if t == 0:
        for node in plan.starts:
            row[node] = 0.0
    return row


@kernel
def fill_viterbi_rows(plan: Plan, weights: Floats, frames: Floats, rows: Floats) -> None:
    """Best penalties after `t` frames go in `rows[t % len(rows)]`."""
    source, target, labels = plan.source, plan.target, plan.labels
    for t in range(len(frames) + 1):
        row = _reset_row(plan, rows, t)
        if t:
            before, frame = rows[(t - 1) % len(rows)], frames[t - 1]
            # One flat loop on unsigned indices: no branch to mispredict, no wrap-around to check.
            for arc in range(np.uint32(plan.offsets[_count_reachable(plan, t)])):
                score = before[np.uint32(source[arc])] + weights[arc] + frame[np.uint32(labels[arc])]
                head = np.uint32(target[arc])
                row[head] = score if score < row[head] else row[head]
        for epsilon_arc in range(plan.offsets[-1], len(source)):
            row[target[epsilon_arc]] = min(row[target[epsilon_arc]], row[source[epsilon_arc]] + weights[epsilon_arc])


@kernel
def trace_back(plan: Plan, weights: Floats, frames: Floats, rows: Floats, node: int) -> Longs:
    """The arcs of the best path that ends at `node`, last first, from all rows of `fill_viterbi_rows`."""
    path = [0][:0]
    for t in range(len(frames), -1, -1):
        for arc in range(len(plan.source) - 1, plan.offsets[-1] - 1, -1):
            if plan.target[arc] == node and rows[t, plan.source[arc]] + weights[arc] == rows[t, node]:
                path.append(arc)
                node = plan.source[arc]
        for arc in range(plan.offsets[node], plan.offsets[node + 1] if t else 0):
            if rows[t - 1, plan.source[arc]] + weights[arc] + frames[t - 1, plan.labels[arc]] == rows[t, node]:
                path.append(arc)
                node = plan.source[arc]
                break
    return np.array(path)


@kernel
def collect_arcs_within(
    plan: Plan, weights: Floats, frames: Floats, rows: Floats, last: Floats, cutoff: float, out: Ints
) -> int:
    """Write the row entered and the arc, for all arcs on paths of at most `cutoff`. Returns their number.

    `last` holds the nodes' final penalties. Counting stops once `out` has overflowed.
    """
    after, count = last.copy(), 0
    for t in range(len(frames), -1, -1):
        before = np.full(len(last), np.inf)
        for arc in range(len(plan.source) - 1, -1 if t else plan.offsets[-1] - 1, -1):
            rest = after[plan.target[arc]] + weights[arc]
            if rest == np.inf:
                continue
            tail, reads = plan.source[arc], arc < plan.offsets[-1]
            if reads:
                rest += frames[t - 1, plan.labels[arc]]
            if rows[t - reads, tail] + rest <= cutoff:
                if count == len(out):
                    return count + 1
                out[count, 0], out[count, 1] = t, arc
                count += 1
                behind = before if reads else after
                behind[tail] = min(behind[tail], rest)
        after = before
    return count


@kernel
def fill_forward_rows(plan: Plan, weights: Floats, frames: Floats, rows: Floats) -> None:
    """As `fill_viterbi_rows`, with logadd for min. It stays with logarithms: scaled products underflow."""
    offsets, source, target, labels = plan.offsets, plan.source, plan.target, plan.labels
    for t in range(len(frames) + 1):
        row = _reset_row(plan, rows, t)
        if t:
            before, frame = rows[(t - 1) % len(rows)], frames[t - 1]
            for head in range(np.uint32(_count_reachable(plan, t))):
                best, mass = np.inf, 1.0
                for arc in range(np.uint32(offsets[head]), np.uint32(offsets[head + 1])):
                    score = before[np.uint32(source[arc])] + weights[arc] + frame[np.uint32(labels[arc])]
                    gap = abs(score - best)
                    if gap < _NEGLIGIBLE:
                        ratio = np.exp(-gap)
                        mass = mass * ratio + 1.0 if score < best else mass + ratio
                    elif score < best:
                        mass = 1.0
                    best = score if score < best else best
                row[head] = best if mass == 1.0 else best - np.log(mass)
        for epsilon_arc in range(offsets[-1], len(source)):
            row[target[epsilon_arc]] = -np.logaddexp(
                -row[target[epsilon_arc]], -row[source[epsilon_arc]] - weights[epsilon_arc]
            )


@kernel
def backpropagate_posteriors(
    plan: Plan, weights: Floats, frames: Floats, rows: Floats, visits: Floats
) -> tuple[Floats, Floats]:
    """Posteriors of the frames' cells and the arcs, given those of the nodes after the last frame."""
    offsets, source, labels = plan.offsets, plan.source, plan.labels
    frame_gradients, arc_gradients = np.zeros(frames.shape), np.zeros(len(weights))
    earlier = np.empty(len(visits))
    for t in range(len(frames), -1, -1):
        row = rows[t]
        for epsilon_arc in range(len(source) - 1, offsets[-1] - 1, -1):
            head = plan.target[epsilon_arc]
            if visits[head] > _UNVISITED:
                probability = visits[head] * np.exp(row[head] - (row[source[epsilon_arc]] + weights[epsilon_arc]))
                arc_gradients[epsilon_arc] += probability
                visits[source[epsilon_arc]] += probability
        if t == 0:
            break
        before, frame, frame_gradient = rows[t - 1], frames[t - 1], frame_gradients[t - 1]
        earlier[:] = 0.0
        for head in range(_count_reachable(plan, t)):
            if visits[head] > _UNVISITED:
                for arc in range(np.uint32(offsets[head]), np.uint32(offsets[head + 1])):
                    tail, label = np.uint32(source[arc]), np.uint32(labels[arc])
                    probability = visits[head] * np.exp(row[head] - (before[tail] + weights[arc] + frame[label]))
                    arc_gradients[arc] += probability
                    frame_gradient[label] += probability
                    earlier[tail] += probability
        visits, earlier = earlier, visits
    return frame_gradients, arc_gradients
