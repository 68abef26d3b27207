import pytest

import grcnn
from grcnn.read.generator import GeneratorSettings
from grcnn.utils.settings import apply_overrides, parse_assignments
from grcnn.workflows.setting_types import SETTING_TYPES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,fonts (old)", ("a", "fonts (old)")),
        ("(old) fonts (2)", ("(old) fonts (2)",)),
        ("[2024] fonts,b[1]", ("[2024] fonts", "b[1]")),
        ("Bob's,writers'", ("Bob's", "writers'")),
        ('"a,b", c', ("a,b", "c")),
        ("['a]', \"b\"]", ("a]", "b")),
        ("[a, b]", ("a", "b")),
        ("none", ("none",)),
        ("[]", ()),
    ],
)
def test_list_of_paths_keeps_its_punctuation(text, expected):
    settings = parse_assignments([f"fonts={text}"], SETTING_TYPES)
    assert apply_overrides(GeneratorSettings(), settings).fonts == expected


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("backbone=runs/a,b (1)", "runs/a,b (1)"),
        ("backbone = 'grcnn_tiny'", "grcnn_tiny"),
        ("alphabet= [0,1]'", " [0,1]'"),
        ("model.widths=(8, 16)", ["8", "16"]),
        ("size=32", "32"),
        ("epochs=None", None),
    ],
)
def test_value_is_parsed_by_its_field_type(assignment, expected):
    assert list(parse_assignments([assignment], SETTING_TYPES).values()) == [expected]


def test_assignment_without_a_value_is_rejected():
    with pytest.raises(grcnn.UsageError, match="KEY=VALUE, got 'lr'"):
        parse_assignments(["lr"], SETTING_TYPES)
