"""OpenFst's text formats. There epsilon is label 0, so a file's label `k` is label `k - 1` here."""

import math
import re
from array import array
from pathlib import Path

import numpy as np

from .graph import Graph, require_graph
from .limits import MAX_LABEL, MAX_NODES, MAX_WEIGHT, GraphError, check_limit
from .symbols import EPSILON, Alphabet, Symbols, as_symbols
from .textfile import FilePath, make_line_error, parse_index, parse_number, read_numbered_lines, split_fields

_EPSILON_NAME = "<eps>"
_ESCAPES = {" ": "<space>", "\t": "<tab>", "\n": "<newline>"}
_UNESCAPES = {name: character for character, name in _ESCAPES.items()}


class _FileSymbols(Symbols):
    """A table from a file, which stores the file's name for epsilon."""

    epsilon = _EPSILON_NAME


def read_symbols(path: FilePath) -> Symbols:
    """Read lines of `symbol id`. `<space>`, `<tab>` and `<newline>` are escapes for those characters."""
    names: dict[int, str] = {}
    for number, line in read_numbered_lines(path):
        try:
            fields = split_fields(line)
            if len(fields) != 2:
                raise GraphError(f"expected a symbol and its id, but found {len(fields)} fields")
            name = _UNESCAPES.get(fields[0], fields[0])
            label = parse_index(fields[1], "an id", MAX_LABEL + 1) - 1
            if names.setdefault(label, name) != name:
                raise GraphError(f"id {label + 1} is already assigned to {names[label]!r}")
        except GraphError as error:
            raise make_line_error(path, number, str(error)) from None
    epsilon = names.pop(EPSILON, _EPSILON_NAME)
    table = _FileSymbols(names)
    table.epsilon = epsilon
    return table


def write_symbols(symbols: Alphabet, path: FilePath) -> None:
    table = as_symbols(symbols)
    _write_lines([f"{_format_label(label, table)}\t{label + 1}" for label in [EPSILON, *table]], path)


def read_openfst(
    path: FilePath,
    *,
    acceptor: bool = False,
    input_symbols: Alphabet | None = None,
    output_symbols: Alphabet | None = None,
) -> Graph:
    """Read a graph as `fstcompile` does: a side with a symbol table has names in the file, else numbers.

    Four columns could be an acceptor's weight or a transducer's output, so `acceptor` must specify which.
    """
    tables = [None if table is None else as_symbols(table) for table in (input_symbols, output_symbols)]
    sides = tables[:1] if acceptor else tables
    width = 2 + len(sides)
    nodes: dict[int, int] = {}
    arcs, penalties, finals = array("i"), array("d"), {}

    def node(text: str) -> int:
        return nodes.setdefault(parse_index(text, "a state", 2**63 - 1), len(nodes))

    for number, line in read_numbered_lines(path):
        try:
            fields = split_fields(line)
            if len(fields) <= 2:
                finals[node(fields[0])] = _parse_weight(fields[1:])
            elif width <= len(fields) <= width + 1:
                labels = [_parse_label(text, table) for text, table in zip(fields[2:width], sides, strict=True)]
                arcs.extend((node(fields[0]), node(fields[1]), labels[0], labels[-1]))
                penalties.append(_parse_weight(fields[width:]))
            else:
                kind = "an acceptor" if acceptor else "a transducer"
                raise GraphError(
                    f"an arc of {kind} has {width} or {width + 1} fields, not {len(fields)}; "
                    f"if this is the other kind, pass acceptor={not acceptor}"
                )
            check_limit(len(nodes), MAX_NODES, "nodes in a graph", "prune it")
        except GraphError as error:
            raise make_line_error(path, number, str(error)) from None
    finals = {state: weight for state, weight in finals.items() if weight < math.inf}
    source, target, inputs, outputs = np.asarray(arcs).reshape(-1, 4).T
    return Graph(
        source,
        target,
        inputs,
        None if acceptor else outputs,
        penalties,
        starts=[0] if nodes else [],
        accepts=list(finals),
        final_penalties=list(finals.values()),
        num_nodes=len(nodes),
        input_symbols=sides[0],
        output_symbols=sides[-1],
    )


def write_openfst(graph: Graph, path: FilePath, *, acceptor: bool = False, names: bool = False) -> None:
    """Write a graph for `fstcompile`, with numbers for labels, or with `names` from its symbol tables.

    Weights keep all their digits. Several start nodes are joined under a new one. Payloads are omitted.
    """
    require_graph(graph)
    if acceptor and not graph.is_acceptor:
        raise GraphError("the graph is a transducer, so it cannot be written as an acceptor")
    tables = [graph.input_symbols, graph.output_symbols][: 1 if acceptor else 2]
    weights, finals = graph._get_values()
    columns = (graph.source, graph.target, graph.inputs, graph.outputs, weights)
    arcs = list(zip(*(column.tolist() for column in columns), strict=True))
    starts = graph.starts.tolist()
    start = starts[0] if len(starts) == 1 else graph.num_nodes
    if len(starts) > 1:
        arcs += [(start, node, EPSILON, EPSILON, 0.0) for node in starts]
    rows = [
        [tail, head, *(_format_label(x, t if names else None) for x, t in zip(labels, tables, strict=False)), weight]
        for tail, head, *labels, weight in arcs
    ]
    rows += [[node, weight] for node, weight in zip(graph.accepts.tolist(), finals.tolist(), strict=True)]
    rows.sort(key=lambda row: row[0] != start)  # The first line names the start.
    if not rows or rows[0][0] != start:
        rows.insert(0, [start, math.inf])
    _write_lines(["\t".join([*map(str, row[:-1]), repr(row[-1]).replace("inf", "Infinity")]) for row in rows], path)


def _parse_weight(fields: list[str]) -> float:
    weight = parse_number(fields[0], "a weight") if fields else 0.0
    if abs(weight) > MAX_WEIGHT and weight != math.inf:
        raise GraphError(f"a weight cannot be minus infinity, nor finite and beyond {MAX_WEIGHT:g}")
    return weight


def _get_epsilon_name(table: Symbols) -> str:
    return table.epsilon if isinstance(table, _FileSymbols) else _EPSILON_NAME


def _parse_label(text: str, table: Symbols | None) -> int:
    if table is None:
        return parse_index(text, "without a symbol table, a label", MAX_LABEL + 1) - 1
    if text == _get_epsilon_name(table):
        return EPSILON
    label = table.find(text)
    return table.encode([_UNESCAPES.get(text, text)])[0] if label is None else label


def _format_label(label: int, table: Symbols | None) -> str:
    if table is None:
        return str(label + 1)
    if label == EPSILON:
        return _get_epsilon_name(table)
    name = table.decode([label])
    name = _ESCAPES.get(name, name)
    if not re.fullmatch(r"[^ \t\r\n\0]+", name) or name == _get_epsilon_name(table):
        raise GraphError(f"the symbol {name!r} cannot be written: it is empty, has white space or names epsilon")
    return name


def _write_lines(lines: list[str], path: FilePath) -> None:
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
