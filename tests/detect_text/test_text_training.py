import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import grcnn
from grcnn.read.generator.font_files import get_bundled_font_directory

FONT = str(get_bundled_font_directory() / "DejaVuSans.ttf")
NARROW = {"widths": (16, 16, 16, 16), "steps": (1, 1, 1), "pyramid_width": 16, "crop_size": 64}


def write_dataset(directory, count):
    directory.mkdir()
    rng, font, rows = np.random.default_rng(0), ImageFont.truetype(FONT, 16), []
    for index in range(count):
        image, regions = Image.new("L", (128, 96), 255), []
        for y in (16, 56):
            position, text = rng.integers((5, y - 10), (25, y + 10)), str(rng.integers(10**4, 10**7))
            ImageDraw.Draw(image).text(tuple(position), text, 0, font)
            left, top, right, bottom = (np.tile(position, 2) + font.getbbox(text) + (-1, -3, 1, 3)).tolist()
            regions.append(
                {"transcription": text, "points": [[left, top], [right, top], [right, bottom], [left, bottom]]}
            )
        image.save(directory / f"{index}.png")
        rows.append(f"{index}.png\t{json.dumps(regions)}\n")
    (directory / "labels.txt").write_text("".join(rows))
    return directory


@pytest.mark.slow
def test_detector_learns_from_paddleocr_labels_and_exports(tmp_path):
    data = write_dataset(tmp_path / "data", 160)
    run = grcnn.train(data=data, out=tmp_path / "run", epochs=8, settings=NARROW | {"quarter_turn_probability": 0})
    metrics = grcnn.evaluate(run, data)
    assert (metrics["samples"], metrics["lines"]) == (16, 32)
    assert metrics["f1"] > 0.9
    assert (tmp_path / "run" / "plots" / "example-1.png").exists()
    exported = grcnn.export(run, tmp_path / "model.onnx")
    actual, expected = (grcnn.load(model)(data / "0.png")[0].lines for model in (exported, run))
    np.testing.assert_allclose([line.polygon for line in actual], [line.polygon for line in expected], atol=2)


@pytest.mark.slow
def test_generated_data_needs_no_files(tmp_path):
    run = grcnn.train(
        "dbnet", "generated", out=tmp_path / "run", epochs=1, settings=NARROW | {"generated": 16, "fonts": [FONT]}
    )
    assert 0 <= run.metrics["val_f1"] <= 1
    assert grcnn.load(run).config.task == "detect_text"
