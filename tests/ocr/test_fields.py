import runpy
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.documents import PAGE_SIZE, Text, create_paragraph, create_text_pdf, render_texts

import grcnn
from grcnn import gtn
from grcnn.ocr.document import Page, Word
from grcnn.ocr.fields.candidates import find_labels, tokenize_page
from grcnn.ocr.fields.lattices import RegionDecoder
from grcnn.ocr.fields.search import search_field
from grcnn.ocr.geometry import box_to_quad, to_polygon
from grcnn.ocr.reading_order import arrange_blocks
from grcnn.ocr.words import WordFrames
from grcnn.read.decoding.grammars import build_grammar

TOTAL = {"label": ["total", "amount due"], "amounts": "any"}
DATE = {"pattern": r"\d{2}/\d{2}/\d{4}"}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    runpy.run_path(str(Path(__file__).parents[2] / "examples/write_documents.py"))["write_documents"](directory)
    return directory


def extract_from_rows(pipeline, rows, **fields):
    """Each row's cells are separated by "|"."""
    cells = [(cell, x, y) for y, row in enumerate(rows) for x, cell in enumerate(row.split("|")) if cell]
    (page,) = pipeline(
        create_text_pdf([Text(cell, 20 + 135 * x, 30 + 16 * y, 10) for cell, x, y in cells]), fields=fields
    )
    return page.fields


def get_values(fields):
    return {name: result.value for name, result in fields.items()}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["Subtotal|10.00", "Total|12.00", "Cash|20.00"], "12.00"),
        (["Total tax|0.72", "Total qty|6", "Total incl. tax|12.72"], "12.72"),
        (["Total|60.31", "Rounding|-0.01", "Total|60.30"], "60.30"),
        (["AMOUNT DUE:EUR1.234,50"], "1234.50"),
        (["Amount due|Account", "1 234,50|5512"], "1234.50"),
        (["Total|3|45.00"], "45.00"),
        (["Total|44.38", "Discount|4.43", "Total|39.95", "Cash|50.00", "Change|10.05"], "39.95"),
        (["Total|12.72", "Cash|20.00", "Change|7.28", "Total|12.00|0.72"], "12.72"),
        (["Total|-45.00"], None),
        (["Total|see overleaf"], None),
        (["Balance|45.00"], None),
    ],
)
def test_labelled_amount_follows_the_layout(pipeline, rows, expected):
    result = extract_from_rows(pipeline, rows, total=TOTAL)["total"]
    assert (result.value, result.rejected) == (expected and Decimal(expected), expected is None)


def test_excluded_phrase_is_not_a_label(pipeline):
    rows = ["Total|12.00", "Total paid|50.00"]
    assert extract_from_rows(pipeline, rows, total=TOTAL | {"exclude": "total paid"})["total"].value == 12


def test_excluded_word_cancels_a_label_up_to_the_next_number(pipeline):
    field = TOTAL | {"exclude": ["excl", "items"]}
    for rows in (["Total sales excl tax|50.00", "Total|12.00"], ["Total items 3 Total 12.00"]):
        assert extract_from_rows(pipeline, rows, total=field)["total"].value == 12


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["Total|39.62", "Rounding|-0.02", "|39.60"], "39.60"),
        (["Total|10.00", "Service|1.00", "Tax|0.60", "Nett|11.60", "Card|11.60"], "11.60"),
        (["Tea|2.10", "Cake|3.00", "Summe|5.10", "Bar|10.00", "Retour|4.90"], "5.10"),
        (["Total|12.72", "Tax|0.72", "Net|12.00"], "12.72"),
        (["Total|50.00", "Voucher|5.00", "Card|45.00"], "50.00"),
    ],
)
def test_final_amount_follows_the_arithmetic_without_a_label(pipeline, rows, expected):
    assert extract_from_rows(pipeline, rows, total=TOTAL | {"prefer": "final"})["total"].value == Decimal(expected)


def test_subtotal_is_not_replaced_by_the_sum_below_it(pipeline):
    rows = ["Subtotal|10.00", "Tax|0.60", "Total|10.60", "Cash|20.00", "Change|9.40"]
    assert extract_from_rows(pipeline, rows, net={"label": "subtotal", "amounts": "any"})["net"].value == 10


@pytest.mark.parametrize("label", ["dû", "du\u0302", "DU"])
def test_label_matches_without_regard_to_accents(pipeline, label):
    assert extract_from_rows(pipeline, ["Dû|12.00"], due={"label": label, "amounts": "any"})["due"].value == 12


def test_optional_space_does_not_split_the_confidence(pipeline):
    result = extract_from_rows(pipeline, ["Mar 12, 2026"], date={"pattern": r"Mar \d\d, ?\d{4}"})["date"]
    assert (result.value, result.confidence) == ("Mar 12, 2026", pytest.approx(1, abs=0.05))


def test_rival_values_share_the_confidence_unless_one_is_preferred(pipeline):
    rows = ["Sent:01/02/2026", "Received 03/02/2026"]
    results = extract_from_rows(
        pipeline, rows, any=DATE, first=DATE | {"prefer": "first"}, last=DATE | {"prefer": "last"}
    )
    assert get_values(results) == {"any": None, "first": "01/02/2026", "last": "03/02/2026"}
    assert (results["any"].reason, results["any"].confidence) == ("low confidence", pytest.approx(0.5, abs=0.01))


def test_longer_label_of_another_field_wins(pipeline):
    rows = ["Due date: 01/04/2026", "Date: 02/03/2026"]
    results = extract_from_rows(pipeline, rows, date=DATE | {"label": "date"}, due=DATE | {"label": "due date"})
    assert get_values(results) == {"date": "02/03/2026", "due": "01/04/2026"}


def test_free_text_ends_with_its_cell(pipeline):
    rows = ["Name: Åsa Lind|Phone: 555 0100", "", "City|Country", "New York|USA"]
    fields = {name: {"label": name} for name in ("name", "city", "country", "email")}
    results = extract_from_rows(pipeline, rows, **fields)
    assert get_values(results) == {"name": "Åsa Lind", "city": "New York", "country": "USA", "email": None}
    assert results["email"].reason == "label not found"


def test_confidence_is_the_posterior_of_the_field_graph():
    """Two regions end in 2 or Z, and in 2 or 7. An illegal text has weight 0.05, and absence exp(-4.5)."""
    symbols = gtn.Symbols("127Z", first=1)
    words = [Word(text, 0.6, to_polygon(box_to_quad(0, y, 20, y + 10))) for text, y in (("12", 0), ("17", 30))]
    second_frames = [[0, 0, 0.6, 0, 0.4], [0, 0, 0.3, 0.7, 0]]
    frames = {
        word: WordFrames(np.log(np.array([[0, 1, 0, 0, 0], frame]) + 1e-30), np.arange(3))
        for word, frame in zip(words, second_frames, strict=True)
    }
    page = Page(input="", page_index=0, width=50, height=50, blocks=arrange_blocks([[word] for word in words]))
    decoder = RegionDecoder(symbols, frames, build_grammar(symbols, None, r"\d\d", None))
    result = search_field(tokenize_page(page), decoder, None, [], None)
    assert (result.text, result.polygon) == ("12", words[0].polygon)
    assert result.confidence == pytest.approx(0.9 / (1.6 + 0.05 * 0.4 + np.exp(-4.5)), abs=1e-3)


def test_payment_decides_an_unclear_digit_of_the_total():
    """The last digit is 3 with probability 0.6, and otherwise 8."""
    symbols, rows = gtn.Symbols("0123456789.", first=1), [("Total", "1.53"), ("Cash", "2.00"), ("Change", "0.42")]
    lines = [
        [
            Word(text, 0.6, to_polygon(box_to_quad(100 * x, 15 * y, 100 * x + 40, 15 * y + 10)))
            for x, text in enumerate(row)
        ]
        for y, row in enumerate(rows)
    ]
    probabilities = np.eye(12)[[2, 11, 6, 4]]
    probabilities[3, [4, 9]] = 0.6, 0.4
    frames = {lines[0][1]: WordFrames(np.log(probabilities + 1e-30), np.arange(5))}
    decoder = RegionDecoder(symbols, frames, build_grammar(symbols, None, None, None, gtn.Amounts("point")))
    tokens = tokenize_page(Page(input="", page_index=0, width=150, height=50, blocks=arrange_blocks(lines)))
    assert search_field(tokens, decoder, find_labels(tokens, ["total"]), [], "largest").value == Decimal("1.58")


@pytest.mark.parametrize("is_scanned", [False, True])
def test_box_is_measured_on_the_upright_page(pipeline, is_scanned):
    texts = [*create_paragraph(), Text("48213", 250, 200, 14)]
    source = render_texts(texts).rotate(90, expand=True) if is_scanned else create_text_pdf(texts)
    (page,) = pipeline(source, fields={"size": PAGE_SIZE, "code": {"box": [240, 183, 310, 207], "pattern": r"\d{5}"}})
    assert page.fields["code"].value == "48213"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("receipt.jpg", {"date": "14/03/2026", "total": Decimal("19.71")}),
        (
            "invoice.pdf",
            {"number": "INV-20418", "issued": "2026-03-02", "due": "2026-04-01", "customer": "Marlow Books Ltd"}
            | {"tax": Decimal(282), "total": Decimal(1692)},
        ),
        (
            "cheque.png",
            {"date": "09/03/2026", "payee": "Northfield Joinery", "amount": Decimal(1692), "sort_code": "82-40-17"},
        ),
    ],
)
def test_worked_example_gives_its_values(pipeline, examples, name, expected):
    (page,) = pipeline(examples / name, fields=(examples / name).with_suffix(".toml"))
    assert get_values(page.fields) == expected


def test_template_aligns_a_photo_and_rejects_another_form(pipeline, examples):
    perspective = (1.08, 0.06, -90, 0.01, 1.12, -60, 6e-5, 8e-5)
    cheque = Image.open(examples / "cheque.png")
    photo = cheque.transform(
        (1450, 750), Image.Transform.PERSPECTIVE, perspective, Image.Resampling.BICUBIC, fillcolor=90
    )
    page, other = pipeline([photo.rotate(180), examples / "receipt.jpg"], fields=examples / "cheque.toml")
    assert page.fields["amount"].value == 1692
    assert other.fields["amount"].reason == "page does not match the template"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"branch": {"lexicon": "branches.txt"}}, "only a local fields file may name"),
        ({"template": "blank.png", "code": {"box": [0, 0, 9, 9]}}, "only a local fields file may name"),
        ({"code": {}}, "needs a box, a label, or a grammar"),
        ({"code": {"label": " "}}, "label"),
        ({"code": {"label": "code", "prefer": "largest"}}, "needs amounts"),
        ({"code": {"pattern": "(a"}}, "field code"),
    ],
)
def test_invalid_fields_are_rejected_before_any_page(pipeline, fields, message):
    with pytest.raises(grcnn.GrcnnError, match=message):
        pipeline.create_options(fields=fields)
