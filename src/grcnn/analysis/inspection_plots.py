"""The plots of an inspection, one per function."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grcnn.analysis.inspection import OBJECT_SCALES, Example, Inspection
from grcnn.utils.plotting import create_figure, escape_plot_text

_MAX_CHANNELS, _MAX_STEPS = 32, 6
_STYLES = ("-", "--", ":")


def draw_gate_outputs(inspection: Inspection, path: Path) -> None:
    examples, counts = inspection.examples, [len(layer.mean) for layer in inspection.statistics.values()]
    channel_count = min(_MAX_CHANNELS, *(layer.mean.shape[1] for layer in inspection.statistics.values()))
    strips = [torch.cat([gates[:, :channel_count] for gates in example.channels.values()]) for example in examples]
    height = min(5, 1 + 0.2 * sum(counts))
    with create_figure(path, 1.5 + 3 * len(examples), 2.2 + height) as figure:
        panels = figure.subplots(2, len(examples), squeeze=False, height_ratios=(1.4, height))
        low, high = min(map(torch.min, strips)), max(map(torch.max, strips))
        for (above, below), example, strip in zip(panels.T, examples, strips, strict=True):
            _show_input(above, example)
            image = below.imshow(strip.numpy(), vmin=low, vmax=high, aspect="auto", interpolation="nearest")
            below.hlines(np.cumsum(counts)[:-1] - 0.5, -0.5, channel_count - 0.5, colors="white")
            below.set(xlabel="channel", yticks=[])
        centers = np.cumsum(counts) - (np.array(counts) + 1) / 2
        panels[1, 0].set_yticks(centers, [f"layer {number}" for number in range(1, len(counts) + 1)])
        figure.colorbar(image, ax=panels[1], label="gate output")


def draw_gate_statistics(inspection: Inspection, path: Path) -> None:
    layers = list(inspection.statistics.values())
    colors, numbers = [f"C{index}" for index in range(len(layers))], list(map(str, range(1, len(layers) + 1)))
    with create_figure(path, 12, 3.4) as figure:
        means, inputs, steps = figure.subplots(1, 3, width_ratios=(2, 1, 1))
        first = 1
        for number, color, layer in zip(numbers, colors, layers, strict=True):
            positions = first + np.arange(len(layer.mean))
            means.errorbar(
                positions, layer.step_mean, layer.step_spread, fmt="o-", color=color, label=f"layer {number}"
            )
            first += len(positions)
        means.set(ylim=(0, 1), xlabel="step, through all layers", title="Mean output, and its standard deviation")
        means.locator_params(axis="x", integer=True, min_n_ticks=1)
        means.legend(ncols=len(layers), fontsize="small", columnspacing=0.8)
        inputs.bar(numbers, [float(layer.spread.mean()) for layer in layers], color=colors)
        inputs.set(xlabel="layer", title="Deviation between images", ylim=0)
        steps.bar(numbers, [layer.step_variance for layer in layers], color=colors)
        steps.set(xlabel="layer", title="Variance across steps", ylim=0)
        reasons = {
            inputs: "one image" * (layers[0].image_count == 1),
            steps: "one step a layer" * (first == len(layers) + 1),
        }
        for axes, reason in reasons.items():
            axes.text(0.5, 0.5, reason and f"none, with {reason}", ha="center", transform=axes.transAxes)


def draw_gate_maps(inspection: Inspection, path: Path) -> None:
    examples = inspection.examples
    columns = [
        (number, name, step)
        for number, (name, layer) in enumerate(inspection.statistics.items(), 1)
        for step in _sample_steps(len(layer.mean), max(2, 10 // len(inspection.statistics)))
    ]
    with create_figure(
        path, 1.5 * (len(columns) + 1), 0.9 + _compute_cell_height(examples[0].tensor, 1.5) * len(examples)
    ) as figure:
        panels = figure.subplots(len(examples), len(columns) + 1, squeeze=False)
        for axes, example in zip(panels[:, 0], examples, strict=True):
            _show_input(axes, example, 16)
        for column, (number, name, step) in zip(panels.T[1:], columns, strict=True):
            maps = [example.maps[name][step] for example in examples]
            low, high = min(map(torch.min, maps)), max(map(torch.max, maps))
            for axes, example, gates in zip(column, examples, maps, strict=True):
                axes.imshow(_to_rgb(example.tensor).mean(2), cmap="gray")
                axes.imshow(gates.numpy(), vmin=low, vmax=high, alpha=0.7, extent=axes.images[0].get_extent())
                axes.set_axis_off()
            column[0].set_title(f"layer {number}, step {step + 1}\n{low:.3f} to {high:.3f}", fontsize="small")


def draw_receptive_fields(inspection: Inspection, path: Path) -> None:
    fields, sizes = inspection.fields["as trained"], inspection.field_sizes
    steps = _sample_steps(len(fields), _MAX_STEPS)
    row, height = int(fields[0].sum(1).argmax()), _compute_cell_height(fields, min(2.4, 12 / len(steps)))
    with create_figure(path, 12, 3.8 + height) as figure:
        (above,), (below,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(height, 3.2))
        profile, growth = below.subplots(1, 2)
        for axes, step in zip(above.subplots(1, len(steps), squeeze=False)[0], steps, strict=True):
            field = (fields[step] / fields[step].max().clamp(min=1e-30)).numpy()
            axes.imshow(np.sqrt(field), cmap="magma", vmin=0, vmax=1)
            if min(field.shape) > 1 and field.min() < inspection.threshold < field.max():
                axes.contour(field, [inspection.threshold], colors="cyan", linewidths=0.7)
            axes.set_title(f"x({step}): {sizes['as trained'][step]:.1f} pixels")
            axes.set_axis_off()
            profile.plot(field[row], label=f"x({step})")
        profile.axhline(inspection.threshold, color="c", linestyle="--", label="threshold")
        profile.set(xlabel=f"pixel, along row {row}", ylabel="strength")
        for style, (mode, size) in zip(_STYLES, sizes.items(), strict=False):
            growth.plot(size, style, marker="o", label=f"gates {mode}")
        growth.set(xlabel="step", ylabel="size of the field (pixels)")
        growth.locator_params(axis="x", integer=True)
        _add_grid_and_legend(profile, growth)


def draw_object_sizes(inspection: Inspection, path: Path) -> None:
    with create_figure(path, 6.5, 3.6) as figure:
        axes = figure.subplots()
        for style, (mode, sizes) in zip(_STYLES, inspection.object_sizes.items(), strict=False):
            axes.semilogx(OBJECT_SCALES, sizes, style, marker="o", label=f"gates {mode}")
        axes.set(xlabel="scale of the image", ylabel="size of the last field (pixels)")
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.set_xticks(OBJECT_SCALES, [f"{scale:g}" for scale in OBJECT_SCALES])
        axes.minorticks_off()
        _add_grid_and_legend(axes)


def draw_size_tuning(inspection: Inspection, path: Path) -> None:
    tuning, channel = inspection.tuning["as trained"], inspection.neuron.channel
    with create_figure(path, 12, 3.6) as figure:
        channel_axes, mean_axes, indices = figure.subplots(1, 3)
        peaks = tuning.responses.amax(2, keepdim=True).where(tuning.suppression[..., None].isfinite(), torch.nan)
        for step in _sample_steps(len(tuning.responses), _MAX_STEPS):
            channel_axes.plot(tuning.diameters, tuning.responses[step, channel], marker=".", label=f"x({step})")
            relative = (tuning.responses[step] / peaks[step]).nanmean(0)
            mean_axes.plot(tuning.diameters, relative, marker=".", label=f"x({step})")
        channel_axes.set(title=f"Channel {channel}", ylabel="response")
        mean_axes.set(title="Mean of the layer's channels", ylabel="response over its peak")
        for axes in (channel_axes, mean_axes):
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set(xlabel="diameter (pixels)", ylim=0)
        for mode, mode_tuning in inspection.tuning.items():
            last = mode_tuning.suppression[-1]
            indices.hist(last[last.isfinite()], np.linspace(0, 1, 11), alpha=0.55, label=f"gates {mode}")
        indices.set(title="Surround suppression at x(T)", xlabel="index", ylabel="channels")
        _add_grid_and_legend(channel_axes, mean_axes, indices)


def _add_grid_and_legend(*panels: Any) -> None:
    for axes in panels:
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")


def _sample_steps(count: int, max_count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int).tolist()


def _compute_cell_height(reference: Tensor, width: float) -> float:
    return 0.3 + width * float(np.clip(reference.shape[-2] / reference.shape[-1], 0.2, 1.5))


def _show_input(axes: Any, example: Example, max_length: int = 28) -> None:
    axes.imshow(_to_rgb(example.tensor))
    axes.set_title(escape_plot_text(Path(example.name).name, max_length), fontsize="small")
    axes.set_axis_off()


def _to_rgb(tensor: Tensor) -> np.ndarray:
    """[C, H, W] -> [H, W, 3], from 0 to 1."""
    channels = tensor if len(tensor) == 3 else tensor.amax(0).expand(3, -1, -1)
    return ((channels - channels.min()) / (channels.max() - channels.min()).clamp(min=1e-6)).permute(1, 2, 0).numpy()
