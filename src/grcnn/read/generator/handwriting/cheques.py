"""Whole cheques, laid out around real or generated amounts."""

import math
import string

import numpy as np
from PIL import Image

from grcnn.datasets.samples import Samples
from grcnn.datasets.text_layouts import read_text_source
from grcnn.errors import UsageError
from grcnn.io.annotations.boxes import Box
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.generator.handwriting import texts
from grcnn.read.generator.handwriting.base import LineGenerator
from grcnn.read.generator.handwriting.degradations import draw_rule, simulate_scan
from grcnn.read.generator.handwriting.glyph_sources import get_training_split
from grcnn.read.generator.handwriting.layouts import FRAMES, NAMES, Layout, Position, sample_layout
from grcnn.read.generator.handwriting.line_renderer import LineLayout, sample_scribble
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.settings import GeneratorSettings
from grcnn.transforms.ink import extract_ink

WIDTH = 960
_FIELD_WIDTH = 200
_REAL_AMOUNT_PROBABILITY = 0.6  # of the amounts that are trained on, where there are real ones
_LABELS = {
    "date": ("Date", "DATE", "Fecha", "Le", "Data", "Datum"),
    "reference": ("Memo", "For", "Ref.", "Account", "No.", "A/C", "Invoice", "Konto", "Cuenta", "Tel."),
    "payee": ("Pay", "Pay to", "Order of", "A", "An", "Payee"),
    "in_words": ("", "", "The sum of", "La suma de", "Somme"),
    "signature": ("", "", "Signature", "Firma"),
}
_BANKS = ("First Harbour Bank", "BANCO DEL VALLE", "Banque du Nord", "Hill Savings", "CREDIT UNION", "Stadtkasse")


class ChequeGenerator(LineGenerator):
    """Grayscale pages, 960 pixels wide. Each is a function of the settings and the call's arguments."""

    default_alphabet = frozenset(string.digits + texts.MARKS)

    def __init__(self, settings: GeneratorSettings) -> None:
        super().__init__(settings, uses_fonts=True)
        if unknown := [name for name in settings.layouts if name not in NAMES]:
            raise UsageError(f"`layouts` has the unknown layout {unknown[0]!r}; choose from {', '.join(NAMES)}")
        self.real_amounts = sum((get_training_split(read_text_source(path)) for path in settings.cheque_ink), Samples())
        if missing := sorted(set(string.digits + ".,'-=*#").union(*self.real_amounts.labels) - set(self.alphabet)):
            raise UsageError(f"the cheques' amounts have {''.join(missing)!r}; add them to alphabet, or fix cheque_ink")

    def batch(self, seed: int, count: int, height: int = 0, channels: int = 1) -> tuple[list[np.ndarray], list[str]]:
        """Return pages, uint8 [H, 960, 1] each, and their labels. Some have no amount."""
        rng, pages = Rng(f"batch {seed}", self.settings.difficulty), []
        for _ in range(count):
            real_index = (
                rng.randrange(len(self.real_amounts))
                if self.real_amounts and rng.bernoulli(_REAL_AMOUNT_PROBABILITY)
                else None
            )
            pages.append(self.generate_page(rng, real_index, is_void=rng.bernoulli(self.settings.rubbish_share)))
        return [page[..., None] for page, _, _ in pages], [text for _, text, _ in pages]

    def picture(self, seed: int) -> tuple[Image.Image, str]:
        """Return a page and its label. Consecutive seeds cycle through the real amounts."""
        real_index = seed % len(self.real_amounts) if self.real_amounts else None
        page, text, _ = self.generate_page(Rng(f"picture {seed}", self.settings.difficulty), real_index)
        return Image.fromarray(page), text

    def generate_page(self, rng: Rng, real_index: int | None, *, is_void: bool = False) -> tuple[np.ndarray, str, Box]:
        """Return a page, its label, and the amount's box before rotation. `real_index` selects a real amount."""
        layout = sample_layout(rng, rng.choice(self.settings.layouts or NAMES))
        cheque = _ChequePage(self, rng, layout)
        cheque.add_distractors()
        text, box = cheque.add_amount(real_index, is_void)
        rng.difficulty *= 0.8
        page = Image.fromarray(simulate_scan(rng, cheque.canvas, 1.0))
        rng.difficulty = self.settings.difficulty
        if rng.should_degrade(0.5):
            page = page.rotate(rng.symmetric_noise(2.5), Image.Resampling.BILINEAR, fillcolor=page.getextrema()[1])
        return np.array(page), text, box


class _ChequePage:
    def __init__(self, generator: ChequeGenerator, rng: Rng, layout: Layout) -> None:
        self.generator, self.rng, self.layout = generator, rng, layout
        self.canvas = np.zeros((round(WIDTH / layout.aspect / rng.log_uniform(0.96, 1.04)), WIDTH), np.float32)
        self.label_size, self.is_printed = rng.uniform(7, 12), rng.bernoulli(generator.settings.printed_share * 1.5)

    def add_amount(self, real_index: int | None, is_void: bool) -> tuple[str, Box]:
        rng, layout, (x, y) = self.rng, self.layout, self._jitter_position(self.layout.amount)
        size, inside = rng.uniform(13, 24), layout.sign_position == "inside"
        sign = self.generator.layout_text(rng, layout.sign, printed=True, styled=False)
        sign_width = min(sign.compute_bounds()[2] * size, 60) + rng.uniform(5, 14)
        x = min(x, WIDTH - _FIELD_WIDTH - 16 - sign_width * (layout.sign_position == "after"))
        self._draw_frame(x - sign_width * inside - 6, x + _FIELD_WIDTH, y, layout.frame)
        self._draw_layout(
            sign,
            x + _FIELD_WIDTH + 8 if layout.sign_position == "after" else x - sign_width - 6 * (not inside),
            y - 12,
            size,
            60,
        )
        if rng.bernoulli(0.25):
            self._draw_printed_text(rng.choice(("Amount", "AMOUNT", "Total", "Montant", "Betrag")), x, y - 56, 8)
        if is_void:
            if rng.bernoulli(0.4):
                self._draw_layout(LineLayout(sample_scribble(rng, 4)), x + 10, y - 12, 26, _FIELD_WIDTH - 20)
            return REJECT_CHARACTER, (x, y - 48, x + _FIELD_WIDTH, y)
        if real_index is not None:
            return self.generator.real_amounts.labels[real_index], self._paste_real_amount(real_index, x, y)
        text = texts.sample_amount(rng, 2 + rng.randrange(6), self.is_printed)
        return text, self._fill_field(text, x, y)

    def add_distractors(self) -> None:
        rng, layout, height = self.rng, self.layout, len(self.canvas)
        if rng.bernoulli(0.4):
            self._draw_frame(6, WIDTH - 6, height - 6, "box", height - 12)
        x, y = self._jitter_position(layout.bank)
        self._draw_printed_text(rng.choice(_BANKS), x, y, rng.uniform(10, 18))
        self._draw_printed_text(f"{texts.sample_digits(rng, 3)} Mill Road", x, y + 18, 8)
        self._draw_printed_text(
            texts.sample_digits(rng, 3 + rng.randrange(5)), *self._jitter_position(layout.serial), rng.uniform(11, 22)
        )
        self._draw_printed_text(
            " ".join(texts.sample_digits(rng, 4 + rng.randrange(6)) for _ in range(3)), 90, height - 14, 13
        )
        for name, labels in _LABELS.items():
            x, y = self._jitter_position(getattr(layout, name))
            if label := rng.choice(labels):
                self._draw_printed_text(label, x - 8, y - 4, self.label_size, left_aligned=False)
            numeric = name in ("date", "reference")
            self._draw_frame(
                x - 4, x + (_FIELD_WIDTH if numeric else 300), y, rng.choice(FRAMES) if numeric else "line"
            )
            if name == "date":
                self._fill_field(
                    texts.sample_date(rng, rng.choice((6, 8))) if rng.bernoulli(0.8) else texts.sample_digits(rng, 6),
                    x,
                    y,
                )
            elif name == "reference" and self.generator.real_amounts and rng.bernoulli(0.8):
                self._paste_real_amount(rng.randrange(len(self.generator.real_amounts)), x, y)
            elif name == "reference":
                self._fill_field(texts.sample_digits(rng, 3 + rng.randrange(5)), x, y)
            elif name == "signature":
                strokes = self.generator.layout_text(
                    rng, self._sample_letters(3) + texts.sample_digits(rng, 3), width_scale=1.3
                )
                flourish = sample_scribble(rng, strokes.compute_bounds()[2] / 2)[:40]
                self._draw_layout(
                    strokes._replace(points=np.concatenate([strokes.points, flourish])), x + 20, y - 4, 36, 260
                )
            else:
                words = self._sample_letters(3 + rng.randrange(5)), self._sample_letters(3 + rng.randrange(5))
                for word in words:
                    line = self.generator.layout_text(rng, word, self.is_printed, styled=False)
                    _, _, x, _ = self._draw_layout(line, x + 16, y - 5, self._sample_text_size(), 140)

    def _jitter_position(self, position: Position) -> Position:
        x, y = position[0] + self.rng.symmetric_noise(0.025), position[1] + self.rng.symmetric_noise(0.015)
        return max(x * WIDTH, 60), max(y * len(self.canvas), 22)

    def _sample_letters(self, count: int) -> str:
        return "".join(self.rng.choice(string.ascii_lowercase) for _ in range(count))

    def _sample_text_size(self) -> float:
        return self.rng.uniform(13, 20) if self.is_printed else self.rng.uniform(18, 30)

    def _draw_printed_text(self, text: str, x: float, y: float, size: float, *, left_aligned: bool = True) -> None:
        line = self.generator.layout_text(self.rng, text, printed=True, styled=False)
        self._draw_layout(line, x if left_aligned else x - line.compute_bounds()[2] * size, y, size, WIDTH)

    def _fill_field(self, text: str, x: float, y: float) -> Box:
        line = self.generator.layout_text(self.rng, text, self.is_printed, 1.15, styled=False)
        size = self._sample_text_size()
        slack = max(_FIELD_WIDTH - 14 - line.compute_bounds()[2] * size, 0)
        return self._draw_layout(
            line,
            x + 4 + slack * self.rng.uniform_skewed_low(0, 0.9),
            y - self.rng.uniform(5, 14),
            size,
            _FIELD_WIDTH - 14,
        )

    def _draw_layout(self, line: LineLayout, x: float, y: float, size: float, max_width: float) -> Box:
        left, top, width, height = line.compute_bounds()
        x_scale = min(size, max_width / width)
        y_scale = min(size, 1.25 * x_scale)
        line.render(self.rng, self.canvas, (x - left * x_scale, y), (x_scale, y_scale))
        return x, y + top * y_scale, x + width * x_scale, y + (top + height) * y_scale

    def _paste_real_amount(self, index: int, x: float, y: float) -> Box:
        crop = self.generator.real_amounts.images[index].decode().convert("L")
        scale = min(self.rng.uniform(34, 46) / crop.height, (_FIELD_WIDTH - 8) / crop.width)
        width, height = (max(1, math.floor(side * scale)) for side in crop.size)
        ink = extract_ink(np.array(crop.resize((width, height), Image.Resampling.BILINEAR))) / 255
        left = round(x + (_FIELD_WIDTH - 6 - width) * self.rng.uniform_skewed_low(0, 0.9))
        top = max(round(y - 1 - height), 0)
        region = self.canvas[top : top + height, left : left + width]
        np.maximum(region, ink[: len(region), : region.shape[1]] * self.rng.uniform(0.8, 1), out=region)
        return left, top, left + width, top + height

    def _draw_frame(self, left: float, right: float, y: float, kind: str, height: float = 50) -> None:
        corners = [(left, y), (right, y), (right, y - height), (left, y - height), (left, y)]
        radius, ink = self.rng.uniform(0.5, 1.0), self.rng.uniform(0.5, 1)
        for side in range({"box": 4, "line": 1, "none": 0}[kind]):
            draw_rule(self.canvas, corners[side], corners[side + 1], radius, ink)
