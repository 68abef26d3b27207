"""Small images with boxes, written in each format."""

import json

import numpy as np
from PIL import Image, ImageDraw

SIZE = 96, 64
SMALL = {"backbone": "grcnn_tiny", "widths": (16, 32), "steps": (1, 1), "head_channels": 16, "size": 64}


def make_annotated_images(count, seed=0, kinds=("disc", "square")):
    """Each image with its objects, as (class, xyxy). Every sixth has none."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        image = Image.fromarray(rng.integers(0, 60, (*SIZE[::-1], 3), dtype=np.uint8))
        pen, objects = ImageDraw.Draw(image), []
        for half in range(2 * (number % 6 != 5)):
            side, kind = int(rng.integers(18, 34)), kinds[(number // 2 + half) % len(kinds)]
            x, y = 48 * half + int(rng.integers(1, 47 - side)), int(rng.integers(1, 63 - side))
            right, bottom = x + side - 1, y + side - 1
            if kind in ("left", "right"):
                tip, tail = (x, right) if kind == "left" else (right, x)
                pen.polygon([tip, y + side / 2, tail, y, tail, bottom], "white")
            else:
                (pen.ellipse if kind == "disc" else pen.rectangle)(
                    [x, y, right, bottom], "red" if kind == "disc" else "cyan"
                )
            objects.append((kind, (x, y, x + side, y + side)))
        made.append((image, objects))
    return made


def write_coco(directory, samples, ids=None, name="annotations/instances.json", images="images"):
    """With nothing but what detection needs."""
    ids = ids or {kind: number for number, kind in enumerate(sorted({k for _, objects in samples for k, _ in objects}))}
    _save(directory / images, samples)
    boxes = [(image, kind, box) for image, (_, objects) in enumerate(samples) for kind, box in objects]
    content = {
        "images": [
            {"id": index, "file_name": f"{index}.png", "width": SIZE[0], "height": SIZE[1]}
            for index in range(len(samples))
        ],
        "categories": [{"id": number, "name": kind} for kind, number in ids.items()],
        "annotations": [
            {"id": number, "image_id": image, "category_id": ids[kind], "bbox": [x, y, right - x, bottom - y]}
            for number, (image, kind, (x, y, right, bottom)) in enumerate(boxes)
        ],
    }
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(json.dumps(content))
    return directory


def write_voc(directory, samples, annotations="Annotations", images="JPEGImages"):
    _save(directory / images, samples)
    (directory / annotations).mkdir(exist_ok=True)
    for number, (_, objects) in enumerate(samples):
        parts = "".join(
            f"<object><name>{kind}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
            for kind, (x, y, right, bottom) in objects
        )
        size = f"<size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></size>"
        (directory / annotations / f"{number}.xml").write_text(
            f"<annotation><filename>old.jpg</filename>{size}{parts}</annotation>"
        )
    return directory


def write_yolo(directory, samples, names=("square", "disc"), labels="labels", images="images"):
    """An image without objects gets no file. The names are left to the caller."""
    _save(directory / images, samples)
    (directory / labels).mkdir(parents=True, exist_ok=True)
    for number, (_, objects) in enumerate(samples):
        normalized = [(kind, np.divide(box, SIZE * 2)) for kind, box in objects]
        rows = [(names.index(kind), *(box[:2] + box[2:]) / 2, *box[2:] - box[:2]) for kind, box in normalized]
        if rows:
            (directory / labels / f"{number}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return directory


def _save(directory, made):
    directory.mkdir(parents=True, exist_ok=True)
    for number, (image, _) in enumerate(made):
        image.save(directory / f"{number}.png")
