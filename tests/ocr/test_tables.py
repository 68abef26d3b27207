"""Reading order in tables with rules, from the page's pixels."""

import math

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.documents import SENTENCES, Text, create_text_pdf, open_pdf, render_pdf, save_pdf

from grcnn.ocr.geometry import rotate_points
from grcnn.ocr.rules import find_rules

COLUMN_XS, LINE_PITCH = (25, 130, 260), 12
WRAPPED_ROWS = [
    ("Product", "Description", "Delivery"),
    ("Oak shelving", "Solid wood with an\noiled finish and\nrounded corners", "Within two weeks of\nthe order"),
    ("Steel brackets for\nthe shelving", "Painted black", "From stock"),
    ("Spare screws", "Sold in boxes with\nmatching wall plugs", "Sent by post on the\nnext working day"),
]


def create_table_pdf(rows):
    """Cells are centered vertically, and each row has a rule under it."""
    texts, rule_ys = [Text(SENTENCES[0], 25, 30, 10)], [50]
    for row in rows:
        cells = [cell.split("\n") for cell in row]
        line_count = max(map(len, cells))
        for x, lines in zip(COLUMN_XS, cells, strict=True):
            top = rule_ys[-1] + 12 + LINE_PITCH * (line_count - len(lines)) / 2
            texts += [Text(line, x, top + LINE_PITCH * index, 10) for index, line in enumerate(lines)]
        rule_ys.append(rule_ys[-1] + LINE_PITCH * line_count + 6)
    document = open_pdf(create_text_pdf(texts))
    strokes = " ".join(f"20 {260 - y} m 380 {260 - y} l S" for y in rule_ys)
    document.pages[0].contents_add(document.make_stream(f"\n0.5 w {strokes}".encode()))
    return save_pdf(document)


@pytest.mark.parametrize("degrees", [None, 3, 90])
def test_wrapped_cells_are_read_in_turn(pipeline, degrees):
    """`degrees` is None for the text layer, or the rotation of a scan."""
    content = create_table_pdf(WRAPPED_ROWS)
    if degrees is not None:
        content = render_pdf(content).rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    (page,) = pipeline(content)
    expected = [" ".join(row).replace("\n", " ") for row in WRAPPED_ROWS]
    assert [[line.text for line in block.lines] for block in page.blocks] == [SENTENCES[:1], expected]


@pytest.mark.parametrize(
    "cells",
    [
        ("oak shelving\nsteel brackets", "12\n48", "1,014.00\n156.00"),
        ("Anna\nPeter", "Sales\nAccounts", "London\nGlasgow"),
    ],
)
def test_rows_between_the_same_rules_stay_apart(pipeline, cells):
    single_rows = [("First", "Second", "Third")] * 3
    (page,) = pipeline(create_table_pdf([*single_rows, cells]))
    assert [line.text for line in page.lines[-2:]] == [
        " ".join(row) for row in zip(*(cell.split("\n") for cell in cells), strict=True)
    ]


@pytest.mark.parametrize("degrees", [0, -7, 90, 184])
def test_rules_are_found_in_the_direction_of_the_text(degrees):
    image, angle = Image.new("L", (900, 800), 230), math.radians(degrees)
    points = [[(-300, -100), (300, -100)], [(0, -90), (0, 300)], [(-300, 200), (-200, 200)]]
    rule, crossing, dash = rotate_points(np.array(points, float), angle) + 400
    for ends in (rule, crossing, dash):
        ImageDraw.Draw(image).line(ends.ravel().tolist(), 40, 2)
    assert find_rules(np.asarray(image), (1800, 1600), angle, 48) == pytest.approx(2 * rule[None], abs=12)
