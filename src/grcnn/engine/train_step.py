"""One optimization step: a network, its optimizers and its EMA, on the device's backend."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from grcnn.engine import distributed
from grcnn.engine.optimizers import compute_lr_factor, create_optimizers, step_optimizer, update_ema
from grcnn.engine.recipe import Recipe
from grcnn.errors import UsageError, format_suggestion
from grcnn.layers import RecurrentLayer
from grcnn.models.checkpoint import copy_weights, load_optimizer, load_weights
from grcnn.runtime.allocator import retain_freed_memory
from grcnn.runtime.compilation import try_compile
from grcnn.runtime.device import autocast
from grcnn.runtime.rewrites import select_memory_format, to_memory_format
from grcnn.runtime.tuning import Tuning, select_backend

type Forward = Callable[..., Tensor]  # the network in training mode; its first argument is the images
type LossFunction = Callable[[Forward], Tensor]  # computes one batch's loss


class TrainStep:
    def __init__(self, network: nn.Module, sample: Tensor, recipe: Recipe, tuning: Tuning) -> None:
        """`sample` is a batch of one input, on the training device."""
        retain_freed_memory()
        self.recipe, self.tuning, self.device = recipe, tuning, sample.device
        self.network = network.to(self.device).train()
        _freeze_modules(network, recipe)
        for layer in _list_recurrent_layers(network):
            layer.checkpointing |= recipe.checkpointing
        self._memory_format = select_memory_format(network, sample)
        self.average = copy.deepcopy(network).requires_grad_(False) if recipe.ema else None
        self._dtype = torch.bfloat16 if tuning.bf16 else torch.float32
        self.optimizers = create_optimizers(network, recipe, self._dtype)
        # Entered around a step's forward and backward passes, which change buffers but no parameters.
        self.gradient_context: Callable[[], AbstractContextManager[object]] = nullcontext

        backend = select_backend(self.device)
        fused = tuning.fused and self._memory_format == torch.channels_last  # the only format of the fused kernels
        prepared = backend.prepare_training(network, bf16=tuning.bf16, fused=fused)
        self._parallel = distributed.wrap_data_parallel(prepared, sync_batchnorm=recipe.sync_batchnorm)
        self._module: Forward = self._parallel
        self._graphed_forward: Forward | None = None
        self._graphed_update: Forward | None = None
        if self._parallel is network:
            self._graphed_forward = backend.capture_graph(network, self._forward, list(network.parameters()))
        if self._graphed_forward and recipe.optimizer != "adadelta":  # which counts its steps on the host
            self._graphed_update = backend.capture_graph(network, self._update_weights)

    @property
    def eval_network(self) -> nn.Module:
        """The network that is evaluated and saved."""
        return self.network if self.average is None else self.average

    def release_memory(self) -> None:
        """Free the gradients and the CUDA graphs."""
        self._graphed_forward = self._graphed_update = None
        self.gradient_context = nullcontext
        self.network.zero_grad()

    def compile_network(self, trial_loss: LossFunction) -> None:
        """Compile on a trial batch, whose effects are undone. Without a working compiler, stay eager."""
        weights = copy_weights(self.network)
        self._module = torch.compile(self._parallel, dynamic=False)
        try:
            if not try_compile(lambda: trial_loss(self._forward).backward()):
                self._module = self._parallel
        finally:
            self.network.zero_grad()
            load_weights(self.network, weights, "the run")

    def run_step(self, losses: Iterable[LossFunction], progress: float, updates: int) -> Tensor:
        """Update the weights from `accumulate_batches` losses, and return their mean."""
        batch_count = self.recipe.accumulate_batches
        total = torch.zeros((), device=self.device)
        # The first step initializes the BatchNorm statistics, so it must not be captured.
        forward = self._graphed_forward if updates and self._graphed_forward else self._forward
        with self.gradient_context():
            for number, compute_loss in enumerate(losses, 1):
                with self._synchronize_gradients(number == batch_count), self._initialize_statistics(updates):
                    loss = compute_loss(forward) / batch_count
                    loss.backward()
                total += loss.detach_()
        lr_factor = compute_lr_factor(self.recipe, progress, updates)
        if self._graphed_update:
            self._graphed_update(torch.full((), lr_factor, device=self.device))
        else:
            self._update_weights(lr_factor)
        if self.average is not None:
            update_ema(self.average, self.network, self.recipe.ema, updates)
        return total

    def _update_weights[Factor: (float, Tensor)](self, lr_factor: Factor) -> Factor:
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_norm)
        for optimizer in self.optimizers:
            step_optimizer(optimizer, lr_factor)
            optimizer.zero_grad(set_to_none=self._graphed_forward is None)
        return lr_factor

    def _synchronize_gradients(self, enabled: bool) -> AbstractContextManager[None]:
        if isinstance(self._parallel, DistributedDataParallel) and not enabled:
            return self._parallel.no_sync()
        return nullcontext()

    @contextmanager
    def _initialize_statistics(self, updates: int) -> Iterator[None]:
        """Use a BatchNorm momentum of 1 in the first step; a very short run would otherwise keep the initial values.

        A compiled run is long, and a change of momentum would recompile it.
        """
        modules = self._parallel.modules() if updates == 0 and not self.tuning.compiled else ()
        momenta = {module: module.momentum for module in modules if isinstance(module, nn.BatchNorm2d)}
        try:
            for norm in momenta:
                norm.momentum = norm.momentum and 1.0
            yield
        finally:
            for norm, momentum in momenta.items():
                norm.momentum = momentum

    def _forward(self, inputs: Tensor, *extra_inputs: Tensor) -> Tensor:
        with autocast(self.device, self.tuning.bf16):
            return self._module(to_memory_format(inputs, self._memory_format), *extra_inputs).float()

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": copy_weights(self.network),
            "average": None if self.average is None else copy_weights(self.average),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
        }

    def load_state_dict(self, state: dict[str, Any], source: object) -> None:
        self._match_saved_groups(state["optimizers"])
        load_weights(self.network, state["network"], source)
        if self.average is not None:
            load_weights(self.average, state["average"], source)
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            load_optimizer(optimizer, saved)

    def _match_saved_groups(self, saved: list[dict[str, Any]]) -> None:
        """Version 0.1 excluded from Muon the filters that were zero when the run started: after fine-tuning, none."""

        def count_parameters(states: Iterable[dict[str, Any]]) -> list[list[int]]:
            return [[len(group["params"]) for group in state["param_groups"]] for state in states]

        for exclusions in ({parameter for parameter in self.network.parameters() if not parameter.any()}, set()):
            if count_parameters(optimizer.state_dict() for optimizer in self.optimizers) != count_parameters(saved):
                self.optimizers = create_optimizers(self.network, self.recipe, self._dtype, exclusions)


@contextmanager
def preserve_network_flags(network: nn.Module) -> Iterator[None]:
    """Restore `requires_grad` and `checkpointing` on exit, and `training` on error."""
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    training_flags = {module: module.training for module in network.modules()}
    checkpointing_flags = {layer: layer.checkpointing for layer in _list_recurrent_layers(network)}
    try:
        yield
    except BaseException:
        for module, training in training_flags.items():
            module.training = training
        raise
    finally:
        for parameter in trainable:
            parameter.requires_grad_()
        for layer, checkpointing in checkpointing_flags.items():
            layer.checkpointing = checkpointing


def _list_recurrent_layers(network: nn.Module) -> list[RecurrentLayer]:
    return [layer for layer in network.modules() if isinstance(layer, RecurrentLayer)]


def _freeze_modules(network: nn.Module, recipe: Recipe) -> None:
    modules = dict(network.named_modules(remove_duplicate=False))
    if unknown := [name for name in recipe.frozen if not name or name not in modules]:
        raise UsageError(
            f"frozen: the network has no module named {unknown[0]}{format_suggestion(unknown[0], list(modules))}"
        )
    frozen_modules = [modules[name] for name in recipe.frozen]
    for module in [modules.get("backbone", network)] if recipe.frozen_statistics else frozen_modules:
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.eval()
    frozen = [parameter for module in frozen_modules for parameter in module.parameters() if parameter.requires_grad]
    if frozen and {parameter for parameter in network.parameters() if parameter.requires_grad} <= set(frozen):
        raise UsageError(f"frozen={','.join(recipe.frozen)} leaves no trainable parameter; name fewer modules")
    for parameter in frozen:
        parameter.requires_grad_(False)
