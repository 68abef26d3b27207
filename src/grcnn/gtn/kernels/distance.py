"""Sums and minima over the paths of an explicit graph."""

import heapq

import numpy as np

from grcnn.utils.jit import kernel, to_int64

from ..arrays import Floats, Ints, Longs


@kernel
def compute_backward_sums(offsets: Ints, arcs: Ints, target: Ints, weights: Floats, order: Ints, sums: Floats) -> None:
    """Turn `sums` from final penalties into the logadd of all ways to finish."""
    for node in order[::-1]:
        leaving = arcs[offsets[node] : offsets[node + 1]]
        best = sums[node]
        for arc in leaving:
            best = min(best, weights[arc] + sums[target[arc]])
        if best < np.inf:
            mass = np.exp(best - sums[node])
            for arc in leaving:
                mass += np.exp(best - (weights[arc] + sums[target[arc]]))
            sums[node] = best - np.log(mass)


@kernel
def propagate_visits(
    offsets: Ints, arcs: Ints, target: Ints, probabilities: Floats, order: Ints, visits: Floats
) -> None:
    """Pass each node's visits on along its arcs, in proportion to `probabilities`."""
    for node in order:
        for position in range(offsets[node], offsets[node + 1]):
            visits[target[arcs[position]]] += visits[node] * probabilities[arcs[position]]


@kernel
def _has_loop(via: Ints, tails: Ints) -> bool:
    walk = np.full(len(via), -1, np.int32)
    for first in range(len(via)):
        node = first
        while walk[node] < 0 and via[node] >= 0:
            walk[node] = first
            node = tails[via[node]]
        if walk[node] == first:
            return True
    return False


@kernel
def relax_arcs(
    offsets: Ints, arcs: Ints, tails: Ints, heads: Ints, weights: Floats, queue: Ints, best: Floats, via: Ints
) -> bool:
    """Bellman-Ford from the penalties in `best`; `via` gets the arc that last improved each node.

    `queue` lists all nodes; in topological order one pass is enough. False means a negative cycle.
    """
    size = len(queue)
    queued = np.ones(size, np.bool_)
    cursor, pending_count = 0, size
    while pending_count:
        node = queue[cursor]
        queued[node] = False
        cursor, pending_count = cursor + 1, pending_count - 1
        for position in range(offsets[node], offsets[node + 1]):
            arc = arcs[position]
            head, score = heads[arc], best[node] + weights[arc]
            if score < best[head]:
                best[head], via[head] = score, arc
                if not queued[head]:
                    queued[head] = True
                    queue[(cursor + pending_count) % size] = head
                    pending_count += 1
        if cursor == size:
            cursor = 0
            if pending_count and _has_loop(via, tails):
                return False
    return not _has_loop(via, tails)


@kernel
def follow_backpointers(via: Ints, target: Ints, node: int) -> Longs:
    """The arcs from `node` along `via`."""
    path = [0][:0]
    while via[node] >= 0:
        path.append(to_int64(via[node]))
        node = target[via[node]]
    return np.array(path)


@kernel
def find_distinct_paths(
    offsets: Ints,
    arcs: Ints,
    target: Ints,
    outputs: Ints,
    weights: Floats,
    finals: Floats,
    cost_to_end: Floats,
    via: Ints,
    starts: Ints,
    path_count: int,
    max_steps: int,
) -> tuple[list[Longs], list[int], int]:
    """A* for the best paths of `path_count` distinct output strings, given each node's exact `cost_to_end`.

    A detour is queued at what it loses against going on by `via`. A node is expanded once per output
    prefix, and for `path_count` prefixes at most, so ties and cycles cannot make the search run away.
    Returns the paths' arcs, their end nodes, and the steps queued; it gives up past `max_steps` of those.
    """
    steps = [(-1, -1)]  # The previous step, and the arc.
    paths, ends = [np.zeros(0, np.int64)][:0], [0][:0]
    # Loss against the best path, step, node (its complement to stop there), prefix before the step.
    heap = [(0.0, 0, 0, 0)][:0]
    for start in starts:
        if cost_to_end[start] < np.inf:
            heapq.heappush(heap, (cost_to_end[start], 0, to_int64(start), 0))
    prefixes = {-1: 0}
    visited = {-1: 0}
    expansions = np.zeros(len(cost_to_end), np.int64)
    while heap and len(paths) < path_count and len(steps) <= max_steps:
        loss, step, node, prefix = heapq.heappop(heap)
        while node >= 0:
            if step and outputs[steps[step][1]] >= 0:
                key = prefix << 32 | outputs[steps[step][1]]
                if key not in prefixes:
                    prefixes[key] = len(prefixes)
                prefix = prefixes[key]
            if expansions[node] >= path_count or (prefix << 32 | node) in visited:
                break
            visited[prefix << 32 | node] = 0
            expansions[node] += 1
            for position in range(offsets[node], offsets[node + 1]):
                arc = to_int64(arcs[position])
                detour = weights[arc] + cost_to_end[target[arc]] - cost_to_end[node]
                if arc != via[node] and detour < np.inf:
                    steps.append((step, arc))
                    heapq.heappush(heap, (loss + detour, len(steps) - 1, to_int64(target[arc]), prefix))
            if via[node] < 0:
                node = ~node
            else:
                if finals[node] < np.inf:
                    heapq.heappush(heap, (loss + (finals[node] - cost_to_end[node]), step, ~node, prefix))
                steps.append((step, to_int64(via[node])))
                step, node = len(steps) - 1, to_int64(target[via[node]])
        if node < 0 and (prefix << 32 | 0xFFFFFFFF) not in visited:
            visited[prefix << 32 | 0xFFFFFFFF] = 0
            path = [0][:0]
            while step:
                step, arc = steps[step]
                path.append(arc)
            paths.append(np.array(path[::-1]))
            ends.append(~node)
    return paths, ends, len(steps)


@kernel
def extract_output_spans(outputs: Ints, reads: Ints, arcs: Ints) -> Ints:
    """For each label that a path writes: the label, its arc, and the first input and the end of its span.

    The path reads `reads` along `arcs`, of which the one past the end of `outputs` writes nothing.
    """
    rows = np.empty((len(arcs), 4), np.int32)
    count, consumed, repeating = 0, 0, -1
    for step in range(len(arcs)):
        arc, read = arcs[step], reads[step]
        if arc < len(outputs) and outputs[arc] >= 0:
            rows[count, 0], rows[count, 1], rows[count, 2] = outputs[arc], arc, consumed
            rows[count, 3] = consumed + (read >= 0)
            count, repeating = count + 1, read
        elif read >= 0 and read == repeating:
            rows[count - 1, 3] = consumed + 1
        elif read >= 0:
            repeating = -1
        consumed += read >= 0
    return rows[:count]
