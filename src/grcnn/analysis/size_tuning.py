"""Size tuning and surround suppression, measured as in visual cortex: with discs of drifting gratings."""

import math
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn

from grcnn.analysis.hooks import states
from grcnn.analysis.receptive_field import Neuron, receptive_fields

_ORIENTATIONS, _PHASES, _DIAMETERS = 4, 4, 10
_WAVELENGTHS = (2, 4, 8)  # in the spacing of the layer's neurons
_MIN_RESPONSE = 1e-3  # of the layer's strongest response
_BATCH_PIXELS = 1 << 19


@dataclass(frozen=True)
class SizeTuning:
    """The tuning of every channel of a layer at one location, each for its preferred grating at x(T)."""

    diameters: Tensor  # in pixels, [D]
    responses: Tensor  # [T + 1, C, D]: the increase over the blank input's response, rectified and averaged over phases
    orientations: Tensor  # of each channel's grating, in degrees, [C]
    wavelengths: Tensor  # in pixels, [C]

    @property
    def suppression(self) -> Tensor:
        """(peak - response to the largest disc) / peak, [T + 1, C]. NaN for an inactive channel."""
        peaks = self.responses.amax(2)
        return (1 - self.responses[..., -1] / peaks).where(peaks > _MIN_RESPONSE * peaks.max(), math.nan)


@torch.no_grad()
def size_tuning(network: nn.Module, blank: Tensor, neuron: Neuron, amplitude: float = 1.0) -> SizeTuning:
    """`blank`, [C, H, W], is the input without a grating; the discs grow from two pixels until they fill it."""
    maps = states(network, blank[None], [neuron.layer])[neuron.layer]
    baseline = torch.stack([neuron.select_channels(state)[0] for state in maps])
    spacing = max(1.0, blank.shape[1] / maps[0].shape[2])
    gratings = list(product(torch.arange(_ORIENTATIONS) * 180 / _ORIENTATIONS, torch.tensor(_WAVELENGTHS) * spacing))
    y, x = _compute_center_offsets(network, blank, neuron)
    distance = torch.hypot(y, x)
    diameters = torch.logspace(1, math.log2(max(2, 2 * float(distance.max()) + 1)), _DIAMETERS, base=2)
    discs = ((diameters[:, None, None] + 1) / 2 - distance).clamp(0, 1)

    def measure_responses(degrees: Tensor, wavelength: Tensor) -> Tensor:
        cycles = (x * degrees.deg2rad().cos() + y * degrees.deg2rad().sin()) / wavelength
        waves = torch.cos(2 * math.pi * (cycles + torch.arange(_PHASES)[:, None, None] / _PHASES))
        stimuli = blank + amplitude * (discs[:, None] * waves).flatten(0, 1)[:, None].to(blank)
        batches = [
            torch.stack(
                [neuron.select_channels(state) for state in states(network, batch, [neuron.layer])[neuron.layer]], 1
            )
            for batch in stimuli.split(max(1, _BATCH_PIXELS // distance.numel()))
        ]
        return (torch.cat(batches) - baseline).relu().unflatten(0, (-1, _PHASES)).mean(1).permute(1, 2, 0).cpu()

    measured = torch.stack([measure_responses(*grating) for grating in gratings])  # [gratings, T + 1, C, D]
    best = measured[:, -1].amax(2).argmax(0)
    orientations, wavelengths = torch.tensor(gratings)[best].T
    return SizeTuning(diameters, measured[best, :, torch.arange(len(best))].transpose(0, 1), orientations, wavelengths)


def _compute_center_offsets(network: nn.Module, blank: Tensor, neuron: Neuron) -> tuple[Tensor, Tensor]:
    """Strides and padding shift a field from its neuron's location, so the center is measured on the field at x(0)."""
    noise = torch.randn(8, *blank.shape, generator=torch.Generator().manual_seed(0)).to(blank)
    field = receptive_fields(network, blank + noise, neuron)[0]
    rows, columns = torch.meshgrid(*(torch.arange(float(side)) for side in field.shape), indexing="ij")
    if not field.any():
        field[neuron.get_location(field)] = 1
    y, x = (axis - (axis * field).sum() / field.sum() for axis in (rows, columns))
    return y, x
