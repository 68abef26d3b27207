"""Incremental graph construction."""

from typing import Any

from .graph import Graph
from .limits import MAX_ARCS, check_limit
from .symbols import Alphabet


class GraphBuilder:
    """Collects nodes and arcs. A penalty may be a number or a tensor of one element."""

    def __init__(self) -> None:
        self._nodes = 0
        self._starts: list[int] = []
        self._finals: dict[int, Any] = {}
        self._arcs: list[tuple[int, int, int, int, Any, int]] = []
        self._payloads: list[Any] = []

    def add_node(self, *, start: bool = False, accept: bool = False, final_penalty: Any = 0.0) -> int:
        node, self._nodes = self._nodes, self._nodes + 1
        if start:
            self._starts.append(node)
        if accept:
            self._finals[node] = final_penalty
        return node

    def add_arc(
        self,
        source: int,
        target: int,
        input: int,
        output: int | None = None,
        penalty: Any = 0.0,
        payload: Any = None,
    ) -> None:
        """Without `output`, the output label equals `input`."""
        check_limit(len(self._arcs) + 1, MAX_ARCS, "arcs in a graph")
        payload_id = -1 if payload is None else len(self._payloads)
        if payload is not None:
            self._payloads.append(payload)
        self._arcs.append((source, target, input, input if output is None else output, penalty, payload_id))

    def graph(self, input_symbols: Alphabet | None = None, output_symbols: Alphabet | None = None) -> Graph:
        source, target, inputs, outputs, penalties, ids = zip(*self._arcs, strict=True) if self._arcs else [()] * 6
        return Graph(
            source,
            target,
            inputs,
            None if inputs == outputs else outputs,
            penalties,
            self._starts,
            list(self._finals),
            final_penalties=list(self._finals.values()),
            num_nodes=self._nodes,
            input_symbols=input_symbols,
            output_symbols=output_symbols,
            payloads=self._payloads or None,
            payload_ids=ids if self._payloads else None,
        )
