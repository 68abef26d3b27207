import numpy as np
import pytest
from PIL import Image

from grcnn.transforms.preprocessing import Fit, Preprocessing

SHAPES = {
    Fit.STRETCH: (32, 64),
    Fit.CROP: (32, 64),
    Fit.GLYPH: (32, 64),
    Fit.LINE: (32, 112),
    Fit.INK: (32, 112),
    Fit.PAGE: (32, 64),
    Fit.SCALED: (32, 64),
}


@pytest.mark.parametrize("fit", [fit for fit in Fit if fit != Fit.PEN])
def test_each_fit_gives_its_output_shape(fit):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 100, 3), np.uint8))
    pixels = Preprocessing(size=(32, 64), mean=(0.5,), std=(0.5,), fit=fit).prepare_image(image)
    assert (pixels.shape, pixels.dtype) == ((*SHAPES[fit], 1), np.uint8)


def test_width_growth_gives_a_geometric_ladder():
    preprocessing = Preprocessing(size=(32, 16), mean=(0.5,), std=(0.5,), fit=Fit.LINE, width_growth=1.5)
    widths = {preprocessing.compute_width(32, width) for width in range(1, 300)}
    assert sorted(width // 16 for width in widths) == [1, 2, 3, 4, 6, 9, 13, 19]
    assert [preprocessing.compute_width(32, width) for width in (117, 118)] == [96, 144]
