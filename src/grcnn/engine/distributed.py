"""Data-parallel training (DDP) under torchrun. Every function also works in a single process."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

from grcnn.errors import GrcnnError


def get_rank() -> int:
    return distributed.get_rank() if _is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if _is_initialized() else 1


def _is_initialized() -> bool:
    return distributed.is_available() and distributed.is_initialized()


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or _is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        yield
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo/transport" in str(error)):
            raise
        raise GrcnnError(
            f"rank {get_rank()} lost the connection to another process, which failed or was killed; resume the run"
            if _is_initialized()
            else "the process group could not be initialized; check that all processes run and can reach each other"
        ) from error
    finally:
        if _is_initialized():
            distributed.destroy_process_group()


def gather_objects[T](value: T) -> list[T]:
    """Return every process's `value`, by rank."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    distributed.all_gather_object(values, value)
    return values


def reduce_max(values: list[float]) -> list[float]:
    """Return the elementwise maximum over all processes, so that they take the same decisions."""
    if get_world_size() == 1:
        return values
    tensor = torch.tensor(values, dtype=torch.float64, device="cuda" if distributed.get_backend() == "nccl" else "cpu")
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.tolist()


def run_on_rank_zero(action: Callable[[], object]) -> None:
    """Run `action` once; if it raises a `GrcnnError`, every process raises it."""
    failure = None
    if get_rank() == 0:
        try:
            action()
        except GrcnnError as error:
            failure = error
    if failure := gather_objects(failure)[0]:
        raise failure


def broadcast_buffers(network: nn.Module) -> None:
    """Give all processes the BatchNorm statistics of rank 0, which are the ones that are saved."""
    if get_world_size() > 1:
        for buffer in network.buffers():
            distributed.broadcast(buffer, 0)


def wrap_data_parallel(network: nn.Module, *, sync_batchnorm: bool) -> nn.Module:
    """Return a module that shares `network`'s tensors and averages their gradients over all processes."""
    if get_world_size() == 1:
        return network
    if sync_batchnorm:  # in a copy, so that `network` keeps its modules and state-dict keys
        memo = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
        norms = [module for module in network.modules() if type(module) is nn.BatchNorm2d]
        is_cuda = next(network.parameters()).is_cuda
        synchronize = nn.SyncBatchNorm.convert_sync_batchnorm if is_cuda else _CpuSyncBatchNorm
        network = copy.deepcopy(network, memo | {id(norm): synchronize(norm) for norm in norms})
    return nn.parallel.DistributedDataParallel(network)


class _CpuSyncBatchNorm(nn.Module):
    """`nn.SyncBatchNorm` rejects CPU tensors."""

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        x64 = x.double()
        moments = _AllReduceSum.apply(torch.stack([x64.mean((0, 2, 3)), x64.square().mean((0, 2, 3))]))
        mean, mean_square = moments / get_world_size()  # all processes have the same batch size
        variance, norm = mean_square - mean.square(), self.norm
        if norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None:
            count = x.numel() // x.shape[1] * get_world_size()
            norm.num_batches_tracked += 1
            momentum = norm.momentum or 1 / int(norm.num_batches_tracked)
            norm.running_mean.lerp_(mean.detach().float(), momentum)
            norm.running_var.lerp_(variance.detach().float() * count / (count - 1), momentum)
        scale = ((variance + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)).float()
        shift = (norm.bias if norm.affine else 0) - mean.float() * scale
        return (x * scale[:, None, None] + shift[:, None, None]).to(x.dtype)


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _AllReduceSum.forward(ctx, gradients[0].contiguous())
