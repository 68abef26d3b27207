import math
import random
import textwrap

import numpy as np
import pytest
from support.documents import PROSE

from grcnn.ocr.document import Word
from grcnn.ocr.geometry import box_to_quad, rotate_points, to_polygon
from grcnn.ocr.reading_order import arrange_blocks

HEIGHT, CHARACTER_WIDTH, LINE_PITCH = 20, 10, 25
COLUMN = textwrap.wrap(PROSE, 34)


def arrange(items, degrees=0):
    """The blocks' lines, for (text, x, y) `items` given in random order."""
    lines = []
    for text, x, y in random.Random(0).sample(items, len(items)):
        lines.append([])
        for word in text.split():
            quad = box_to_quad(x, y, x + CHARACTER_WIDTH * len(word), y + HEIGHT)
            lines[-1].append(Word(word, 1.0, to_polygon(rotate_points(quad, math.radians(degrees)))))
            x += CHARACTER_WIDTH * (len(word) + 0.6)
    return [[line.text for line in block.lines] for block in arrange_blocks(lines)]


def stack_lines(lines, x, y):
    return [(text, x, y + LINE_PITCH * index) for index, text in enumerate(lines)]


def flatten(blocks):
    return [line for block in blocks for line in block]


@pytest.mark.parametrize("degrees", [0, 8, 90, 180, -97])
@pytest.mark.parametrize("column_count", [2, 3])
def test_columns_are_read_in_turn_between_heading_and_footer(column_count, degrees):
    heading = "A heading that runs across the first two columns of the page"
    columns = [COLUMN[index:] + COLUMN[:index] for index in range(column_count)]
    items = [("Annual report", 0, 0), ("17", 370 * column_count - 60, 0), (heading, 20, 60), ("Printed in May", 0, 480)]
    items += [item for index, column in enumerate(columns) for item in stack_lines(column, 370 * index, 120)]
    assert arrange(items, degrees) == [["Annual report 17"], [heading], *columns, ["Printed in May"]]


def test_heading_between_two_sets_of_columns_separates_them():
    heading, parts = (
        "A second article starts here and its heading spans both columns",
        np.split(np.array(COLUMN * 2), 4),
    )
    items = [(heading, 0, 160)]
    for part, (x, y) in zip(parts, [(0, 0), (370, 0), (0, 210), (370, 210)], strict=True):
        items += stack_lines(part.tolist(), x, y)
    assert flatten(arrange(items)) == [*COLUMN, heading, *COLUMN]


def test_short_last_column_follows_the_first():
    items = stack_lines(COLUMN, 0, 0) + stack_lines(COLUMN[:2], 370, 0)
    assert flatten(arrange(items)) == COLUMN + COLUMN[:2]


@pytest.mark.parametrize("degrees", [0, -6, 270])
def test_table_rows_stay_together(degrees):
    rows = [
        ("Oak shelving with an oiled finish", "12", "1,014.00"),
        ("Steel brackets for the shelving", "48", "156.00"),
        ("Delivery to the second floor", "1", "40.00"),
        ("Fitting and removal of waste", "1", "200.00"),
        ("Spare screws and wall plugs", "2", "6.00"),
    ]
    items = [
        (cell, x, 30 * index + offset)
        for index, row in enumerate(rows)
        for cell, x, offset in zip(row, (0, 450, 600), (0, 3, -2), strict=True)
    ]
    assert arrange(items, degrees) == [[" ".join(row) for row in rows]]


def test_table_inside_a_column_keeps_its_rows():
    table = [("Cod", 370, 125), ("120", 620, 125), ("Herring", 370, 150), ("75", 620, 150)]
    items = stack_lines(COLUMN, 0, 0) + stack_lines(COLUMN[:5], 370, 0) + table + stack_lines(COLUMN[5:8], 370, 175)
    assert flatten(arrange(items)) == [*COLUMN, *COLUMN[:5], "Cod 120", "Herring 75", *COLUMN[5:8]]


def test_vertical_margin_text_follows_the_main_text():
    horizontal = [
        [Word(text, 1.0, to_polygon(box_to_quad(50, y, 400, y + 20)))] for text, y in [("one", 0), ("two", 25)]
    ]
    vertical = [Word("margin", 1.0, ((0, 60), (0, 0), (20, 0), (20, 60)))]
    assert [block.text for block in arrange_blocks([vertical, *horizontal])] == ["one\ntwo", "margin"]


def test_line_that_reaches_into_the_gutter_does_not_join_the_columns():
    items = [(text, 2 * 10 * (text == COLUMN[2]) + x, y) for text, x, y in stack_lines(COLUMN, 0, 0)]
    gutter_end = 20 + CHARACTER_WIDTH * (len(COLUMN[2]) - 0.4 * COLUMN[2].count(" ")) + 6
    assert flatten(arrange(items + stack_lines(COLUMN, gutter_end, 0))) == COLUMN * 2


def test_cell_centered_beside_two_lines_precedes_them():
    items = [("FAT32", 0, 12), *stack_lines(["for exchange with", "other systems"], 200, 0)]
    assert flatten(arrange(items)) == ["FAT32", "for exchange with", "other systems"]


def test_table_of_urls_is_read_by_rows():
    url, purpose = "https://mirror.example.org/archive/", "Updates for the current release"
    items = stack_lines([url] * 6, 0, 0) + stack_lines([purpose] * 6, 400, 0)
    assert flatten(arrange(items)) == [f"{url} {purpose}"] * 6


def test_columns_with_long_listings_are_read_in_turn():
    listing = ["if x:", "y = 1", "else:", "y = 2"] * 12
    columns = COLUMN + listing + COLUMN, COLUMN[1:] + listing + COLUMN
    assert flatten(arrange(stack_lines(columns[0], 0, 0) + stack_lines(columns[1], 370, 0))) == [
        *columns[0],
        *columns[1],
    ]
