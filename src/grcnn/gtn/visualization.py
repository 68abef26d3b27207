"""Drawings of a graph: DOT for Graphviz, and SVG that needs nothing installed."""

from collections import defaultdict
from html import escape

import numpy as np

from . import indexes
from .graph import Graph
from .kernels import traverse
from .limits import MAX_DRAWN_ARCS, check_limit
from .symbols import EPSILON, Symbols

_RADIUS, _LINE_HEIGHT, _CHARACTER_WIDTH = 16, 13, 7


def to_dot(graph: Graph) -> str:
    """Graphviz source. Start nodes are bold and accept nodes doubled."""
    lines = ["digraph {", "  rankdir=LR;"]
    starts, end_penalties = set(graph.starts.tolist()), _format_final_penalties(graph)
    for node in range(graph.num_nodes):
        shape, style = "doublecircle" if node in end_penalties else "circle", "bold" if node in starts else "solid"
        lines.append(f'  {node} [label="{node}{end_penalties.get(node, "")}", shape={shape}, style={style}];')
    for source, target, caption in _format_captions(graph):
        quoted = caption.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        lines.append(f'  {source} -> {target} [label="{quoted}"];')
    return "\n".join([*lines, "}", ""])


def to_svg(graph: Graph) -> str:
    """The graph from left to right, as a notebook shows it. Parallel arcs share one arrow."""
    check_limit(max(graph.num_arcs, graph.num_nodes), MAX_DRAWN_ARCS, "arcs or nodes in a drawing", "use to_dot")
    bundles: dict[tuple[int, int], list[str]] = defaultdict(list)
    for source, target, caption in _format_captions(graph):
        bundles[source, target].append(caption)
    max_height = _LINE_HEIGHT * max(map(len, bundles.values()), default=1)
    max_width = _CHARACTER_WIDTH * max((len(caption) for bundle in bundles.values() for caption in bundle), default=1)
    step = complex(max_width + 5 * _RADIUS, 2 * max_height + 5 * _RADIUS)
    positions = _layout_nodes(graph, step)
    shapes, extent = [], [0j, *positions]
    for (source, target), captions in bundles.items():
        start, end = positions[source], positions[target]
        bend = max_height + 20 if start.real != end.real else 1
        straight = (end - start).real == step.real and (target, source) not in bundles
        path, middle = _make_loop(start) if source == target else _make_curve(start, end, 0 if straight else bend)
        shapes.append(f'<path d="{path}" fill="none" stroke="#555" marker-end="url(#gtn-arrow)"/>')
        rows = [middle - 1j * (4 + _LINE_HEIGHT * row) for row in reversed(range(len(captions)))]
        shapes += [_format_text(position, caption) for position, caption in zip(rows, captions, strict=True)]
        extent += [middle + 10j, rows[0] - max_width / 2, rows[0] + max_width / 2]
    end_penalties = _format_final_penalties(graph)
    for node, position in enumerate(positions):
        style = f'fill="white" stroke="black" stroke-width="{2.5 if node in graph.starts else 1}"'
        for radius in (_RADIUS, _RADIUS - 4) if node in end_penalties else (_RADIUS,):
            shapes.append(f'<circle cx="{position.real:.0f}" cy="{position.imag:.0f}" r="{radius}" {style}/>')
        shapes.append(_format_text(position + 4j, str(node)))
        if end_penalties.get(node):
            shapes.append(_format_text(position + (_RADIUS + _LINE_HEIGHT) * 1j, end_penalties[node]))
    points = np.array(extent)
    left, top = points.real.min() - 40, points.imag.min() - 40
    width, height = np.ptp(points.real) + 80, np.ptp(points.imag) + 80
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="{left:.0f} {top:.0f} {width:.0f} {height:.0f}" style="background:white" '
        'font-family="monospace" font-size="11" text-anchor="middle">'
        '<marker id="gtn-arrow" markerWidth="9" markerHeight="8" refX="9" refY="4" orient="auto">'
        f'<path d="M0 0L9 4L0 8z" fill="#555"/></marker>{"".join(shapes)}</svg>'
    )


def _layout_nodes(graph: Graph, step: complex) -> list[complex]:
    """Columns by the longest path from a start, or with cycles the shortest; points are x + iy."""
    moving = graph.source != graph.target
    source, target = graph.source[moving], graph.target[moving]
    order = indexes.sort_topologically(source, target, graph.num_nodes)
    if order is None:
        depth = traverse.search_breadth_first(
            *indexes.get_outgoing_index(graph), graph.target, indexes.NO_ARCS, graph.starts
        )[1]
    else:
        depth = np.zeros(graph.num_nodes, np.int32)
        for node in order:
            depth[node] = depth[source[target == node]].max(initial=-1) + 1
    rows = [np.count_nonzero(depth[:node] == depth[node]) for node in range(graph.num_nodes)]
    return [complex(column * step.real, row * step.imag) for column, row in zip(depth, rows, strict=True)]


def _make_curve(start: complex, end: complex, bend: float) -> tuple[str, complex]:
    sideways = (end - start) / abs(end - start) * -1j
    control = (start + end) / 2 + sideways * (bend and 2 * bend + abs(end - start) / 5)
    start, end = (point + _RADIUS * (control - point) / abs(control - point) for point in (start, end))
    return f"M{_format_point(start)}Q{_format_point(control)} {_format_point(end)}", (start + 2 * control + end) / 4


def _make_loop(center: complex) -> tuple[str, complex]:
    points = [_format_point(center + _RADIUS * offset) for offset in (-0.5 - 0.87j, -1.5 - 3j, 1.5 - 3j, 0.5 - 0.87j)]
    return f"M{points[0]}C{' '.join(points[1:])}", center - 2.5j * _RADIUS


def _format_point(point: complex) -> str:
    return f"{point.real:.0f} {point.imag:.0f}"


def _format_text(position: complex, text: str) -> str:
    return f'<text x="{position.real:.0f}" y="{position.imag:.0f}">{escape(text)}</text>'


def _format_final_penalties(graph: Graph) -> dict[int, str]:
    return dict(zip(graph.accepts.tolist(), map(_format_penalty, graph._get_values()[1]), strict=True))


def _format_captions(graph: Graph) -> list[tuple[int, int, str]]:
    captions, acceptor = [], graph.is_acceptor
    for arc, penalty in zip(graph.arcs(), graph._get_values()[0], strict=True):
        written = _format_label(arc.output, graph.output_symbols)
        label = written if acceptor else f"{_format_label(arc.input, graph.input_symbols)}:{written}"
        captions.append((arc.source, arc.target, label + _format_penalty(penalty)))
    return captions


def _format_label(label: int, symbols: Symbols | None) -> str:
    name = "ε" if label == EPSILON else symbols[label] if symbols and label in symbols else str(label)
    return "".join("␣" if c == " " else c if c.isprintable() else ascii(c)[1:-1] for c in name)


def _format_penalty(penalty: float) -> str:
    return f"/{penalty:.4g}" if penalty else ""
