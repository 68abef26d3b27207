"""How often `amounts` accepts a wrong value, at its default threshold.

python benchmarks/amounts.py receipts --data sroie/test
python benchmarks/amounts.py marks --data FONT_DIRECTORY
"""

import argparse
import json
import random
import re
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont

import grcnn
from grcnn.read.generator.font_files import find_faces

PRICE = re.compile(r"(?:RM|MYR|\$)? ?(\d[\d,]*\.\d\d)")
TEMPLATES = {
    "plain": ("{}",),
    "currencies and endings": ("${}", "₹{}", "¥{}", "RM {}", "USD {}", "{} EUR", "Rs. {}/-", "{}/-", "{}/=", "+{}"),
    "negative": ("-{}", "({})", "{}-", "-${}"),
    # None of these is in the generator's alphabet or among its unknown symbols.
    "unseen marks": ("₴{}", "₸{}", "₡{}", "₲{}", "₭{}", "ƒ{}", "¶{}", "†{}", "{}‰", "{} zł", "{} Kč", "{}₮", "≤{}"),
}


def crop_prices(directory):
    """Yield (group, image, value) for each line of PaddleOCR's labels.txt that is one price."""
    for line in (directory / "labels.txt").read_text("utf-8").splitlines():
        name, regions = line.split("\t")
        with Image.open(directory / name) as page:
            for region in json.loads(regions):
                if match := PRICE.fullmatch(region["transcription"]):
                    xs, ys = zip(*region["points"], strict=True)
                    yield "prices", page.crop((min(xs), min(ys), max(xs), max(ys))), Decimal(match[1].replace(",", ""))


def render_marks(font_directory, count=250):
    """Yield (group, image, value), drawn by Pillow and not by the generator that `amounts` was trained on."""
    characters = set("".join(template for templates in TEMPLATES.values() for template in templates) + "0123456789.,")
    faces, rng = find_faces((str(font_directory),), characters)[0], random.Random(0)
    for group, templates in TEMPLATES.items():
        for _ in range(count):
            value = Decimal(int(10 ** rng.uniform(2, 6))) / 100
            value = value if group == "negative" or rng.random() < 0.6 else value.to_integral()
            text = rng.choice(templates).format(
                f"{value:,.2f}" if group == "negative" or value % 1 else value.to_integral()
            )
            if not (candidates := [face for face in faces if face.characters >= set(text)]):
                continue
            face, margin = rng.choice(candidates), rng.randint(2, 8)
            font = ImageFont.truetype(face.path, rng.randint(20, 48), face.index)
            left, top, right, bottom = font.getbbox(text)
            image = Image.new("L", (right - left + 2 * margin, bottom - top + 2 * margin), rng.randint(200, 255))
            ImageDraw.Draw(image).text((margin - left, margin - top), text, rng.randint(0, 90), font)
            yield group, image.filter(ImageFilter.GaussianBlur(rng.random())), -value if group == "negative" else value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["receipts", "marks"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="amounts")
    options = parser.parse_args()
    groups, images, values = zip(
        *(crop_prices if options.part == "receipts" else render_marks)(options.data), strict=True
    )
    outcomes = defaultdict(list)
    for group, value, reading in zip(groups, values, grcnn.load(options.model)(list(images)), strict=True):
        outcomes[group].append(None if reading.rejected else reading.value == value)
    for group, results in outcomes.items():
        wrong_count = results.count(False)
        accepted_count = results.count(True) + wrong_count
        print(f"{group}: {len(results)} samples, {accepted_count} accepted, {wrong_count} of those wrong")


if __name__ == "__main__":
    main()
