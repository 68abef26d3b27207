"""Writes generated samples and their label list to a directory, for `grcnn generate`."""

import csv
import io
import json
from pathlib import Path

from grcnn.errors import UsageError
from grcnn.io.strokes.types import Strokes
from grcnn.read.generator import GeneratorSettings
from grcnn.read.generator.factory import create_generator
from grcnn.utils.atomic import write_atomically
from grcnn.utils.logging import logger

MAX_SAMPLE_COUNT = 10_000_000
_SAMPLES_PER_DIRECTORY = 10_000


def write_generated_dataset(settings: GeneratorSettings, out: Path, count: int, seed: int) -> None:
    if not (1 <= count <= MAX_SAMPLE_COUNT and 0 <= seed < 2**32):
        raise UsageError(
            f"`count` must be in [1, {MAX_SAMPLE_COUNT:,}] and `seed` in [0, 2**32), got {count} and {seed}"
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out}: is not an empty directory; choose another `out`")
    generator, listing = create_generator(settings), io.StringIO()
    rows = csv.writer(listing, delimiter="\t", lineterminator="\n")
    for index in range(count):
        sample, text = generator.picture(seed * MAX_SAMPLE_COUNT + index)
        name = f"{index // _SAMPLES_PER_DIRECTORY:03}/{index:07}.{'json' if isinstance(sample, Strokes) else 'png'}"
        content = io.BytesIO()
        if isinstance(sample, Strokes):
            content.write(json.dumps([stroke.round(4).tolist() for stroke in sample.iter_strokes()]).encode())
        else:
            sample.save(content, "png", compress_level=1)
        write_atomically(out / name, content.getvalue())
        rows.writerow([name, text])
    write_atomically(out / "gt.txt", listing.getvalue().encode())
    logger.info(f"Wrote {count:,} samples and {out / 'gt.txt'}.")
