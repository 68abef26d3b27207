"""Grouping, reachability and ordering."""

import numpy as np

from grcnn.utils.jit import kernel

from ..arrays import Flags, Ints


@kernel
def group_by_key(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """Stable counting sort: the items with key `k` are `order[offsets[k]:offsets[k + 1]]`."""
    offsets = np.zeros(size + 2, np.int32)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(2, size + 2):
        offsets[key] += offsets[key - 1]
    order = np.empty(len(keys), np.int32)
    for item in range(len(keys)):
        slot = np.uint32(keys[item] + 1)
        order[np.uint32(offsets[slot])] = item
        offsets[slot] += 1
    return offsets[: size + 1], order


@kernel
def search_breadth_first(offsets: Ints, arcs: Ints, heads: Ints, free: Flags, seeds: Ints) -> tuple[Ints, Ints]:
    """The nodes reachable from `seeds`, nearest first, and every node's depth (-1 if unreachable).

    Arcs marked in `free`, which may be empty, add no depth.
    """
    depth = np.full(len(offsets) - 1, -1, np.int32)
    queue = np.empty(len(depth), np.int32)
    count = 0
    for node in seeds:
        depth[node] = 0
        queue[count] = node
        count += 1
    begin = 0
    while begin < count:
        for step in range(0 if len(free) else 1, 2):
            end = count
            cursor = begin
            while cursor < (end if step else count):
                node = queue[cursor]
                cursor += 1
                for position in range(offsets[node], offsets[node + 1]):
                    arc = np.uint32(arcs[position])
                    head = np.uint32(heads[arc])
                    if depth[head] < 0 and (step or free[arc]):
                        depth[head] = depth[node] + step
                        queue[count] = head
                        count += 1
        begin = end
    return queue[:count], depth


@kernel
def mark_predecessors(source: Ints, target: Ints, marked: Flags, sweeps: int) -> bool:
    """Mark the nodes that lead to marked ones. False if `sweeps` passes over the arcs did not settle it."""
    tails, heads, count = source[::-1].copy(), target[::-1].copy(), len(source)
    for _ in range(sweeps):
        changed, pending_count = False, 0
        for arc in range(count):
            tail, head = np.uint32(tails[np.uint32(arc)]), np.uint32(heads[np.uint32(arc)])
            before, visited = marked[tail], marked[head]
            changed |= visited & ~before
            marked[tail] = before | visited
            # Only arcs from nodes that are still unmarked need another pass.
            tails[np.uint32(pending_count)], heads[np.uint32(pending_count)] = tail, head
            pending_count += not before | visited
        if not changed:
            return True
        count = pending_count
    return False


@kernel
def sort_topologically(offsets: Ints, arcs: Ints, target: Ints) -> Ints:
    """Nodes in an order that all arcs follow. Those on or after a cycle are missing."""
    pending_count = np.zeros(len(offsets) - 1, np.int32)
    for node in target:
        pending_count[node] += 1
    order = np.empty(len(pending_count), np.int32)
    count = 0
    for node in range(len(pending_count)):
        if pending_count[node] == 0:
            order[count] = node
            count += 1
    cursor = 0
    while cursor < count:
        node = order[cursor]
        cursor += 1
        for position in range(offsets[node], offsets[node + 1]):
            head = target[arcs[position]]
            pending_count[head] -= 1
            if pending_count[head] == 0:
                order[count] = head
                count += 1
    return order[:count]
