"""A regular expression as a deterministic acceptor.

Python's own parser reads the pattern, and its own matcher evaluates each character class and anchor,
so flags, escapes and Unicode mean what they do in `re.fullmatch`.
"""

import re
import threading
import warnings
from collections import defaultdict
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np

from ..graph import Graph
from ..limits import MAX_ARCS, MAX_PATTERN_LENGTH, MAX_PATTERN_STATES, MAX_PATTERN_STEPS, GraphError, check_limit
from ..rational import trim
from ..symbols import Alphabet, as_symbols, normalize_nfc

_UNSUPPORTED = {
    "GROUPREF": "a backreference, which is not regular",
    "GROUPREF_EXISTS": "a conditional group",
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a negative lookahead or lookbehind",
    "FAILURE": "a negative lookahead or lookbehind",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}
_HINT = "use smaller repeat counts or fewer overlapping choices"
# An anchor distinguishes two characters only if one of these classes does.
_ANCHOR_KINDS = [re.compile(kind) for kind in (r"\w", r"(?a)\w", r"\n")]
_POSIX_CLASS = re.compile(r"\[:(?:alnum|alpha|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit):\]")
_PARSER_LOCK = threading.Lock()  # Warning filters are shared by all threads.


def pattern(expression: str | re.Pattern[str], symbols: Alphabet, flags: int = 0) -> Graph:
    """The acceptor of the strings over `symbols` that `expression` matches in full."""
    if isinstance(expression, re.Pattern):
        flags, expression = expression.flags | flags, expression.pattern
    table = as_symbols(symbols)
    characters = table.characters()
    try:
        tree = _parse_pattern(expression, flags)
        automaton = _Automaton("".join(characters))
        final = automaton.add(tree, tree.state.flags, automaton.add_state())
        arcs, accepts, count = automaton.determinize(final)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        shown = expression if len(expression) <= 80 else expression[:77] + "..."
        cause = "its groups are nested too deeply" if isinstance(error, RecursionError) else error
        raise GraphError(f"the pattern {shown}: {cause}") from None
    check_limit(sum(len(group) for *_, group in arcs), MAX_ARCS, "arcs for a pattern", _HINT)
    rows = [(tail, head, characters[character]) for tail, head, group in arcs for character in group]
    source, target, labels = np.array(rows, np.int32).reshape(-1, 3).T
    graph = trim(Graph(source, target, labels, accepts=accepts, num_nodes=count, input_symbols=table))
    if not graph.num_nodes:
        raise GraphError(f"the pattern {expression} matches nothing that the alphabet can spell")
    return graph


def _parse_pattern(expression: str, flags: int) -> Any:
    check_limit(len(expression), MAX_PATTERN_LENGTH, "characters", "use a lexicon for a list of words")
    if posix := _POSIX_CLASS.search(expression):  # Python would parse it as a set of letters.
        raise GraphError(f"Python's patterns have no {posix[0]}; write a class such as [a-z] or \\d")
    with _PARSER_LOCK, warnings.catch_warnings(action="ignore"):  # It emits FutureWarnings about syntax.
        return _parser.parse(normalize_nfc(expression), flags)


class _Automaton:
    """Thompson's construction. No arc enters the state that a fragment was added at."""

    def __init__(self, alphabet: str) -> None:
        self.alphabet = alphabet
        self.reads: list[list[tuple[frozenset[str], int]]] = []
        self.epsilon_arcs: list[list[tuple[re.Pattern[str] | None, int]]] = []
        self.classes: dict[tuple[str, int], frozenset[str]] = {}
        self.has_anchors = False
        self.steps = 0

    def add_state(self) -> int:
        check_limit(len(self.reads) + 1, MAX_PATTERN_STATES, "states", _HINT)
        self.reads.append([])
        self.epsilon_arcs.append([])
        return len(self.reads) - 1

    def add_epsilon(self, tail: int, head: int | None = None, anchor: re.Pattern[str] | None = None) -> int:
        head = self.add_state() if head is None else head
        self.epsilon_arcs[tail].append((anchor, head))
        return head

    def add(self, tree: Any, flags: int, state: int) -> int:
        """Add a parsed sequence after `state`, and return the state where it ends."""
        for item in tree:
            name, argument = str(item[0]), item[1]
            if name in ("LITERAL", "NOT_LITERAL", "ANY", "IN", "CATEGORY"):
                head = self.add_state()
                self.reads[state].append((self._get_members(item, flags), head))
                state = head
            elif name == "SUBPATTERN":
                _, added, removed, inner = argument
                state = self.add(inner, _compiler._combine_flags(flags, added, removed), state)
            elif name == "BRANCH":
                end = self.add_state()
                for branch in argument[1]:
                    self.add_epsilon(self.add(branch, flags, state), end)
                state = end
            elif name in ("MAX_REPEAT", "MIN_REPEAT"):
                state = self._add_repeat(argument[2], argument[0], argument[1], flags, state)
            elif name == "AT":
                if str(argument) == "AT_END" and "\n" in self.alphabet and not flags & re.MULTILINE:
                    raise GraphError(r"$ is not supported when the alphabet has a newline; use \Z")
                self.has_anchors = True
                state = self.add_epsilon(state, anchor=_compile_item(item, flags))
            else:
                raise GraphError(f"it cannot be a graph, as it has {_UNSUPPORTED.get(name, name)}")
        return state

    def _get_members(self, item: Any, flags: int) -> frozenset[str]:
        key = (repr(item), flags)
        self._count_steps(len(key[0]) // 20)
        if key not in self.classes:
            # Python compiles a range by going through it, at about ten characters to one of our steps.
            ranges = [ends for kind, ends in item[1] if str(kind) == "RANGE"] if str(item[0]) == "IN" else []
            self._count_steps(sum(min(last - first, 0xFFFF) for first, last in ranges) // 10)
            self.classes[key] = frozenset(_compile_item(item, flags).findall(self.alphabet))
            self._count_steps(len(self.classes[key]))
        return self.classes[key]

    def _add_repeat(self, tree: Any, min_count: int, max_count: int, flags: int, state: int) -> int:
        for _ in range(min_count):
            state = self.add(tree, flags, self.add_epsilon(state))
        end = self.add_epsilon(state)
        if max_count == _parser.MAXREPEAT:
            loop = self.add_epsilon(state)
            self.add_epsilon(self.add(tree, flags, loop), loop)
            return self.add_epsilon(loop, end)
        for _ in range(max_count - min_count):
            state = self.add(tree, flags, self.add_epsilon(state))
            self.add_epsilon(state, end)
        return end

    def _compute_closure(self, states: frozenset[int], before: str, after: str) -> set[int]:
        """Where `states` lead without reading, between the characters `before` and `after`."""
        visited, stack = set(states), list(states)
        while stack:
            for anchor, head in self.epsilon_arcs[stack.pop()]:
                if head not in visited and (anchor is None or anchor.match(before + after, len(before))):
                    visited.add(head)
                    stack.append(head)
        self._count_steps(len(visited))
        return visited

    def _count_steps(self, steps: int) -> None:
        self.steps += steps
        check_limit(self.steps, MAX_PATTERN_STEPS, "steps to build it", _HINT)

    def _group_characters(self) -> dict[str, list[list[str]]]:
        """Characters that the pattern treats alike, under a sample of how anchors see them."""
        samples: dict[tuple[bool, ...], str] = {}
        groups: dict[str, dict[tuple[bool, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
        classes = set(self.classes.values())
        for character in self.alphabet:
            kind = tuple(bool(test.match(character)) for test in _ANCHOR_KINDS if self.has_anchors)
            membership = tuple(character in members for members in classes)
            groups[samples.setdefault(kind, character)][membership].append(character)
        return {sample: list(by_class.values()) for sample, by_class in groups.items()}

    def determinize(self, final: int) -> tuple[list[tuple[int, int, list[str]]], list[int], int]:
        """The subset construction: arcs with their characters, accept states, and the number of states."""
        groups = self._group_characters()
        group_of = {group[0]: group for same in groups.values() for group in same}
        representatives = {sample: {group[0] for group in same} for sample, same in groups.items()}
        subsets = [(frozenset([0]), "")]
        numbers = {subsets[0]: 0}
        arcs, accepts = [], []
        for number, (states, before) in enumerate(subsets):  # The list is also the queue.
            if final in self._compute_closure(states, before, ""):
                accepts.append(number)
            for sample in groups:
                heads: dict[str, set[int]] = defaultdict(set)
                for state in self._compute_closure(states, before, sample):
                    for members, head in self.reads[state]:
                        shared = members & representatives[sample]
                        self._count_steps(len(shared))
                        for representative in shared:
                            heads[representative].add(head)
                for representative in sorted(heads):
                    subset = (frozenset(heads[representative]), sample if self.has_anchors else "")
                    if numbers.setdefault(subset, len(subsets)) == len(subsets):
                        subsets.append(subset)
                    arcs.append((number, numbers[subset], group_of[representative]))
            check_limit(len(subsets), MAX_PATTERN_STATES, "states", _HINT)
        return arcs, accepts, len(subsets)


def _compile_item(item: Any, flags: int) -> re.Pattern[str]:
    state = _parser.State()
    state.flags = flags
    return _compiler.compile(_parser.SubPattern(state, [item]))
