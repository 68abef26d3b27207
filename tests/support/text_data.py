"""Lines of print that the tests make for themselves, without the word generator."""

import io
from pathlib import Path

import lmdb
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONT = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSansMono-Bold.ttf", 26)
PITCH, MARGIN = 18, 4
SMALL = {"widths": (16, 32, 32, 48), "steps": (1, 1, 1, 1)}


def render_text(text):
    """Each character is drawn by itself, from the left, so that its place is known."""
    image = Image.new("L", (2 * MARGIN + PITCH * max(1, len(text)), 32), 230)
    for index, character in enumerate(text):
        ImageDraw.Draw(image).text((MARGIN + PITCH * (index + 0.5), 16), character, 20, FONT, "mm")
    return image


def make_random_texts(alphabet, count, seed=0):
    rng = np.random.default_rng(seed)
    texts = ("".join(rng.choice(list(alphabet), rng.integers(2, 6))) for _ in range(count))
    return [" ".join(text.split()) or alphabet[0] for text in texts]


def write_lines(directory, texts):
    directory.mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(texts):
        render_text(text).save(directory / f"{number}.png")
    (directory / "gt.txt").write_text("".join(f"{number}.png\t{text}\n" for number, text in enumerate(texts)), "utf-8")
    return directory


def write_lmdb(directory, texts):
    directory.mkdir(parents=True)
    with lmdb.open(str(directory)) as database, database.begin(write=True) as transaction:
        transaction.put(b"num-samples", str(len(texts)).encode())
        for number, text in enumerate(texts, 1):
            render_text(text).save(content := io.BytesIO(), "png")
            transaction.put(b"image-%09d" % number, content.getvalue())
            transaction.put(b"label-%09d" % number, text.encode())
    return directory
