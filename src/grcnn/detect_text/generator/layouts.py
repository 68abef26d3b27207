"""Forms, receipts and articles, laid out as a flow of blocks."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise

import cv2
import numpy as np

from grcnn.detect_text.generator import graphics
from grcnn.detect_text.generator.backgrounds import Backgrounds
from grcnn.detect_text.generator.scanned_lines import ScannedLines
from grcnn.detect_text.generator.sheet import Sheet
from grcnn.detect_text.generator.texts import TextSource, sample_case, sample_value_kind
from grcnn.detect_text.generator.typesetting import TextStyle, get_box_corners

type Block = Callable[[float, float, float], float]  # left, right, top -> bottom


class PageLayout:
    """Fills `sheet` with one `kind` of page, whose body text is `height` pixels high."""

    def __init__(
        self, sheet: Sheet, texts: TextSource, backgrounds: Backgrounds, scans: ScannedLines, kind: str, height: float
    ) -> None:
        self.sheet, self.texts, self.backgrounds, self.kind, self.height = sheet, texts, backgrounds, kind, height
        self.scans = scans
        self.rng = rng = sheet.rng
        monospace_weight = {"form": 3, "receipt": 8, "article": 0.8}[kind]
        self.body = self._sample_style(rng.choose_weighted({"office": 5, "any": 2, "monospace": monospace_weight}))
        if kind == "receipt":
            dot_rows = rng.randint(10, 22) if rng.bernoulli(0.45) else 0
            stretch = rng.uniform(0.55, 1) if self.body.group == "monospace" else rng.uniform(0.75, 1.1)
            self.body = replace(self.body, stretch=stretch, dot_rows=dot_rows, stroke_change=rng.choice((-1, 0, 0, 0)))
        self.filled = self.body if kind == "receipt" else self._sample_style(rng.choice(("monospace", "office")))
        self.hand = self._sample_style("handwriting")
        self.hand_probability = rng.choice((0, 0, 0.15, 0.9)) if kind == "form" else 0
        self.case = sample_case(rng)
        self.pitch = height * (rng.uniform(0.9, 1.12) if rng.bernoulli(0.35) else rng.uniform(1.1, 1.55))
        self.thickness = max(round(height * rng.log_uniform(0.035, 0.13)), 1)

    def _sample_style(self, group: str) -> TextStyle:
        return self.sheet.typesetter.sample_style(self.rng, group, self.height)

    def fill_sheet(self) -> None:
        rng, size = self.rng, self.sheet.size
        left, right = size * rng.uniform(-0.02, 0.12), size * rng.uniform(0.88, 1.04)
        weights: dict[Block, float]
        if self.kind == "receipt":
            weights = {self.add_centered: 3, self.add_items: 5, self.add_totals: 4, self.add_separator: 5}
            weights |= {self.add_heading: 1.5, self.add_table: 0.7, self.add_barcode: 0.8, self.add_space: 1.5}
            column_count, gutter = max(int((right - left) / (self.height * rng.uniform(18, 30))), 1), 4.0
        elif self.kind == "article":
            weights = {self.add_paragraph: 10, self.add_heading: 2, self.add_figure: 1.2, self.add_table: 0.8}
            weights |= {self.add_contents: 0.6, self.add_centered: 0.4}
            column_count = max(int((right - left) / (self.height * rng.uniform(12, 35))), 1)
            gutter = rng.log_uniform(1, 3)
        else:
            weights = {self.add_fields: 8, self.add_paragraph: 2.5, self.add_table: 2.5, self.add_checkboxes: 2}
            weights |= {self.add_heading: 2.5, self.add_space: 3, self.add_figure: 0.7, self.add_separator: 1.5}
            weights |= {self.add_centered: 1, self.add_totals: 0.7, self.add_barcode: 0.2, self.add_contents: 0.3}
            column_count, gutter = 1, 0.0
        if self.scans.paths and self.kind != "receipt" and rng.bernoulli(0.35):
            weights[self.add_handwriting] = rng.choice((2, 8))
        start = size * rng.uniform(-0.01, 0.15)
        end = size * (1 if rng.bernoulli(0.88) else rng.uniform(0.3, 0.9))
        if self.kind == "article" and rng.bernoulli(0.4):
            start = self.add_heading(left, right, start)
        column_pitch = (right - left + gutter * self.height) / column_count
        for column in range(column_count):
            top, column_left = start, left + column * column_pitch
            while top < end:
                block = rng.choose_weighted(weights)
                top = block(column_left, column_left + column_pitch - gutter * self.height, top)
                top += self.height * rng.uniform(0, 1.5 if self.kind == "form" else 0.5)
        if self.kind == "form" and rng.bernoulli(0.3):
            self.sheet.draw_box(left - 0.4 * self.height, start - self.height, right, size, 2 * self.thickness)
        for _ in range(rng.choice((0, 0, 1) if self.kind == "article" else (0, 2, 5, 9))):
            self.add_annotation()

    def add_space(self, left: float, right: float, top: float) -> float:
        bottom = top + self.pitch * self.rng.uniform(1, 2 if self.kind == "receipt" else 7)
        if self.kind == "form" and self.rng.bernoulli(0.4):
            for y in np.arange(top + self.pitch, bottom, 1.3 * self.pitch):
                self.sheet.draw_rule(left, right, y, self.thickness)
        return bottom

    def add_handwriting(self, left: float, right: float, top: float) -> float:
        """A paragraph of scanned lines, whose ascenders and descenders may interleave."""
        rng = self.rng
        height, spacing = self.height * rng.uniform(1.4, 3), rng.uniform(0.85, 1.5)
        for _ in range(rng.randint(1, 7)):
            mask = self.scans.sample_mask(rng, round(height * rng.uniform(0.85, 1.15)))
            x = left + height * rng.uniform(0, 0.5)
            mask = mask[:, : max(int(right - x), 1)]
            self.sheet.paste_mask(mask, x, top, "pen")
            if columns := np.flatnonzero(mask.max(0) > 100).tolist():
                self.sheet.polygons.append(get_box_corners(x + columns[0], top, x + columns[-1] + 1, top + len(mask)))
            top += spacing * len(mask)
        return top + 0.2 * height

    def add_separator(self, left: float, right: float, top: float) -> float:
        """A rule, or a row of repeated symbols, which is not text."""
        rng = self.rng
        if rng.bernoulli(0.5):
            dash = rng.choice((0, max(int(self.height * rng.uniform(0.2, 0.7)), 3)))
            self.sheet.draw_rule(left, right, top + 0.1 * self.height, self.thickness * rng.randint(1, 2), dash)
            return top + self.height * rng.uniform(0.3, 0.8)
        symbols = rng.choice(("-", "-", "=", "=", "*", ".", "_", "- ", "* ", "~")) * 200
        if line := self.sheet.typesetter.render_line(rng, symbols, self.body, right - left):
            self.sheet.paste_mask(line.mask, left, top - line.box[1])
        return top + self.pitch

    def add_heading(self, left: float, right: float, top: float) -> float:
        rng, sheet = self.rng, self.sheet
        style = self.body if rng.bernoulli(0.5) else self._sample_style(rng.choice(("office", "any")))
        height = self.height * (rng.uniform(1, 1.8) if rng.bernoulli(0.85) else rng.uniform(2, 5))
        style = replace(style, height=height, stroke_change=rng.choice((0, 1, 2)))
        if rng.bernoulli(0.12):
            style = replace(style, tracking=rng.uniform(0.15, 0.65), word_spacing=0)
        elif self.kind == "receipt" and rng.bernoulli(0.4):
            style = replace(style, stretch=style.stretch * rng.choice((0.65, 1.8)))
        fill, mode = rng.choose_weighted({"none": 8, "dark": 1.2, "shade": 1.2, "box": 0.8, "underline": 2}), "ink"
        bottom = top + height * (1.1 if fill in ("none", "underline") else rng.uniform(1.15, 1.8))
        if fill == "shade":
            self._shade_box(left, top, right, bottom)
        elif fill in ("dark", "box"):
            sheet.draw_box(left, top, right, bottom, -1 if fill == "dark" else self.thickness)
            mode = "erase" if fill == "dark" else "ink"
        y, text = (top + bottom - height) / 2, self.texts.sample_phrase(rng, 5)
        span = sheet.write_text(text, style, left + 3, right, y, align=rng.choice((0, 0.5, 0.5)), join=False, mode=mode)
        if fill == "underline":
            sheet.draw_rule(*span, y + height * rng.uniform(0.86, 1.02), self.thickness)
        return bottom + 0.15 * self.height

    def _shade_box(self, left: float, top: float, right: float, bottom: float) -> None:
        shade = np.full((max(int(bottom - top), 1), max(int(right - left), 1)), self.rng.randint(20, 80), np.uint8)
        is_dithered = self.height > 18 and self.rng.bernoulli(0.6)
        self.sheet.paste_mask(graphics.apply_halftone(self.rng, shade) if is_dithered else shade, left, top)

    def add_paragraph(self, left: float, right: float, top: float) -> float:
        rng, sheet = self.rng, self.sheet
        style = self.filled if self.kind == "form" and rng.bernoulli(0.4) else self.body
        if rng.bernoulli(0.15):
            style = replace(style, height=self.height * rng.uniform(0.75, 0.95))
        is_upper, is_ruled = rng.bernoulli(0.1), self.kind == "form" and rng.bernoulli(0.25)
        is_handwritten, has_marker = rng.bernoulli(0.5 * self.hand_probability), rng.bernoulli(0.2)
        pitch = self.pitch * style.height / self.height * (1.6 if is_handwritten else 1)
        rule_offset = style.height * (1.3 if is_handwritten else rng.uniform(0.8, 1))
        line_count = rng.randint(1, 5 if self.kind == "form" else 10)
        text_left = left + (self.height * rng.uniform(1.6, 4) if has_marker else 0)
        for index in range(line_count):
            y = top + index * pitch
            text = " ".join(self.texts.sample_words(rng, int((right - left) / style.height / 1.6) + 2))
            text = text.upper() if is_upper else text
            if has_marker and index == 0:
                sheet.write_text(self.texts.sample_value(rng, kind="symbol"), style, left, text_left, y, join=False)
            indent = 1.5 * self.height if index == 0 and not has_marker and rng.bernoulli(0.4) else 0
            end = right - (rng.uniform(0, 0.92) * (right - text_left) if index == line_count - 1 else 0)
            if is_handwritten:
                sheet.write_by_hand(text, replace(self.hand, height=1.4 * style.height), text_left, end, y)
            else:
                spaced = replace(style, word_spacing=rng.uniform(0, 0.45)) if rng.bernoulli(0.2) else style
                sheet.write_text(text, spaced, text_left + indent, end, y, join=has_marker and index == 0)
            if is_ruled:
                sheet.draw_rule(left, right, y + rule_offset, self.thickness)
        return top + line_count * pitch

    def add_centered(self, left: float, right: float, top: float) -> float:
        rng, align = self.rng, self.rng.choice((0.5, 0.5, 0.5, 0, 1))
        for _ in range(rng.randint(1, 6)):
            parts = [self.texts.sample_phrase(rng, 4, self.case), self.texts.sample_value(rng)]
            text = rng.choice((" ", ", ", ": ", " : ", " - ")).join(rng.sample(parts, rng.randint(1, 2)))
            text = f"*** {text} ***" if rng.bernoulli(0.04) else text
            self.sheet.write_text(text, self.body, left, right, top, align=align, join=False)
            top += self.pitch
        return top

    def _write_value(self, text: str, left: float, right: float, top: float) -> None:
        rng = self.rng
        if rng.bernoulli(self.hand_probability):
            height = self.height * rng.uniform(1.1, 1.9)
            y = top + self.height - height * rng.uniform(0.8, 1)
            self.sheet.write_by_hand(text, replace(self.hand, height=height), left, right, y)
        else:
            self.sheet.write_text(text, self.filled, left, right, top)

    def add_fields(self, left: float, right: float, top: float) -> float:
        """Rows of labels with values: on rules, in boxes, or bare."""
        rng, sheet, height = self.rng, self.sheet, self.height
        frame = rng.choose_weighted({"rule": 5, "none": 3, "box": 2})
        pitch = max(self.pitch, 1.1 * height) * rng.uniform(1, 2) + (1.2 * height if frame == "box" else 0)
        tab, colon = rng.choice((0, rng.uniform(0.25, 0.5))), rng.choice((":", ":", ""))
        dash = rng.choice((0, 0, 0, max(int(0.3 * height), 3)))
        for _ in range(rng.randint(1, 6)):
            field_count = rng.randint(1, min(max(int((right - left) / height / 12), 1), 4))
            for start, end in pairwise(self._split_span(left, right, field_count)):
                label = self.texts.sample_phrase(rng, 3, self.case) + colon
                value = self.texts.sample_value(rng, 6) if rng.bernoulli(0.8) else ""
                if frame == "box":
                    sheet.draw_box(start, top, end, top + pitch, self.thickness)
                    small = replace(self.body, height=0.8 * height)
                    sheet.write_text(label, small, start + 0.2 * height, end, top + 0.1 * height, join=False)
                    self._write_value(value, start + height * rng.uniform(0.3, 3), end, top + pitch - 1.15 * height)
                    continue
                x = sheet.write_text(label, self.body, start, start + 0.6 * (end - start), top)[1]
                x = max(x + 0.25 * height, start + tab * (end - start))
                if frame == "rule":
                    sheet.draw_rule(x, end - 0.4 * height, top + height * rng.uniform(0.82, 1), self.thickness, dash)
                offset = height * rng.uniform(-0.4, 0.1) if frame == "rule" and pitch > 1.4 * height else 0
                self._write_value(value, x + height * rng.log_uniform(0.1, 4), end - 0.5 * height, top + offset)
            top += pitch
        return top

    def _split_span(self, left: float, right: float, count: int) -> list[float]:
        totals = [0.0, *accumulate(self.rng.log_uniform(1, 3) for _ in range(count))]
        return [left + (right - left) * total / totals[-1] for total in totals]

    def add_checkboxes(self, left: float, right: float, top: float) -> float:
        rng, sheet, height = self.rng, self.sheet, self.height
        column_count = rng.randint(1, min(max(int((right - left) / height / 8), 1), 5))
        side, shape = height * rng.uniform(0.65, 1.1), rng.choose_weighted({"box": 5, "circle": 1, "rule": 2})
        for _ in range(rng.randint(1, 5)):
            for start, end in pairwise(np.linspace(left, right, column_count + 1)):
                y = top + (height - side) / 2
                if shape == "box":
                    sheet.draw_box(start, y, start + side, y + side, self.thickness)
                elif shape == "circle":
                    center = round(start + side / 2), round(y + side / 2)
                    cv2.circle(sheet.ink, center, round(side / 2), 255, self.thickness, cv2.LINE_AA)
                else:
                    sheet.draw_rule(start - 0.3 * side, start + 1.2 * side, top + 0.9 * height, self.thickness)
                if shape == "rule" and rng.bernoulli(0.3):
                    sheet.write_text(rng.choice("xX"), self.filled, start, start + 1.2 * side, top, join=False)
                elif rng.bernoulli(0.3):
                    mark = graphics.draw_scribble(rng, int(1.3 * side), int(1.3 * side), self.thickness)
                    sheet.paste_mask(mark, start, y - 0.3 * side, "pen")
                label = self.texts.sample_phrase(rng, 3, self.case)
                sheet.write_text(label, self.body, start + side * rng.uniform(1.3, 2), end - height, top)
            top += max(self.pitch, 1.25 * side)
        return top

    def add_table(self, left: float, right: float, top: float) -> float:
        rng, sheet, height = self.rng, self.sheet, self.height
        column_count = rng.randint(2, min(max(int((right - left) / height / 3.5), 2), 11))
        edges = self._split_span(left, right, column_count)
        columns = [(sample_value_kind(rng), rng.choice((0, 0.5, 1))) for _ in range(column_count)]
        has_vertical, has_horizontal = rng.bernoulli(0.55), rng.bernoulli(0.55)
        pitch = max(self.pitch, height * rng.uniform(1.05, 2.1)) if has_horizontal else self.pitch
        fill_probability, padding = rng.choice((0.3, 0.8, 1, 1)), height * rng.uniform(0.12, 0.5)
        style, is_striped, start_y = rng.choice((self.body, self.filled)), rng.bernoulli(0.1), top
        is_handwritten = pitch > 1.5 * height and rng.bernoulli(self.hand_probability)
        for row in range(rng.randint(2, 12)):
            if is_striped and row % 2 == 0:
                self._shade_box(left, top, right, top + pitch)
            if has_horizontal or (row < 2 and pitch > 1.1 * height):
                sheet.draw_rule(left, right, top, self.thickness)
            y = top + (pitch - height) * 0.6
            for (start, end), (kind, align) in zip(pairwise(edges), columns, strict=True):
                if row and not rng.bernoulli(fill_probability):
                    continue
                text = self.texts.sample_value(rng, 3, kind) if row else self.texts.sample_phrase(rng, 2, self.case)
                if row and is_handwritten:
                    sheet.write_by_hand(text, replace(self.hand, height=0.8 * pitch), start + padding, end, top + 2)
                else:
                    join = not has_vertical and start > left
                    sheet.write_text(text, style, start + padding, end - padding, y, align=align, join=join)
            top += pitch
        if has_horizontal or has_vertical:
            sheet.draw_rule(left, right, top, self.thickness)
        for x in edges if has_vertical else ():
            sheet.draw_box(x, start_y, x, top, self.thickness)
        return top + 0.2 * height

    def add_items(self, left: float, right: float, top: float) -> float:
        """Receipt items: a description, then a quantity and prices on the same row or the next."""
        rng, sheet = self.rng, self.sheet
        kinds = rng.choice((("symbol", "amount", "amount"), ("amount",), ("symbol", "amount"), ("amount", "symbol")))
        is_stacked = rng.bernoulli(0.5)
        edges = np.linspace(left + (right - left) * rng.uniform(0.3, 0.55), right, len(kinds) + 1)
        for _ in range(rng.randint(1, 5)):
            text = self.texts.sample_phrase(rng, 5, self.case)
            if is_stacked:
                sheet.write_text(text, self.body, left, right, top, join=False)
                top, text = top + self.pitch, self.texts.sample_value(rng, kind=rng.choice(("code", "symbol")))
            sheet.write_text(text, self.body, left, edges[0], top, join=False)
            for (start, end), kind in zip(pairwise(edges), kinds, strict=True):
                value = self.texts.sample_value(rng, kind=kind)
                sheet.write_text(value, self.body, start + 0.4 * self.height, end, top, align=1)
            top += self.pitch
        return top

    def add_totals(self, left: float, right: float, top: float) -> float:
        """Rows of `label : value`, with the colon at the label or at the value."""
        rng, middle = self.rng, left + (right - left) * self.rng.uniform(0.3, 0.7)
        label_align, value_align = rng.choice((0, 0, 1)), rng.choice((0, 1, 1))
        suffix, prefix = rng.choice(((":", ""), (" :", ""), ("", ": " * (1 - value_align)), ("", "")))
        for _ in range(rng.randint(1, 6)):
            scale = rng.uniform(1.2, 1.9) if rng.bernoulli(0.12) else 1
            style = replace(self.body, height=self.height * scale, stroke_change=1) if scale > 1 else self.body
            label = self.texts.sample_phrase(rng, 3, self.case) + suffix
            value = prefix + self.texts.sample_value(rng, 2, "amount" if value_align else None)
            self.sheet.write_text(label, style, left, middle, top, align=label_align, join=False)
            self.sheet.write_text(value, style, middle + 0.5 * self.height, right, top, align=value_align)
            top += self.pitch * scale
        return top

    def add_contents(self, left: float, right: float, top: float) -> float:
        """Entries joined to their numbers by dot leaders, which are not text."""
        rng, sheet, leader = self.rng, self.sheet, self.rng.choice((".", ". ")) * 300
        for _ in range(rng.randint(2, 7)):
            title = self.texts.sample_phrase(rng, 5)
            start = sheet.write_text(title, self.body, left, left + 0.6 * (right - left), top, join=False)[1]
            end = sheet.write_text(str(int(rng.log_uniform(1, 400))), self.body, start, right, top, align=1)[0]
            if line := sheet.typesetter.render_line(rng, leader, self.body, end - start - 0.5 * self.height):
                sheet.paste_mask(line.mask, start + 0.2 * self.height, top - line.box[1])
            top += self.pitch
        return top

    def add_barcode(self, left: float, right: float, top: float) -> float:
        rng = self.rng
        height = int(self.height * rng.uniform(1.2, 5))
        width = int(min(right - left, self.height * rng.uniform(8, 20)))
        if rng.bernoulli(0.3):
            width = height = int(self.height * rng.uniform(3, 7))
        x = left + rng.random() * (right - left - width)
        self.sheet.paste_mask(graphics.draw_barcode(rng, height, width), x, top)
        if rng.bernoulli(0.6):
            digits = self.texts.sample_value(rng, kind="code")
            self.sheet.write_text(digits, self.body, x, x + width, top + height, align=0.5, join=False)
        return top + height + self.pitch

    def add_figure(self, left: float, right: float, top: float) -> float:
        rng, kind = self.rng, self.rng.choose_weighted({"photograph": 3, "chart": 2, "logo": 3})
        height = int(min(self.height * rng.uniform(2, 5) * (1 if kind == "logo" else 2.5), self.sheet.size / 2))
        width = height if kind == "logo" else int((right - left) * rng.uniform(0.4, 1))
        if kind == "photograph":
            mask = 255 - cv2.cvtColor(self.backgrounds.sample_image(rng, height, width), cv2.COLOR_RGB2GRAY)
            mask = graphics.apply_halftone(rng, mask) if rng.bernoulli(0.4) else mask
        elif kind == "chart":
            mask = graphics.draw_chart(rng, height, width, self.thickness)
        else:
            mask = graphics.draw_icon(rng, height, width)
        x = left + rng.random() * max(right - left - width, 0)
        self.sheet.paste_mask(mask, x, top)
        if kind == "logo":
            name = replace(self.body, height=height * rng.uniform(0.3, 0.7))
            self.sheet.write_text(self.texts.sample_phrase(rng, 3), name, x + 1.15 * width, right, top + 0.2 * height)
        for start, end in pairwise(np.linspace(x, x + width, rng.randint(3, 8)) if kind == "chart" else ()):
            self.sheet.write_text(str(rng.randrange(100)), self.body, start, end, top + height + 2, align=0.5)
        return top + height + self.pitch

    def add_annotation(self) -> None:
        """A stamp, a sideways number, a handwritten note or a pen stroke, at a random position."""
        rng, sheet = self.rng, self.sheet
        x, y = rng.uniform(0, sheet.size), rng.uniform(0, sheet.size)
        kind = rng.choose_weighted({"stamp": 2, "sideways": 3, "note": 3, "stroke": 2, "hole": 0.7})
        if kind in ("stroke", "hole"):
            height, width = (int(self.height * rng.uniform(1.5, limit)) for limit in (4, 9))
            if kind == "stroke":
                sheet.paste_mask(graphics.draw_scribble(rng, height, width, self.thickness), x, y, "pen")
            elif not sheet.intersects_text(
                get_box_corners(x - height / 2, y - height / 2, x + height / 2, y + height / 2)
            ):
                cv2.circle(sheet.ink, (int(x), int(y)), height // 2, 255, -1, cv2.LINE_AA)
            return
        style = self.hand if kind == "note" else self._sample_style("office")
        style = replace(style, height=self.height * rng.uniform(1, 2.2), stroke_change=rng.choice((0, 1)))
        text = self.texts.sample_value(rng, 2, "code" if kind == "sideways" else None)
        if line := sheet.typesetter.render_line(rng, text, style):
            if kind == "sideways" and rng.bernoulli(0.7):
                x = sheet.size * rng.choice((0.03, 0.96))
            if kind == "stamp":
                padding = int(0.5 * style.height)
                mask = np.pad(line.mask, padding)
                cv2.rectangle(mask, (2, 2), (mask.shape[1] - 3, len(mask) - 3), 255, self.thickness)
                left, top, right, bottom = (value + padding for value in line.box)
                line = line._replace(mask=mask, box=(left, top, right, bottom))
            degrees = rng.choice((90, -90)) + rng.gauss(0, 1) if kind == "sideways" else rng.gauss(0, 15)
            sheet.paste_rotated(line, x, y, degrees, "pen")
