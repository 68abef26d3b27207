import pytest
from support.documents import create_paragraph, render_texts

import grcnn


@pytest.fixture(scope="session")
def pipeline():
    return grcnn.load_ocr(device="cpu")


@pytest.fixture(scope="session")
def scan():
    """`SENTENCES` at 200 dpi."""
    return render_texts(create_paragraph())
