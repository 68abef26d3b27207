"""Arguments and options that several commands share, and parsers for their values."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from grcnn.errors import UsageError

Model = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A run or checkpoint directory, an .onnx file, hf-hub:OWNER/NAME or a shipped model."
    ),
]
Checkpoint = Annotated[
    str, Argument(metavar="MODEL", help="A run or checkpoint directory, hf-hub:OWNER/NAME or a shipped model.")
]
Inputs = Annotated[list[str], Argument(metavar="INPUT", help="Images or stroke files, or directories.")]
Device = Annotated[
    str | None, Option(metavar="D", help="cpu, cuda, cuda:N or a GPU's index. Default: the GPU, if there is one.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override one setting. Repeatable.")
]
SettingsFile = Annotated[Path | None, Option(metavar="FILE.toml", help="Model and training settings.")]
Lexicon = Annotated[Path | None, Option(metavar="FILE", help="Recognizers: the allowed texts, one per line.")]
Lexicons = Annotated[Path | None, Option(metavar="FILE", help="Recognizers: one line of allowed words per image.")]
Pattern = Annotated[str | None, Option(metavar="REGEX", help="Recognizers: a regex that the whole text must match.")]
LanguageModel = Annotated[
    Path | None, Option(metavar="FILE.arpa", help="Recognizers: a character or word n-gram language model.")
]
LanguageModelWeight = Annotated[
    float | None, Option(metavar="W", help="Weight of --lm, or of the built-in language model. Default: 0.5.")
]
Amounts = Annotated[
    str | None,
    Option(
        metavar="CONVENTION",
        help="Recognizers: read money, in the convention point, comma, space, swiss, indian or any; or none.",
    ),
]
Decimals = Annotated[int | None, Option(metavar="N", help="Decimal places of an amount. Default: 2.")]
DATA = Option(metavar="PATH", help="A directory, a label list or a public dataset's name. Repeat it to mix datasets.")
RuntimeName = Annotated[
    str | None, Option(metavar="NAME", help="For an .onnx file: openvino or onnxruntime. Default: the faster.")
]


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    if not assignments:
        return {}
    from grcnn.utils.settings import parse_assignments
    from grcnn.workflows.setting_types import SETTING_TYPES

    return parse_assignments(assignments, SETTING_TYPES)


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def parse_integers(text: str, option: str) -> list[int]:
    try:
        return [int(item) for item in split_list(text)]
    except ValueError:
        raise UsageError(f"{option} must be comma-separated integers, got {text}") from None
