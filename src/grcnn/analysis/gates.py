"""Gate statistics over a set of images: the paper's Figure 5c and 5d."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from grcnn.analysis.hooks import gate_outputs
from grcnn.errors import UsageError


@dataclass(frozen=True)
class GateStatistics:
    """Statistics of one layer. As in the paper, a gate is one channel at one step, averaged over its feature map."""

    image_count: int
    mean: Tensor  # over the images, [T, C]
    spread: Tensor  # their standard deviation, [T, C]
    step_variance: float  # of one channel's gates over the steps, averaged over channels and images

    @property
    def step_mean(self) -> Tensor:
        return self.mean.mean(1)

    @property
    def step_spread(self) -> Tensor:
        """The standard deviation over channels and images together, [T]."""
        return (self.mean.var(1, correction=0) + self.spread.square().mean(1)).sqrt()


def gate_statistics(network: nn.Module, batches: Tensor | Iterable[Tensor]) -> dict[str, GateStatistics]:
    """Return the statistics of each gated layer. Memory use is independent of the number of batches."""
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))
    count = 0
    for batch in [batches] if isinstance(batches, Tensor) else batches:
        count += len(batch)
        for name, maps in gate_outputs(network, batch).items():
            gates = maps.mean((3, 4)).cpu().double()
            step_deviations = (gates - gates.mean(1, keepdim=True)).square()
            sums[name] = sums[name] + torch.stack([gates, gates.square(), step_deviations]).sum(1)
    if not count:
        raise UsageError("`batches` contains no images")
    means = {name: total / count for name, total in sums.items()}
    return {
        name: GateStatistics(count, mean, (square - mean.square()).clamp(min=0).sqrt(), float(step_deviations.mean()))
        for name, (mean, square, step_deviations) in means.items()
    }
