"""Writes an inspection: plots, JSON, arrays and a self-contained HTML report."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from grcnn.analysis import inspection_plots as plots
from grcnn.analysis.inspection import Inspection
from grcnn.errors import UsageError
from grcnn.utils.atomic import write_atomically, write_json
from grcnn.utils.text import escape_control_characters

REPORT_FILE, _JSON_FILE, _MAPS_FILE = "report.html", "inspection.json", "maps.npz"
_SECTIONS = {
    "gate-outputs.png": (
        plots.draw_gate_outputs,
        "Gates by layer, step and channel",
        "Each row is a step, and each cell a channel's gate, averaged over the map; up to 32 channels are shown. "
        "0 is closed and 1 is open. A gated ResNet doubles its gates, so there 0.5 is as without one.",
    ),
    "gate-statistics.png": (
        plots.draw_gate_statistics,
        "Over all the images",
        "A gate that does not differ between images is only a constant factor.",
    ),
    "gate-maps.png": (
        plots.draw_gate_maps,
        "Gates over the image",
        "The mean over channels. In each column, purple is the lower value and yellow the higher.",
    ),
    "receptive-field.png": (
        plots.draw_receptive_fields,
        "Effective receptive field",
        "The size of the neuron's gradient at each pixel, averaged over the first images. A field's size is the side "
        "of a square with as many pixels as are above the threshold. Only this layer's gates are held open or closed.",
    ),
    "object-size.png": (
        plots.draw_object_sizes,
        "The field's size and the object's",
        "The images are scaled about the neuron. The gates' own part is the gap between the two curves; "
        "with only a few images, both are noisy.",
    ),
    "size-tuning.png": (
        plots.draw_size_tuning,
        "Size tuning and surround suppression",
        "Each channel is shown discs of its preferred grating. The index is the fraction of its peak response that it "
        "loses when the grating fills the image.",
    ),
}
_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:76rem;margin:2rem auto;padding:0 1rem;color:#222}"
    "img{max-width:100%}h1,p,li{overflow-wrap:anywhere}h2{margin-top:2.5rem}div{overflow-x:auto}"
    "table{border-collapse:collapse}td,th{padding:.2rem .8rem;border-bottom:1px solid #ddd;text-align:right}"
)


def validate_output_directory(directory: Path) -> None:
    """Allow overwriting an earlier inspection, but no other files."""
    if directory.is_file():
        raise UsageError(f"{directory}: is a file; `out` must be a directory")
    existing = [name for name in (*_SECTIONS, REPORT_FILE, _MAPS_FILE) if (directory / name).exists()]
    if existing and not (directory / _JSON_FILE).exists():
        raise UsageError(f"{directory}: already contains {existing[0]}; choose another `out`")


def write_inspection(inspection: Inspection, model: str, directory: Path) -> None:
    content = inspection.as_dict()
    for entry in (*content["examples"], *content["failures"]):  # file names may contain non-UTF-8 bytes
        entry |= {key: escape_control_characters(value) for key, value in entry.items() if isinstance(value, str)}
    write_json(directory / _JSON_FILE, content)
    _write_maps(inspection, directory / _MAPS_FILE)
    title = _escape_text(f"The gates of {model}")
    parts = [f"<h1>{title}</h1>", _format_summary(inspection)]
    for file, (draw, heading, caption) in _SECTIONS.items():
        draw(inspection, directory / file)
        encoded = base64.b64encode((directory / file).read_bytes()).decode()
        parts.append(f'<h2>{heading}</h2><p>{caption}</p><img alt="{heading}" src="data:image/png;base64,{encoded}">')
    parts.append(_format_neuron_table(inspection))
    if inspection.failures:
        items = "".join(f"<li>{_escape_text(failure.error)}</li>" for failure in inspection.failures)
        parts.append(f"<h2>Skipped inputs</h2><ul>{items}</ul>")
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    page = (
        f'<!doctype html><html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{"".join(parts)}</body></html>'
    )
    write_atomically(directory / REPORT_FILE, page.encode())


def _write_maps(inspection: Inspection, path: Path) -> None:
    arrays: dict[str, Any] = {f"fields/{mode}": fields for mode, fields in inspection.fields.items()}
    for number, example in enumerate(inspection.examples):
        arrays |= {f"gates/{number}/{layer}": maps for layer, maps in example.maps.items()}
    content = io.BytesIO()
    np.savez_compressed(content, **{name: array.numpy() for name, array in arrays.items()})
    write_atomically(path, content.getvalue())


def _format_summary(inspection: Inspection) -> str:
    neuron, layers = inspection.neuron, inspection.statistics
    count, number = next(iter(layers.values())).image_count, list(layers).index(neuron.layer) + 1
    summary = (
        f"Over {count:,} image{'s' * (count > 1)}. The neuron is channel {neuron.channel} of layer {number}, "
        f"at x = {neuron.at[0]:.0%}, y = {neuron.at[1]:.0%}; its threshold is {inspection.threshold:g} of the peak."
    )
    rows = [
        (
            index,
            name,
            *layer.mean.shape,
            f"{layer.mean.mean():.3f}",
            f"{layer.spread.mean():.4f}",
            f"{layer.step_variance:.2g}",
        )
        for index, (name, layer) in enumerate(layers.items(), 1)
    ]
    heading = ("Layer", "Module", "Steps", "Channels", "Mean", "Deviation between images", "Variance across steps")
    return f"<p>{summary}</p>{_format_table(heading, rows)}"


def _format_neuron_table(inspection: Inspection) -> str:
    suppression = inspection.tuning["as trained"].suppression
    columns = (inspection.field_sizes["as trained"], suppression[:, inspection.neuron.channel], suppression.nanmean(1))
    rows = [
        (f"x({step})", f"{size:.1f}", *("inactive" if index.isnan() else f"{index:.2f}" for index in indices))
        for step, (size, *indices) in enumerate(zip(*columns, strict=True))
    ]
    return _format_table(("State", "Field (pixels)", "The neuron's index", "The layer's mean index"), rows)


def _format_table(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [
        [f"<th>{name}</th>" for name in heading],
        *([f"<td>{_escape_text(cell)}</td>" for cell in row] for row in rows),
    ]
    return f"<div><table>{''.join('<tr>' + ''.join(line) + '</tr>' for line in lines)}</table></div>"


def _escape_text(value: object) -> str:
    return escape(escape_control_characters(str(value)))
