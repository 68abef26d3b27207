"""The results of page OCR. Coordinates are pixels of the input as a viewer displays it."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

type Point = tuple[float, float]
type Polygon = tuple[Point, ...]  # four corners, clockwise from the top left of the text


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    confidence: float
    polygon: Polygon
    source: Literal["ocr", "pdf"] = "ocr"  # "pdf": copied from the text layer

    def as_dict(self) -> dict[str, Any]:
        return {"text": self.text, "confidence": self.confidence, "polygon": self.polygon, "source": self.source}


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a column, or a whole table row."""

    words: list[Word]
    polygon: Polygon

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def confidence(self) -> float:
        """The mean confidence of the words."""
        return round(sum(word.confidence for word in self.words) / len(self.words), 4)

    def as_dict(self) -> dict[str, Any]:
        words = [word.as_dict() for word in self.words]
        return {"text": self.text, "confidence": self.confidence, "polygon": self.polygon, "words": words}


@dataclass(frozen=True, slots=True)
class Block:
    """A paragraph, heading or table."""

    lines: list[Line]
    polygon: Polygon

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    def as_dict(self) -> dict[str, Any]:
        return {"text": self.text, "polygon": self.polygon, "lines": [line.as_dict() for line in self.lines]}


@dataclass(frozen=True, slots=True)
class FieldResult:
    text: str | None  # None if no region has a legal text
    value: Decimal | str | None  # a Decimal for an amount, else the text; None if rejected
    confidence: float
    reason: str | None = None  # why the field is rejected
    polygon: Polygon | None = None

    @property
    def rejected(self) -> bool:
        return self.reason is not None

    def as_dict(self) -> dict[str, Any]:
        """`value` becomes a string, which JSON keeps exact."""
        return {
            "text": self.text,
            "value": None if self.value is None else str(self.value),
            "confidence": self.confidence,
            "rejected": self.rejected,
            "reason": self.reason,
            "polygon": self.polygon,
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    input: str
    page_index: int  # from 0, within `input`
    width: int
    height: int
    blocks: list[Block]
    fields: dict[str, FieldResult] = field(default_factory=dict)
    orientation: int = 0  # clockwise rotation of the text in the input: 0, 90, 180 or 270 degrees
    skew: float = 0.0  # further clockwise rotation, in degrees
    dpi: tuple[float, float] | None = None  # (x, y); None if the input states no resolution

    @property
    def text(self) -> str:
        """The lines in reading order, with a blank line between blocks."""
        return "\n\n".join(block.text for block in self.blocks)

    @property
    def lines(self) -> list[Line]:
        return [line for block in self.blocks for line in block.lines]

    @property
    def words(self) -> list[Word]:
        return [word for line in self.lines for word in line.words]

    def as_dict(self) -> dict[str, Any]:
        return {
            "input": self.input,
            "page_index": self.page_index,
            "width": self.width,
            "height": self.height,
            "dpi": self.dpi,
            "orientation": self.orientation,
            "skew": self.skew,
            "text": self.text,
            "fields": {name: result.as_dict() for name, result in self.fields.items()},
            "blocks": [block.as_dict() for block in self.blocks],
        }
