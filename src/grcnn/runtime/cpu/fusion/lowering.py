"""Lowers an FX graph of torch operators to fused operators. Expressions stay lazy until they must be stored."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, fx, nn

from grcnn.runtime.cpu.fusion.autograd import BatchNormAffine, FusedModule
from grcnn.runtime.cpu.fusion.conv_geometry import Geometry
from grcnn.runtime.cpu.fusion.expressions import (
    Expression,
    list_leaves,
    make_constant,
    make_leaf,
    maximum,
    relu,
    sigmoid,
    silu,
    substitute_leaves,
)
from grcnn.runtime.cpu.fusion.ir import ConvStage, FusedOp, Load
from grcnn.runtime.cpu.fusion.llvm import VectorUnit

_ARITHMETIC: dict[Any, Callable[..., Expression]] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    torch.sigmoid: sigmoid,
    nn.ReLU: relu,
    nn.SiLU: silu,
}


class _Source(NamedTuple):
    """A node of the new graph, or a module's own tensor."""

    value: fx.Node | Tensor
    is_map: bool = True
    ceil_mode: bool = False  # of the pool that loads it


class _PendingConv(NamedTuple):
    conv: nn.Conv2d
    prologue: Expression


def is_fusable(module: Any, unit: VectorUnit) -> bool:
    if type(module) is nn.Conv2d:
        geometry = Geometry.create(module)
        return (
            module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
            and min(geometry.transpose_geometry().padding) >= 0
        )
    if type(module) is nn.BatchNorm2d:
        return module.track_running_stats and module.momentum is not None
    if type(module) in (nn.MaxPool2d, nn.AvgPool2d):
        is_plain = (
            module.padding == 0 and getattr(module, "dilation", 1) == 1 and not getattr(module, "divisor_override", 0)
        )
        return is_plain and module.kernel_size == module.stride and module.stride in (2, (2, 2), (2, 1))
    return type(module) in _ARITHMETIC


class Lowering:
    """`modules` has the modules that the graph calls, by name. Only the `fusable` ones are lowered."""

    def __init__(
        self, unit: VectorUnit, modules: Mapping[str, Any], fusable: Callable[[nn.Module], bool], *, frozen: bool
    ) -> None:
        self.unit, self.modules, self.fusable, self.frozen = unit, dict(modules), fusable, frozen
        self.graph = fx.Graph()
        self._expressions: dict[fx.Node, Expression] = {}  # for the source nodes that are known to be feature maps
        self._stored: dict[fx.Node, fx.Node] = {}
        self._moments: dict[fx.Node, fx.Node] = {}
        self._latest: dict[Any, fx.Node] = {}  # a feature map's alias from the last operator that loaded it

    def lower_graph(self, old: fx.Graph) -> fx.GraphModule:
        for node in old.nodes:
            if (expression := self._lower_node(node)) is not None:
                self._expressions[node] = expression
                if len(node.users) > 1 and not _is_cheap(expression):
                    self._materialize(node)
            elif _is_mean(node) and node.args[0] in self._expressions:
                mean = self._emit_getitem(self._emit_operator(self._expressions[node.args[0]], "mean", False), 0)
                self._stored[node] = (
                    mean if node.kwargs.get("keepdim") else self.graph.call_method("flatten", (mean, 1))
                )
            else:
                self._stored[node] = self.graph.node_copy(node, self._materialize)
        for node in reversed(self.graph.nodes):
            if node.target is operator.getitem and not node.users:
                self.graph.erase_node(node)
        return fx.GraphModule(self.modules, self.graph)

    def _lower_node(self, node: fx.Node) -> Expression | None:
        module = self.modules[str(node.target)] if node.op == "call_module" else None
        arguments: Any = node.args
        if module is not None and not self.fusable(module):
            return None
        if arithmetic := _ARITHMETIC.get(node.target if module is None else type(module)):
            if not any(argument in self._expressions for argument in arguments):
                return None
            return arithmetic(
                *(self._get_expression(x) if isinstance(x, fx.Node) else make_constant(x) for x in arguments)
            )
        if isinstance(module, nn.Conv2d):
            pending = make_leaf(
                _PendingConv(
                    module, self._materialize_unless(arguments[0], lambda expression: not _is_pending(expression))
                )
            )
            return pending if module.bias is None else pending + _load_vector(module.bias)
        if isinstance(module, nn.BatchNorm2d):
            return self._lower_batch_norm(arguments[0], module)
        return None if module is None else self._lower_pool(arguments[0], module)

    def _lower_batch_norm(self, x: fx.Node, norm: nn.BatchNorm2d) -> Expression:
        if self.frozen:
            scale, shift = BatchNormAffine(norm)()
            return self._get_expression(x) * _load_vector(scale) + _load_vector(shift)
        inputs: tuple[fx.Node, ...] = ()
        if norm.training:
            stored = self._materialize(x)
            if x not in self._moments:
                self._moments[x] = self._emit_getitem(self._emit_operator(self._get_expression(x), "none", True), 1)
            inputs = stored, self._moments[x]
        affine = self._emit_call(BatchNormAffine(norm), inputs)
        return self._get_expression(x) * _load_vector(self._emit_getitem(affine, 0)) + _load_vector(
            self._emit_getitem(affine, 1)
        )

    def _lower_pool(self, x: fx.Node, pool: Any) -> Expression:
        expression, window = self._materialize_unless(x, _is_cheap), (2, 2) if pool.stride == 2 else pool.stride

        def load_phase(phase: Any) -> Expression:
            def shift_load(read: Load) -> Expression:
                return make_leaf(
                    Load(read.operand._replace(ceil_mode=pool.ceil_mode), window, phase)
                    if read.operand.is_map
                    else read
                )

            return substitute_leaves(expression, shift_load)

        parts = [load_phase(phase) for phase in product(*map(range, window))]
        return (
            reduce(maximum, parts)
            if type(pool) is nn.MaxPool2d
            else reduce(operator.add, parts) * make_constant(1 / len(parts))
        )

    def _get_expression(self, node: fx.Node) -> Expression:
        return make_leaf(Load(_Source(self._stored[node]))) if node in self._stored else self._expressions[node]

    def _materialize_unless(self, node: fx.Node, is_acceptable: Callable[[Expression], bool]) -> Expression:
        if not is_acceptable(self._get_expression(node)):
            self._materialize(node)
        return self._get_expression(node)

    def _materialize(self, node: fx.Node) -> fx.Node:
        if node not in self._stored:
            consumers = [self.modules[str(user.target)] for user in node.users if user.op == "call_module"]
            needs_moments = any(type(consumer) is nn.BatchNorm2d and consumer.training for consumer in consumers)
            outputs = self._emit_operator(self._expressions[node], "map", needs_moments)
            self._stored[node] = self._emit_getitem(outputs, 0)
            if needs_moments:
                self._moments[node] = self._emit_getitem(outputs, 1)
        return self._stored[node]

    def _emit_operator(self, expression: Expression, result: Literal["map", "mean", "none"], moments: bool) -> fx.Node:
        pending = [name for name in list_leaves(expression) if isinstance(name, _PendingConv)]
        geometries = [Geometry.create(conv) for conv, _ in pending]
        if self.frozen:
            geometries = [geometry.select_inference_algorithm(self.unit) for geometry in geometries]
        # A feature map is a separate operand for each schedule that writes its gradient.
        scopes = [None, *(None if geometry.is_pointwise else index for index, geometry in enumerate(geometries))]
        expressions = list(zip([expression, *(prologue for _, prologue in pending)], scopes, strict=True))
        unique_operands = {
            (read.operand, read.window, scope): None
            for item, scope in expressions
            for read in list_leaves(item)
            if isinstance(read, Load)
        }
        operands = sorted(unique_operands, key=lambda operand: isinstance(operand[0].value, Tensor))
        indices = {operand: index for index, operand in enumerate(operands)}

        def number_leaves(item: Expression, scope: int | None) -> Expression:
            return substitute_leaves(
                item,
                lambda name: make_leaf(
                    name._replace(operand=indices[name.operand, name.window, scope])
                    if isinstance(name, Load)
                    else pending.index(name)
                ),
            )

        epilogue, *prologues = (number_leaves(*pair) for pair in expressions)
        op = FusedOp(tuple(map(ConvStage, geometries, prologues, strict=True)), epilogue, result, moments)
        values = [source.value for source, _, _ in operands]
        inputs, constants = [x for x in values if isinstance(x, fx.Node)], [x for x in values if isinstance(x, Tensor)]
        pools = {
            index: (window, source.ceil_mode) for index, (source, window, _) in enumerate(operands) if window != (1, 1)
        }
        operation = FusedModule(
            self.unit, op, [conv.weight for conv, _ in pending], constants, pools, frozen=self.frozen
        )
        outputs = self._emit_call(operation, tuple(self._latest.get(x, x) for x in inputs))
        for index, x in enumerate(inputs):
            if not self.frozen and operands[index][0].is_map and index not in pools:
                self._latest[x] = self._emit_getitem(outputs, 2 + index)
        return outputs

    def _emit_call(self, module: nn.Module, inputs: tuple[fx.Node, ...]) -> fx.Node:
        self.modules[name := f"fused{len(self.modules)}"] = module
        return self.graph.call_module(name, inputs)

    def _emit_getitem(self, node: fx.Node, index: int) -> fx.Node:
        return self.graph.call_function(operator.getitem, (node, index))


def _load_vector(value: fx.Node | Tensor) -> Expression:
    return make_leaf(Load(_Source(value, is_map=False)))


def _is_pending(expression: Expression) -> bool:
    return any(isinstance(name, _PendingConv) for name in list_leaves(expression))


def _is_cheap(expression: Expression) -> bool:
    """Whether recomputing `expression` for each consumer is faster than storing it."""
    return not _is_pending(expression) and sum(read.operand.is_map for read in list_leaves(expression)) == 1


def _is_mean(node: fx.Node) -> bool:
    return node.op == "call_method" and node.target == "mean" and node.args[1:] == ((2, 3),)
