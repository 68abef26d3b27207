"""The invisible text layer of a searchable PDF."""

import io
import math
from collections.abc import Sequence
from functools import cache
from itertools import batched
from typing import Any

import numpy as np
import pikepdf
from pikepdf import Dictionary, Name

from grcnn.ocr.document import Word
from grcnn.ocr.geometry import get_angles, rotate_quads, wrap_angles

# Font metrics, in thousandths of the font size.
_ADVANCE, _ASCENT, _DESCENT = 500, 800, 200
_FONT_NAME = "GrcnnInvisible"
_MAX_CID = 0xFFFF
_MAX_REMOVED_SKEW = math.radians(6)  # at which the ends of a long word are a third of its height off the print
_SHOW_OPERATORS = {"Tj", "TJ", "'", '"'}


class InvisibleText:
    """Adds text to pages of `document` in a font with one glyph, whose /ToUnicode map `finish` writes."""

    def __init__(self, document: pikepdf.Pdf) -> None:
        self._document = document
        self._font = document.make_indirect(Dictionary(Type=Name.Font))
        self._cids: dict[str, int] = {}

    def add(self, page: pikepdf.Page, lines: Sequence[Sequence[Word]], to_user_space: np.ndarray) -> None:
        """Stretch each word over its polygon. `to_user_space` is the [3, 2] matrix from pixels to the page."""
        operators = []
        for word in (word for line in lines for word in line):
            quad = _remove_skew(np.array(word.polygon) @ to_user_space[:2] + to_user_space[2])
            top_left, _, bottom_right, bottom_left = quad
            up, along = top_left - bottom_left, bottom_right - bottom_left
            size, width = np.linalg.norm(up), np.linalg.norm(along)
            if size < 1e-3 or width < 1e-3:
                continue
            origin = bottom_left + up * _DESCENT / 1000
            matrix = " ".join(f"{value:.4f}" for value in (*along / width, *up / size, *origin))
            stretch = 100 * width / (len(word.text) * size * _ADVANCE / 1000)
            operators.append(f"/Font {size:.3f} Tf {matrix} Tm {stretch:.3f} Tz <{self._encode(word.text + ' ')}> Tj")
        if not operators:
            return
        # Pages may share their resources, so this page gets a copy.
        resources = Dictionary(dict(page.obj.get("/Resources", Dictionary()).items()))
        resources.Font = Dictionary(dict(resources.get("/Font", Dictionary()).items()))
        name = next(f"/OCR{index}" for index in range(len(resources.Font) + 1) if f"/OCR{index}" not in resources.Font)
        resources.Font[name] = self._font
        page.obj.Resources = resources
        content = "\n".join(["q BT 3 Tr 0 Tc 0 Tw 0 Ts", *operators, "ET Q\n"]).replace("/Font ", f"{name} ")
        # First in the page, where the graphics state is the default whatever the other streams leave behind.
        page.contents_add(self._document.make_stream(content.encode()), prepend=True)

    def finish(self) -> None:
        if not self._cids:
            return
        make_stream, font_file = self._document.make_stream, _build_font_file()
        descriptor = Dictionary(Type=Name.FontDescriptor, FontName=Name("/" + _FONT_NAME), Flags=5, ItalicAngle=0)
        descriptor.Ascent, descriptor.Descent, descriptor.CapHeight, descriptor.StemV = _ASCENT, -_DESCENT, _ASCENT, 80
        descriptor.FontBBox = [0, -_DESCENT, _ADVANCE, _ASCENT]
        descriptor.FontFile2 = make_stream(font_file, Length1=len(font_file))
        cid_font = Dictionary(Type=Name.Font, Subtype=Name.CIDFontType2, BaseFont=descriptor.FontName, DW=_ADVANCE)
        cid_font.CIDSystemInfo = Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0)
        cid_font.FontDescriptor = self._document.make_indirect(descriptor)
        cid_font.CIDToGIDMap = make_stream(b"\0\0" + b"\0\1" * len(self._cids))
        self._font.Subtype = Name.Type0
        self._font.BaseFont = descriptor.FontName
        self._font.Encoding = Name("/Identity-H")
        self._font.DescendantFonts = [self._document.make_indirect(cid_font)]
        self._font.ToUnicode = make_stream(self._build_unicode_map())

    def _encode(self, text: str) -> str:
        return "".join(f"{self._cids.setdefault(c, min(len(self._cids) + 1, _MAX_CID)):04X}" for c in text)

    def _build_unicode_map(self) -> bytes:
        lines = [
            "/CIDInit /ProcSet findresource begin 12 dict begin begincmap",
            "/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def",
            "/CMapName /Adobe-Identity-UCS def /CMapType 2 def",
            "1 begincodespacerange <0000> <FFFF> endcodespacerange",
        ]
        for group in batched(self._cids.items(), 100, strict=False):  # the format's limit for a section
            pairs = [f"<{cid:04X}> <{character.encode('utf-16-be', 'replace').hex()}>" for character, cid in group]
            lines += [f"{len(group)} beginbfchar", *pairs, "endbfchar"]
        return "\n".join([*lines, "endcmap CMapName currentdict /CMap defineresource pop end end\n"]).encode()


def _remove_skew(quad: np.ndarray) -> np.ndarray:
    """Rotate a slightly skewed word about its center, onto the nearest axis.

    Poppler splits a word where its baseline leaves the line, so that a search would not find it.
    """
    skew = float(wrap_angles(4 * get_angles(quad))) / 4
    return rotate_quads(quad, -skew) if abs(skew) <= _MAX_REMOVED_SKEW else quad


@cache
def _build_font_file() -> bytes:
    """A TrueType font whose glyph fills its cell, so that viewers select the whole word."""
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    pen = TTGlyphPen(None)
    pen.moveTo((0, -_DESCENT))
    for point in ((0, _ASCENT), (_ADVANCE, _ASCENT), (_ADVANCE, -_DESCENT)):
        pen.lineTo(point)
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "cell": pen.glyph()}
    builder = FontBuilder(1000, isTTF=True)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (_ADVANCE, 0)))
    builder.setupHorizontalHeader(ascent=_ASCENT, descent=-_DESCENT)
    builder.setupNameTable({"familyName": _FONT_NAME, "styleName": "Regular"})
    builder.setupPost()
    builder.save(file := io.BytesIO())
    return file.getvalue()


def remove_invisible_text(document: pikepdf.Pdf, page: pikepdf.Page) -> None:
    """Remove from `page` and its form XObjects the text objects that show text in rendering mode 3 only."""
    resources, content = _filter_content(document, page, page.obj.get("/Resources", Dictionary()), False, 0)
    page.obj.Resources, page.obj.Contents = resources, document.make_stream(content)


def _filter_content(
    document: pikepdf.Pdf, owner: Any, resources: Any, is_invisible: bool, depth: int
) -> tuple[Dictionary, bytes]:
    """The resources and content of `owner` without invisible text. Forms are copied, since pages may share them."""
    resources = Dictionary(dict(resources.items()))
    xobjects = resources.XObject = Dictionary(dict(resources.get("/XObject", Dictionary()).items()))
    kept: list[Any] = []
    saved_states, filtered_forms, start, has_visible_text = [], set(), 0, False
    for instruction in pikepdf.parse_content_stream(owner):
        operator, operands = str(instruction.operator), list(instruction.operands)
        kept.append(instruction)
        if operator == "q":
            saved_states.append(is_invisible)
        elif operator == "Q" and saved_states:
            is_invisible = saved_states.pop()
        elif operator == "Tr":
            is_invisible = operands == [3]
        elif operator == "BT":
            start, has_visible_text = len(kept), False
        elif operator in _SHOW_OPERATORS:
            has_visible_text |= not is_invisible
        elif operator == "ET" and not has_visible_text:
            kept[start:] = [item for item in kept[start:] if str(item.operator) not in _SHOW_OPERATORS]
        elif operator == "Do" and operands and depth < 4 and (name := str(operands[0])) not in filtered_forms:
            filtered_forms.add(name)
            form = xobjects.get(name)
            if isinstance(form, pikepdf.Stream) and form.get("/Subtype") == Name.Form:
                form_resources = form.get("/Resources", resources)
                form_resources, content = _filter_content(document, form, form_resources, is_invisible, depth + 1)
                entries = {
                    key: value for key, value in form.items() if key not in ("/Length", "/Filter", "/DecodeParms")
                }
                xobjects[name] = document.make_stream(content, Dictionary(entries | {"/Resources": form_resources}))
    return resources, pikepdf.unparse_content_stream(kept)
