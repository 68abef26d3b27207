"""The variants that are timed. Each function prepares one, and returns its step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from grcnn.bench.workloads import Workload
from grcnn.engine.recipe import Recipe
from grcnn.engine.train_step import TrainStep
from grcnn.runtime.cost_model import measure_cost, should_compile
from grcnn.runtime.device import autocast, has_fast_bf16
from grcnn.runtime.onnx.metadata import read_graph
from grcnn.runtime.onnx.runner import OnnxRunner
from grcnn.runtime.torch_runner import TorchRunner
from grcnn.runtime.tuning import select_tuning

_SGD: dict[str, Any] = {"lr": 1e-4, "momentum": 0.9, "weight_decay": 1e-4}
_LONG_JOB_SECONDS = 1e6


class PreparedVariant(NamedTuple):
    step: Callable[[], object]
    parameters: tuple[Tensor, ...] = ()  # in training; they do not count as activations


class Scenario(NamedTuple):
    is_training: bool
    batch_size: int
    device: str
    precision: str = "auto"

    @property
    def bf16(self) -> bool:
        return self.precision == "auto" and has_fast_bf16(torch.device(self.device))


def prepare_plain(workload: Workload, scenario: Scenario) -> PreparedVariant:
    """Eager float32, as the GRCNN authors run it."""
    network, inputs = _load_on_device(workload, scenario)
    return _prepare_loop(network, network, inputs, scenario, bf16=False)


def prepare_stock(workload: Workload, scenario: Scenario) -> PreparedVariant:
    return prepare_compiled(*_load_on_device(workload, scenario), scenario)


def prepare_compiled(network: nn.Module, inputs: Tensor, scenario: Scenario) -> PreparedVariant:
    """Channels-last and `torch.compile` with its defaults, under bf16 autocast where the hardware has bf16."""
    compiled = torch.compile(network.to(memory_format=torch.channels_last))
    inputs = inputs.to(memory_format=torch.channels_last)
    return _prepare_loop(network, compiled, inputs, scenario, bf16=scenario.bf16)


def prepare_tuned(workload: Workload, scenario: Scenario) -> PreparedVariant:
    """As `accelerate` and a long run of `train` do."""
    network, inputs = _load_on_device(workload, scenario)
    if not scenario.is_training:
        runner = TorchRunner(network, bf16=scenario.bf16)
        runner.warm_up(inputs.cpu().numpy(), 10**9)
        return PreparedVariant(lambda: runner(inputs))

    def compute_loss(forward: Any) -> Tensor:
        return _compute_loss(forward(inputs))

    compiled = should_compile(measure_cost(network, inputs[:1]), inputs.device, _LONG_JOB_SECONDS)
    tuning = select_tuning(inputs.device, scenario.precision, compiled=compiled, to_fuse=network)
    train_step = TrainStep(network, inputs[:1], Recipe(optimizer="sgd", nesterov=False, **_SGD), tuning)
    if tuning.compiled:
        train_step.compile_network(compute_loss)
    return PreparedVariant(
        lambda: train_step.run_step([compute_loss], progress=0, updates=1), tuple(network.parameters())
    )


def prepare_onnx(file: Path, runtime: str, inputs: Any) -> PreparedVariant:
    runner = OnnxRunner(read_graph(file), file, runtime)
    return PreparedVariant(lambda: runner.run_batch(inputs))


def _load_on_device(workload: Workload, scenario: Scenario) -> tuple[nn.Module, Tensor]:
    _, network, inputs = workload.load_model(scenario.batch_size)
    return network.to(scenario.device).train(scenario.is_training), inputs.to(scenario.device)


def _prepare_loop(
    network: nn.Module, forward: Any, inputs: Tensor, scenario: Scenario, *, bf16: bool
) -> PreparedVariant:
    optimizer = torch.optim.SGD(network.parameters(), **_SGD)

    def step() -> None:
        with torch.set_grad_enabled(scenario.is_training), autocast(inputs.device, bf16):
            outputs = forward(inputs)
        if scenario.is_training:
            _compute_loss(outputs.float()).backward()
            optimizer.step()
            optimizer.zero_grad()

    return PreparedVariant(step, tuple(network.parameters()) if scenario.is_training else ())


def _compute_loss(outputs: Tensor) -> Tensor:
    """Cross entropy over the last axis substitutes for every task's loss."""
    rows = outputs.nan_to_num(neginf=0).flatten(0, -2)
    return functional.cross_entropy(rows, torch.arange(len(rows), device=rows.device) % rows.shape[1])
