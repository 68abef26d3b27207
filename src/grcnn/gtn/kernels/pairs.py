"""The product of two graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from grcnn.utils.jit import kernel

from ..arrays import Flags, Ints, Longs

if TYPE_CHECKING:
    from ..indexes import LabelIndex

# A directly indexed table beats hashing while it has at most this many slots for each node of capacity.
_DIRECT_SLOTS = 64


@kernel
def _find_lower_bound(labels: Ints, begin: int, end: int, label: int) -> int:
    """Binary search whose only branch depends on the length, so that it is rarely mispredicted."""
    size = end - begin
    while size > 0:
        half = size >> 1
        begin += (size - half) * (labels[np.uint32(begin + half)] < label)
        size = half
    return begin


@kernel
def find_slot(table: Ints, keys: Longs, key: int) -> int:
    """Open addressing: the slot that holds the index of `key` in `keys`, or the free one (-1) for it."""
    mask = len(table) - 1
    slot = ((key * -0x61C8864680B583EB) >> 32) & mask
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def compute_table_size(entries: int) -> int:
    size = 16
    while size < 2 * entries:
        size *= 2
    return size


@kernel
def _match_labels(
    offsets: Ints,
    labels: Ints,
    fallback: Ints,
    node: int,
    query_labels: Ints,
    begin: int,
    end: int,
    out: Ints,
    row: int,
    side: int,
) -> int:
    """Pair `query_labels[begin:end]` with the arcs of `node` that have their label. Returns the next free row.

    Positions in `query_labels` go in column `side` of `out`. Rows past its end are only counted.
    """
    for i in range(begin, end):
        label, cursor = query_labels[np.uint32(i)], node
        while cursor >= 0:
            high = offsets[np.uint32(cursor + 1)]
            j = _find_lower_bound(labels, offsets[np.uint32(cursor)], high, label)
            cursor = fallback[cursor] if len(fallback) else -1
            while j < high and labels[np.uint32(j)] == label:
                if row < len(out):
                    out[np.uint32(row), side], out[np.uint32(row), 1 - side] = i, j
                row, j, cursor = row + 1, j + 1, -1
    return row


@kernel
def explore_pairs(
    left: LabelIndex, right: LabelIndex, fallback: Ints, keys: Longs, arcs: Ints, progress: Longs
) -> bool:
    """Expand node pairs breadth first. Returns False when a buffer is full; enlarge it and call again.

    A node's key is `p << 32 | q << 1 | blocked`. Between two matches all of the left graph's epsilon
    moves come before the right's, which set `blocked`, so that no path is built twice.
    `arcs` gets rows of source, target, left arc and right arc; a side that stays put has its number of
    arcs there. `progress` holds the nodes expanded, the nodes found and the arcs written.
    Where the right graph lacks a label, it is looked for at `fallback[q]`.
    """
    left_offsets, left_arcs, left_labels, left_targets = left
    right_offsets, right_arcs, right_labels, right_targets = right
    done, nodes, written = progress[0], progress[1], progress[2]
    width = len(right_offsets) - 1
    area = (len(left_offsets) - 1) * width
    direct = area <= _DIRECT_SLOTS * len(keys) and area <= 1 << 24
    table = np.full(2 * area if direct else compute_table_size(len(keys)), -1, np.int32)
    for node in range(nodes):
        key = keys[node]
        direct_slot = (key & 1) * area + (key >> 32) * width + ((key & 0xFFFFFFFF) >> 1)
        table[direct_slot if direct else find_slot(table, keys, key)] = node
    while done < nodes:
        p, q, blocked = keys[done] >> 32, (keys[done] & 0xFFFFFFFF) >> 1, keys[done] & 1
        begin, end, low, high = left_offsets[p], left_offsets[p + 1], right_offsets[q], right_offsets[q + 1]
        left_moves = right_moves = 0
        while begin + left_moves < end and left_labels[begin + left_moves] < 0:
            left_moves += 1
        while low + right_moves < high and right_labels[low + right_moves] < 0:
            right_moves += 1
        alone = 0 if blocked else left_moves
        # Walk the side with fewer arcs, and search the other.
        if len(fallback) == 0 and end - begin > 2 * (high - low):
            free = _match_labels(
                left_offsets,
                left_labels,
                fallback,
                p,
                right_labels,
                low + right_moves,
                high,
                arcs,
                written,
                1,
            )
        else:
            free = _match_labels(
                right_offsets,
                right_labels,
                fallback,
                q,
                left_labels,
                begin + left_moves,
                end,
                arcs,
                written,
                0,
            )
        matches = free - written
        count = matches + alone + right_moves
        if written + count > len(arcs) or nodes + count > len(keys):
            progress[0], progress[1], progress[2], progress[3] = done, nodes, written, count
            return False
        for move in range(count):
            row = np.uint32(written + move)
            next_p, next_q, next_blocked = p, q, 0
            i, j = arcs[row, 0], arcs[row, 1]
            if move >= matches + alone:
                i, j, next_blocked = -1, low + move - matches - alone, min(left_moves, 1)
            elif move >= matches:
                i, j = begin + move - matches, -1
            arcs[row, 2], arcs[row, 3] = len(left_arcs), len(right_arcs)
            if i >= 0:
                next_p, arcs[row, 2] = left_targets[i], left_arcs[i]
            if j >= 0:
                next_q, arcs[row, 3] = right_targets[j], right_arcs[j]
            key = next_p << 32 | next_q << 1 | next_blocked
            slot = next_blocked * area + next_p * width + next_q if direct else find_slot(table, keys, key)
            if table[slot] < 0:
                table[slot] = nodes
                keys[nodes] = key
                nodes += 1
            arcs[row, 0], arcs[row, 1] = done, table[slot]
        written += count
        done += 1
    progress[0], progress[1], progress[2] = done, nodes, written
    return True


@kernel
def filter_live_arcs(arcs: Ints, alive: Flags, renumbered: Ints) -> Ints:
    """The rows of `arcs` that end at a live node, as four columns, with the nodes renumbered."""
    count = 0
    for row in range(len(arcs)):
        count += alive[np.uint32(arcs[row, 1])]
    columns = np.empty((4, count + 1), np.int32)
    cursor = 0
    for row in range(len(arcs)):
        head = np.uint32(arcs[row, 1])
        columns[0, cursor], columns[1, cursor] = renumbered[np.uint32(arcs[row, 0])], renumbered[head]
        columns[2, cursor], columns[3, cursor] = arcs[row, 2], arcs[row, 3]
        cursor += alive[head]
    return columns
