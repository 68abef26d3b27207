"""Elementwise expression trees, and their symbolic derivatives."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Expression:
    """A `number` or a `leaf`, which holds `value`, or an operator applied to `parts`."""

    kind: str
    parts: tuple[Expression, ...] = ()
    value: Any = None

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.kind, self.parts, self.value))

    def __add__(self, other: Expression) -> Expression:
        return other if self == ZERO else self if other == ZERO else Expression("add", (self, other))

    def __sub__(self, other: Expression) -> Expression:
        return Expression("sub", (self, other))

    def __mul__(self, other: Expression) -> Expression:
        return Expression("mul", (self, other))


def make_constant(value: float) -> Expression:
    return Expression("number", value=float(value))


def make_leaf(name: Hashable) -> Expression:
    return Expression("leaf", value=name)


ZERO = make_constant(0)


def sigmoid(x: Expression) -> Expression:
    return Expression("sigmoid", (x,))


def round_to_storage(x: Expression) -> Expression:
    """`x` rounded to the storage precision."""
    return Expression("rounded", (x,))


def pack_pair(low: Expression, high: Expression) -> Expression:
    """Two bf16 values in the bits of one float32."""
    return Expression("paired", (low, high))


def select_ge(x: Expression, limit: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Expression("if_at_least", (x, limit, then, otherwise))


def maximum(x: Expression, y: Expression) -> Expression:
    return select_ge(x, y, x, y)


def relu(x: Expression) -> Expression:
    return maximum(ZERO, x)  # in this order NaN stays NaN, and 0 has no gradient, as in torch


def silu(x: Expression) -> Expression:
    return x * sigmoid(x)


def sort_topologically(expressions: Iterable[Expression]) -> list[Expression]:
    """Return every distinct subexpression, each after its operands."""
    visited: dict[Expression, None] = {}

    def visit_node(expression: Expression) -> None:
        if expression not in visited:
            for part in expression.parts:
                visit_node(part)
            visited[expression] = None

    for expression in expressions:
        visit_node(expression)
    return list(visited)


def list_leaves(*expressions: Expression) -> list[Any]:
    return [expression.value for expression in sort_topologically(expressions) if expression.kind == "leaf"]


def substitute_leaves(expression: Expression, replacement: Callable[[Any], Expression]) -> Expression:
    """Replace each leaf by `replacement(name)`."""
    new: dict[Expression, Expression] = {}
    for old in sort_topologically([expression]):
        parts = tuple(new[part] for part in old.parts)
        new[old] = replacement(old.value) if old.kind == "leaf" else Expression(old.kind, parts, old.value)
    return new[expression]


def differentiate(expression: Expression, grad_output: Expression) -> dict[Any, Expression]:
    """For each leaf's name, return `grad_output` times the derivative of `expression` with respect to it."""
    totals = {expression: grad_output}
    for node in reversed(sort_topologically([expression])):
        for part, partial_gradient in zip(node.parts, _apply_chain_rule(node, totals.get(node, ZERO)), strict=True):
            totals[part] = totals.get(part, ZERO) + partial_gradient
    return {node.value: total for node, total in totals.items() if node.kind == "leaf"}


def _apply_chain_rule(node: Expression, grad_output: Expression) -> tuple[Expression, ...]:
    match node.kind, node.parts:
        case "add", _:
            return grad_output, grad_output
        case "sub", _:
            return grad_output, ZERO - grad_output
        case "mul", (x, y):
            return grad_output * y, grad_output * x
        case "sigmoid", _:
            return (grad_output * (node - node * node),)
        case "if_at_least", (x, limit, _, _):
            return ZERO, ZERO, select_ge(x, limit, grad_output, ZERO), select_ge(x, limit, ZERO, grad_output)
    return (grad_output,) * len(node.parts)
