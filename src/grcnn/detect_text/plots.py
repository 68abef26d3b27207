"""Drawing detected lines over their image."""

import numpy as np
from PIL import Image, ImageDraw

from grcnn.utils.drawing import Canvas

_LINE_COLOR, _CORNER_COLOR = (0, 170, 85), (255, 0, 0)


def draw_lines(image: Image.Image, polygons: np.ndarray) -> Image.Image:
    """An RGB copy of `image` with the [N, 4, 2] `polygons`. A dot marks the top left corner of each line's text."""
    plot = Canvas(image).image
    draw, line_width = ImageDraw.Draw(plot, "RGBA"), max(round(max(plot.size) / 1000), 1)
    for polygon in (polygons * plot.width / image.width).tolist():
        draw.polygon(polygon, (*_LINE_COLOR, 40))
        draw.line([*polygon, polygon[0]], _LINE_COLOR, line_width)
        draw.circle(polygon[0], 2 * line_width, _CORNER_COLOR)
    return plot
