"""Beam search over frames and a grammar, with CTC and back-off applied as it goes."""

from typing import NamedTuple

import numpy as np

from grcnn.utils.jit import inline_kernel, kernel, to_int64

from ..arrays import Floats, Ints, Longs
from .pairs import compute_table_size, find_slot

OVERFLOW, UNDEFINED = -1, -2


class Rules(NamedTuple):
    """A grammar with its arcs by source and label. `min_distance` counts frames from each node to an accept node."""

    offsets: Ints
    arcs: Ints
    labels: Ints
    targets: Ints
    weights: Floats
    min_distance: Ints
    stop: Floats
    fallback: Ints
    backoff: Floats
    starts: Ints
    has_epsilons: bool


class Work(NamedTuple):
    """Buffers of one length. A token is a grammar node and the last label.

    Its key is `node << 32 | (last + 1) << 1 | skipped`. Under CTC a token that came by an epsilon arc has
    `skipped` set and takes no blank or repeat, or one alignment would count twice.
    `links` has rows of source token, target token, frame cell and grammar arc; `candidate_*` describe the
    rows not yet merged. `via` is the row of each token's best link, or -1 at a start.
    """

    keys: Longs
    scores: Floats
    via: Ints
    links: Ints
    candidate_keys: Longs
    candidate_scores: Floats


@kernel
def _find_label(labels: Ints, begin: int, end: int, label: int) -> int:
    """The first position in `labels[begin:end]`, which ascend, whose label is `label` or more."""
    while begin < end:
        middle = (begin + end) // 2
        begin, end = (middle + 1, end) if labels[middle] < label else (begin, middle)
    return begin


@inline_kernel
def _expand_label_arcs(
    rules: Rules,
    work: Work,
    matched_by: Longs,
    next_open: Longs,
    frames: Floats,
    t: int,
    first: int,
    tokens: int,
    base: int,
    merges: bool,
    blank: int,
    beam: float,
) -> tuple[int, float, bool]:
    """Add a candidate for each way to read frame `t`. Return their count, the cutoff, and whether any was pruned.

    With back-off, `matched_by[label]` is the last token that found the label, which hides it further down.
    `next_open[label]` is the least label from `label` on with a finite penalty, so closed labels' arcs are skipped.
    """
    offsets, arcs, labels, targets, weights, min_distance, stop, fallback, backoff, _, _ = rules
    keys, scores, _via, links, candidate_keys, candidate_scores = work
    frame, width, left = frames[t], frames.shape[1], len(frames) - t - 1
    for label in range(width - 1, -1, -1):
        next_open[label] = label if frame[label] < np.inf else next_open[label + 1]
    best_token = first
    for token in range(first, tokens):
        best_token = token if scores[token] < scores[best_token] else best_token
    count, cutoff, dropped = 0, np.inf, False
    for turn in range(first, tokens):
        # The best token goes first, to set a tight cutoff.
        token = best_token if turn == first else first if turn == best_token else turn
        key, score = keys[token], scores[token]
        node, last = key >> 32, ((key & 0xFFFFFFFF) >> 1) - 1
        level, stays = node, 2 if merges and key & 1 == 0 else 0
        while level >= 0:
            begin, end = offsets[level], offsets[level + 1]
            if base + count + end - begin + 2 > len(links):
                return OVERFLOW, cutoff, dropped
            backoff_score = score + (backoff[node] - backoff[level] if len(matched_by) else 0.0)
            next_position = begin - stays
            while next_position < end:
                position = next_position
                next_position += 1
                if position < begin:
                    label, head, arc, candidate = blank if position == begin - 1 else last, node, -1, score
                    if label < 0:
                        continue
                else:
                    arc = position
                    label, head = labels[np.uint32(arc)], targets[np.uint32(arc)]
                    if label >= 0 and next_open[label] != label:
                        next_position = end
                        if next_open[label] < width:
                            next_position = _find_label(labels, arc, end, next_open[label])
                        continue
                    if len(matched_by):
                        if matched_by[label] == token:
                            continue
                        matched_by[label] = token
                    if label < 0 or label == last:
                        continue
                    candidate = backoff_score + weights[np.uint32(arc)]
                candidate += frame[np.uint32(label)]
                if candidate > cutoff or candidate == np.inf:
                    dropped |= candidate < np.inf
                    continue
                if min_distance[head] > left:
                    continue
                # After the last frame, only a token that can stop, at what that costs, sets the cutoff.
                bound = candidate if left else candidate + max(stop[head], 0.0)
                cutoff = min(cutoff, bound + beam)
                row = base + count
                links[row, 0], links[row, 2] = token, t * width + label
                links[row, 3] = arcs[arc] if arc >= 0 else len(labels)
                candidate_keys[count] = head << 32 | ((label + 1) << 1 if merges and label != blank else 0)
                candidate_scores[count] = candidate
                count += 1
            level, stays = fallback[level] if len(matched_by) else -1, 0
    return count, cutoff, dropped


@kernel
def _expand_epsilon_arcs(
    rules: Rules, work: Work, first: int, tokens: int, base: int, no_cell: int, merges: bool
) -> int:
    count = 0
    for token in range(first, tokens):
        node = work.keys[token] >> 32
        for position in range(rules.offsets[node], rules.offsets[node + 1]):
            if rules.labels[position] >= 0:
                break
            row = base + count
            if row == len(work.links):
                return OVERFLOW
            work.links[row, 0], work.links[row, 2], work.links[row, 3] = token, no_cell, rules.arcs[position]
            work.candidate_keys[count] = (
                to_int64(rules.targets[position]) << 32 | work.keys[token] & 0xFFFFFFFF | merges
            )
            work.candidate_scores[count] = work.scores[token] + rules.weights[position]
            count += 1
    return count


@inline_kernel
def _merge_candidates(work: Work, first: int, tokens: int, base: int, candidate_count: int, cutoff: float) -> int:
    """Give each candidate within `cutoff` its target among the tokens from `first`. Returns the token count."""
    keys, scores, via, links, candidate_keys, candidate_scores = work
    table = np.full(compute_table_size(tokens - first + candidate_count), -1, np.int32)
    for token in range(first, tokens):
        table[find_slot(table, keys, keys[token])] = token
    for candidate in range(candidate_count):
        key, score, row = candidate_keys[candidate], candidate_scores[candidate], base + candidate
        links[row, 1] = -1
        if score <= cutoff:
            slot = find_slot(table, keys, key)
            if table[slot] < 0:
                table[slot], keys[tokens], scores[tokens] = tokens, key, np.inf
                tokens += 1
            token = links[row, 1] = table[slot]
            if score < scores[token]:
                scores[token], via[token] = score, row
    return tokens


@kernel
def _find_kth_lowest(scores: Floats, k: int) -> float:
    """A bound with about `k` scores at or below it, by bisection, which has no branch to mispredict."""
    low, high = scores.min(), scores.max()
    for _ in range(60):
        middle, below = (low + high) / 2, 0
        for score in scores:
            below += score <= middle
        if k - k // 16 <= below <= k:
            return middle
        low, high = (middle, high) if below < k else (low, middle)
    return low


@kernel
def _select_tokens(work: Work, first: int, tokens: int, base: int, candidate_count: int, limit: int) -> tuple[int, int]:
    """Keep the best `limit` new tokens and the links into them. Returns the counts of both."""
    keys, scores, via, links = work.keys, work.scores, work.via, work.links
    new = scores[first:tokens]
    bound, ties = np.inf, 0
    if len(new) > limit:
        bound, ties = _find_kth_lowest(new, limit), limit
        for score in new:
            ties -= score <= bound
    moved = np.full(len(new), -1, np.int32)
    kept = first
    for token in range(first, tokens):
        score = scores[token]
        tied = bound < score <= bound + 1e-9 * (1 + abs(bound)) and ties > 0
        if (score <= bound or tied) and kept - first < limit:
            ties -= tied
            keys[kept], scores[kept], via[kept] = keys[token], score, via[token]
            moved[token - first] = kept
            kept += 1
    count = base
    for row in range(base, base + candidate_count):
        if links[row, 1] >= 0 and moved[links[row, 1] - first] >= 0:
            links[count, 0], links[count, 1] = links[row, 0], moved[links[row, 1] - first]
            links[count, 2], links[count, 3] = links[row, 2], links[row, 3]
            if via[links[count, 1]] == row:
                via[links[count, 1]] = count
            count += 1
    return kept, count


@kernel
def _advance_frames(
    rules: Rules, work: Work, frames: Floats, merges: bool, blank: int, beam: float, limit: int
) -> tuple[int, int, int, bool]:
    """Returns the last frame's first token (or OVERFLOW), the tokens, the links, and if any was pruned."""
    first, tokens, links, pruned = to_int64(0), len(rules.starts), to_int64(0), False
    for token in range(tokens):
        work.keys[token], work.scores[token], work.via[token] = to_int64(rules.starts[token]) << 32, 0.0, -1
    matched_by = np.full(frames.shape[1] if len(rules.fallback) else 0, -1, np.int64)
    next_open = np.full(frames.shape[1] + 1, frames.shape[1], np.int64)
    for t in range(len(frames) + 1):
        fresh = first
        while rules.has_epsilons and fresh < tokens:
            candidate_count = _expand_epsilon_arcs(rules, work, fresh, tokens, links, frames.size, merges)
            if candidate_count == OVERFLOW:
                return OVERFLOW, 0, 0, False
            fresh, tokens = tokens, _merge_candidates(work, first, tokens, links, candidate_count, np.inf)
            links += candidate_count
        if t == len(frames) or first == tokens:
            break
        candidate_count, cutoff, dropped = _expand_label_arcs(
            rules, work, matched_by, next_open, frames, t, first, tokens, links, merges, blank, beam
        )
        if candidate_count == OVERFLOW:
            return OVERFLOW, 0, 0, False
        first, tokens = tokens, _merge_candidates(work, tokens, tokens, links, candidate_count, cutoff)
        before, max_tokens = links + candidate_count, limit if t + 1 < len(frames) else tokens
        needs_pruning = tokens - first > max_tokens
        for row in range(links, before):
            needs_pruning |= work.links[row, 1] < 0
        tokens, links = (
            _select_tokens(work, first, tokens, links, candidate_count, max_tokens)
            if needs_pruning
            else (tokens, before)
        )
        dropped |= links < before
        pruned |= dropped
    return first, tokens, links, pruned


@kernel
def _trace_best_path(
    work: Work, stop: Floats, frames: Floats, first: int, tokens: int
) -> tuple[float, float, float, int, Ints]:
    """Return the best path's penalty, its excess over the frames' best, its largest arc penalty, its end and steps.

    The steps are the grammar node left, the label read, the frame cell and the grammar arc, at each frame.
    """
    best, end = np.inf, first
    for token in range(first, tokens):
        ending = work.scores[token] + stop[work.keys[token] >> 32]
        if ending < best:
            best, end = ending, token
    keys, scores, via, links, _candidate_keys, _candidate_scores = work
    trace = np.empty((4, len(frames)), np.int32)
    frame_regret, token, t = 0.0, end, len(frames)
    max_arc_penalty = max(best - scores[end], 0.0) if best < np.inf else 0.0
    # Counted, because a negative cycle of epsilons makes `via` loop.
    for _ in range(tokens if best < np.inf else 0):
        if t == 0:
            break
        row = via[token]
        arc_penalty = scores[token] - scores[links[row, 0]]
        token, cell = links[row, 0], links[row, 2]
        if cell < frames.size:
            t -= 1
            label = cell - t * frames.shape[1]
            trace[0, t], trace[1, t], trace[2, t], trace[3, t] = keys[token] >> 32, label, cell, links[row, 3]
            minimum = frames[t, label]
            for other in range(frames.shape[1]):
                minimum = frames[t, other] if frames[t, other] < minimum else minimum
            frame_regret += frames[t, label] - minimum
            arc_penalty -= frames[t, label]
        max_arc_penalty = max(max_arc_penalty, arc_penalty)
    return best, frame_regret, max_arc_penalty, end, trace


@kernel
def search(
    rules: Rules, work: Work, frames: Floats, merges: bool, blank: int, beam: float, limit: int
) -> tuple[int, int, int, bool, float, float, float, int, Ints]:
    """The results of `_advance_frames` and `_trace_best_path`; the first is UNDEFINED if a frame has NaN or -inf.

    It is one call because, on a clear word, entering a kernel costs as much as several frames.
    """
    undefined = 0
    for penalty in frames.reshape(-1):
        undefined += not penalty > -np.inf
    if undefined:
        return UNDEFINED, 0, 0, False, np.inf, 0.0, 0.0, 0, np.empty((4, 0), np.int32)
    first, tokens, links, pruned = _advance_frames(rules, work, frames, merges, blank, beam, limit)
    best, frame_regret, max_arc_penalty, end, trace = _trace_best_path(work, rules.stop, frames, max(first, 0), tokens)
    return first, tokens, links, pruned, best, frame_regret, max_arc_penalty, end, trace
