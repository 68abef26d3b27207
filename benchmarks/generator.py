"""The word generator's start-up time, speed on one core and memory, and a contact sheet of what it draws.

python benchmarks/generator.py [--fonts DIRECTORY] [--words FILE] [--sheet sheet.png]
"""

import argparse
import resource
import time

from PIL import Image

from grcnn.read.generator import GeneratorSettings, WordGenerator


def measure_milliseconds(generator: WordGenerator, batches: int, channels: int) -> float:
    """Processor time for each 32x100 pixels."""
    start = time.process_time()
    columns = sum(64 * generator.batch(seed, 64, 32, channels)[0].shape[2] for seed in range(batches))
    return 1000 * (time.process_time() - start) / (columns / 100)


def render_contact_sheet(generator: WordGenerator, height: int = 44) -> Image.Image:
    sheet = Image.new("RGB", (1400, 16 * (height + 3)), "white")
    seed = x = y = 0
    while y < sheet.height:
        image, _ = generator.picture(seed)
        image = image.resize((image.width * height // image.height, height))
        if x + image.width > sheet.width:
            x, y = 0, y + height + 3
        sheet.paste(image, (x, y))
        seed, x = seed + 1, x + image.width + 3
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fonts", action="append", default=[])
    parser.add_argument("--words", action="append", default=[])
    parser.add_argument("--batches", type=int, default=60)
    parser.add_argument("--sheet")
    arguments = parser.parse_args()
    start = time.process_time()
    generator = WordGenerator(GeneratorSettings(fonts=tuple(arguments.fonts), word_lists=tuple(arguments.words)))
    print(f"start-up: {time.process_time() - start:.1f} s")
    for name, channels in (("gray, while glyphs are first drawn", 1), ("gray", 1), ("color", 3)):
        print(f"{name}: {measure_milliseconds(generator, arguments.batches, channels):.3f} ms for 32x100")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    if arguments.sheet:
        render_contact_sheet(generator).save(arguments.sheet)


if __name__ == "__main__":
    main()
