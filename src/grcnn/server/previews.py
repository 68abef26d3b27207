"""Images for the web page, as data URLs."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from grcnn.errors import InputError
from grcnn.io.images import ImageSource
from grcnn.runtime.predictor import BasePredictor, Failure

_MAX_SIDE = 1600


def encode_preview(image: Image.Image, image_format: str = "jpeg") -> str:
    image, buffer = image.copy(), io.BytesIO()
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image.save(buffer, image_format, quality=85)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def describe_image(source: ImageSource) -> dict[str, Any]:
    image = source.decode()
    return {"input": source.name, "width": image.width, "height": image.height, "preview": encode_preview(image)}


def compute_gate_maps(predictor: BasePredictor[Any], source: ImageSource) -> dict[str, Any]:
    """Return the backbone's input, and the gates of each layer and step as a heat map of their mean over channels."""
    from matplotlib import colormaps

    from grcnn.analysis.hooks import gate_outputs
    from grcnn.analysis.input_capture import InputCapture

    capture = InputCapture(predictor)
    captured = next(capture.capture_inputs([source]))
    if isinstance(captured, Failure):
        raise InputError(captured.error)
    maps = []
    for layer, gates in enumerate(gate_outputs(capture.backbone, captured.tensor[None]).values(), 1):
        for step, values in enumerate(gates[0].mean(1).numpy(force=True), 1):
            heat_map = Image.fromarray(colormaps["inferno"](_rescale(values), bytes=True))
            value_range = {"min": float(values.min()), "max": float(values.max())}
            maps.append({"layer": layer, "step": step, **value_range, "image": encode_preview(heat_map, "png")})
    pixels = captured.tensor.permute(1, 2, 0).numpy(force=True)
    image = Image.fromarray((255 * _rescale(pixels if pixels.shape[2] == 3 else pixels.mean(2))).astype(np.uint8))
    return {"input": source.name, "preview": encode_preview(image, "png"), "maps": maps}


def _rescale(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / max(float(np.ptp(values)), 1e-6)
